import pytest
from azure.ai.ml import load_job

from jobs.plan.job_file import dump_yaml

SWEEP = """
    type: sweep
    trial:
      command: train ${{search_space.lr}} '${{search_space.layers}}' ${{inputs.tag}}
      environment: {image: python}
      distribution: {type: PyTorch}
    inputs: {tag: a;b}
    sampling_algorithm: random
    search_space:
      lr: {type: loguniform, min_value: -9, max_value: -2}
      layers: {type: choice, values: ["010", 8, 1e-3, true, "[4, 4]"]}
    objective: {goal: Minimize, primary_metric: loss}
    early_termination: {type: bandit, slack_factor: 0.1, evaluation_interval: 1}
    limits: {max_total_trials: 8, trial_timeout: 60}
    """


def test_a_trial_s_variables_stay_as_they_are_typed(project):
    variables = "      environment_variables: {A: 1, B: True}\n    inputs:"
    project.write("job.yml", SWEEP.replace("    inputs:", variables))

    assert project.plan().job.environment_variables.items() >= {("A", "1"), ("B", "True")}


def test_the_printed_plan_is_a_sweep_for_the_sdk_and_for_us(project):
    project.write("job.yml", SWEEP)
    plan = project.plan(nodes=2)
    file = project.write("elsewhere/plan.yml", dump_yaml(plan.to_data()).encode())
    theirs = load_job(file)
    assert theirs.search_space["layers"].values == ["010", 8, "1e-3", "true", "[4, 4]"]
    assert (
        theirs.trial.command
        == "train ${{search_space.lr}} '${{search_space.layers}}' ${AMLSTACK_INPUT_tag}"
    )
    assert (theirs.trial.resources.instance_count, theirs.limits.trial_timeout) == (2, 60)
    assert project.plan(job=str(file)).to_data() == plan.to_data()


@pytest.mark.parametrize(
    ("old", "new", "start", "said"),
    [
        (
            "search_space.lr}}",
            "search_space.lr}} ${{search_space.lrr}}",
            "3: error",
            "Did you mean 'lr'?",
        ),
        ("${{search_space.lr}}", "", "9: warning", "doesn't use 'lr'"),
        (
            "'${{search_space.layers}}'",
            "${{search_space.layers}}",
            "10: error",
            "read as shell code",
        ),
        (
            "'${{search_space.layers}}'",
            "; sh -c '${{search_space.layers}}';",
            "10: error",
            "read as shell code",
        ),
        (
            "'${{search_space.layers}}'",
            "\\${{search_space.layers}}",
            "10: error",
            "read as shell code",
        ),
        (
            "loguniform, min_value: -9, max_value: -2",
            "lognormal, mu: 1000, sigma: 1",
            "9: error",
            "describe the logarithm",
        ),
        ("[4, 4]", "it's", "10: error", "read as shell code"),
        ("random", "grid", "9: error", "grid sampling takes only choice"),
        ("random", "randon", "7: error", "Did you mean 'random'?"),
        ("-9, max_value: -2", "1e-5, max_value: 1e-2", "9: warning", "write -11.51 and -4.605"),
        ("-9, max_value: -2", "10, max_value: 1000", "9: error", "exponents, and too large"),
        ("-9", "0", "9: error", "less than max_value"),
        ("loguniform", "qloguniform", "9: error", "takes max_value, min_value, q"),
        (
            "slack_factor: 0.1",
            "slack_factor: 0.1, slack_amount: 1",
            "12: error",
            "slack_factor or slack_amount",
        ),
        (", evaluation_interval: 1", "", "12: warning", "defaults to 0"),
        ("goal: Minimize, ", "", "11: error", "objective.goal is missing"),
        ("trials: 8", "trials: 1001", "13: error", "Make it 1000 or less"),
        ("{tag: a;b}", "{tag: a, lr: 1}", "6: warning", "both an input and in the search space"),
    ],
)
def test_one_mistake_is_one_finding_with_its_line(project, old, new, start, said):
    assert old in SWEEP
    project.write("job.yml", SWEEP.replace(old, new))
    (finding,) = project.findings()
    assert finding.startswith(f"job.yml:{start}"), finding
    assert said in finding


@pytest.mark.parametrize("value", ["", "[]", "[a]", "a", "{a: }", "{a: [1]}", "{a: {b: {c: 1}}}"])
def test_any_key_in_the_wrong_form_gives_findings_and_no_crash(project, value):
    lines = SWEEP.strip("\n").split("\n")
    for index, line in enumerate(lines):
        after = lines[index + 1 :]
        while after and not line.startswith(" " * 6) and after[0].startswith(" " * 6):
            after = after[1:]
        project.write(
            "job.yml", "\n".join([*lines[:index], f"{line.partition(':')[0]}: {value}", *after])
        )
        assert all(finding.count(": ") >= 2 for finding in project.findings())


def test_a_steps_draws_are_held_to_its_components_inputs(project):
    project.write(
        "job.yml",
        """
        jobs:
          tune:
            type: sweep
            trial:
              command: train ${{inputs.a}} ${{inputs.b}}
              inputs: {a: {type: integer, max: 5}, b: {type: integer}}
              environment: {image: python}
            sampling_algorithm: random
            search_space:
              a: {type: choice, values: [1, 99]}
              b: {type: uniform, min_value: 1, max_value: 9}
            objective: {goal: minimize, primary_metric: loss}
            limits: {max_total_trials: 9}
        """,
    )
    too_large, not_whole = project.findings()
    assert too_large.startswith("job.yml:10: warning: Input 'a' is 99. Make it 5 or less")
    assert not_whole.endswith("Use quniform instead. (step tune)")
