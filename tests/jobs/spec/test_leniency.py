"""What the SDK accepts, and isn't known to fail on Azure, is at most a warning."""

import pytest
from azure.ai.ml import load_job

from jobs.plan.job_file import dump_yaml

COMPONENT = """
    type: command
    name: train
    inputs:
      depth: {type: integer, default: 1, max: 9}
      style: {type: string, default: plain, enum: [plain, fancy]}
    outputs: {model: {type: uri_folder}}
    command: train ${{inputs.depth}} ${{inputs.style}} ${{outputs.model}}
    environment: {image: python}
    """
SWEEP = (
    "type: sweep, trial: train.yml, sampling_algorithm: random, limits: {max_total_trials: 2}, "
    "objective: {goal: minimize, primary_metric: loss}"
)
STEPS = {
    "component": "component: train.yml",
    "sweep": f"{SWEEP}, search_space: {{depth: {{type: choice, values: [1, 2]}}}}",
    "pipeline": "type: pipeline, component: inner.yml",
}
BOUND = '"${{parent.outputs.result}}"'


@pytest.fixture
def pipeline(project):
    """Return a function that writes a pipeline of these steps, and returns its findings."""
    project.write("train.yml", COMPONENT)
    project.write("inner.yml", "type: pipeline\nname: inner\njobs: {i: {component: train.yml}}")

    def write(*steps, more=""):
        jobs = "".join(f"  {name}: {{{keys}}}\n" for name, keys in zip("ab", steps, strict=False))
        top = "type: pipeline\nsettings: {default_compute: azureml:cpu}"
        project.write("job.yml", f"{top}\njobs:\n{jobs}{more}")
        return project.findings()

    return write


def assert_the_sdk_takes_the_file_and_its_plan(project):
    printed = project.write("plan.yml", dump_yaml(project.plan().to_data()).encode())
    for file in (project.folder / "job.yml", printed):
        assert load_job(file)._validate().passed


@pytest.mark.parametrize("kind", STEPS)
def test_each_kind_of_step_may_have_labels(project, pipeline, kind):
    labels = "name: n, display_name: d, description: d, experiment_name: e, comment: c, tags: {}"
    assert pipeline(f"{STEPS[kind]}, {labels}") == []
    assert_the_sdk_takes_the_file_and_its_plan(project)


@pytest.mark.parametrize("kind", STEPS)
def test_an_unknown_key_beside_a_component_is_left_out_with_a_warning(project, pipeline, kind):
    (finding,) = pipeline(f"{STEPS[kind]}, condition: failed(x)")
    assert finding.startswith("job.yml:4: warning: Unknown key 'condition', which is left out.")
    assert finding.endswith("(step a)")
    assert "belongs" not in finding
    assert "condition" not in dump_yaml(project.plan().to_data())
    assert_the_sdk_takes_the_file_and_its_plan(project)


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("component: train.yml, inputs: {dept: 2}", "no input 'dept', so it is left out. Did you"),
        ("component: train.yml, outputs: {extra: }", "no output 'extra', so it is left out"),
        ("component: train.yml, inputs: {style: odd}", "Use one of plain, fancy"),
        ("component: train.yml, inputs: {depth: 10}", "Make it 9 or less"),
        ("component: train.yml, inputs: {depth: 1.5}", "Give a whole number"),
        ("component: train.yml, inputs: {depth: {path: 'azureml:a:1'}}", "is data"),
        ("component: train.yml, compte: gpu", "Did you mean 'compute'?"),
        (f"{STEPS['pipeline']}, inputs: {{depth: 2}}", "no input 'depth'"),
        (f"{STEPS['sweep']}, inputs: {{depth: 2}}", "both an input and in the search space"),
        (
            f"{SWEEP}, search_space: {{depth: {{type: uniform, min_value: 1, max_value: 9}}}}",
            "Use quniform instead",
        ),
        (f"{SWEEP}, search_space: {{style: {{type: choice, values: [odd]}}}}", "Use one of plain"),
        (f"{SWEEP}, search_space: {{other: {{type: randint, upper: 2}}}}", "doesn't use 'other'"),
    ],
)
def test_a_step_that_does_not_fit_its_component_gets_one_warning(project, pipeline, step, said):
    (finding,) = pipeline(step)
    assert finding.startswith("job.yml:4: warning: ")
    assert said in finding
    assert_the_sdk_takes_the_file_and_its_plan(project)


def test_a_number_is_in_an_enum_however_it_is_spelt(project, pipeline):
    project.write(
        "train.yml", COMPONENT.replace("integer, default: 1", "number, enum: [1e-3, 1.0]")
    )
    step = "component: train.yml, inputs: {depth: %s}"
    assert pipeline(step % "0.001", step % "1") == []
    (finding,) = pipeline(step % "2")
    assert "doesn't list" in finding


def test_a_value_outside_an_enum_reaches_the_command_and_an_undeclared_one_does_not(
    project, pipeline
):
    pipeline("component: train.yml, inputs: {style: odd, extra: 1}")
    assert project.plan().steps["a"].job.inputs == {"style": "odd", "depth": "1"}


@pytest.mark.parametrize(
    ("steps", "writers"),
    [
        ([f"component: train.yml, outputs: {{extra: {BOUND}}}"], {}),
        ([f"{STEPS['pipeline']}, outputs: {{extra: {BOUND}}}"], {}),
        ([f"component: train.yml, outputs: {{model: {BOUND}}}"] * 2, {"result": ("a", "model")}),
    ],
)
def test_a_pipelines_output_has_one_real_writer_or_none(project, pipeline, steps, writers):
    findings = pipeline(*steps, more="outputs: {result: }")
    assert {finding.split(": ")[1] for finding in findings} == {"warning"}
    assert project.plan().job.outputs == writers
    assert_the_sdk_takes_the_file_and_its_plan(project)


def test_a_component_may_have_variables_and_keys_that_azure_does_not_know(project, pipeline):
    project.write("train.yml", f"{COMPONENT}owner: me\n    environment_variables: {{A: b}}")
    (finding,) = pipeline(*[STEPS["component"]] * 2)
    assert finding.startswith("train.yml:9: warning: Unknown key 'owner'")
    assert finding.endswith("(steps a, b)")
    assert project.plan().steps["a"].job.environment_variables == {"A": "b"}
    assert_the_sdk_takes_the_file_and_its_plan(project)


def test_data_is_sent_as_the_file_or_folder_that_it_is(project):
    project.write("rows/a.csv")
    project.job("""
        command: ls
        inputs: {a: {path: rows, type: uri_file}, b: {path: rows/a.csv, type: uri_folder}}
    """)
    assert [finding.split(": ")[1] for finding in project.findings()] == ["warning"] * 2
    assert [data.type for data in project.plan().job.inputs.values()] == ["uri_folder", "uri_file"]
    assert ": error: " in project.findings("inputs.b.path=rows/a.csv")[1]


@pytest.mark.parametrize("override", ["jobs.a.inputs.dept=2", "jobs.a.compte=gpu"])
def test_a_typo_in_a_flag_is_still_refused(project, pipeline, override):
    pipeline(STEPS["component"])
    (finding,) = project.findings(override)
    assert ": error: " in finding


def test_a_finding_at_a_flag_names_its_step(project, pipeline):
    step = "environment: {image: python}, inputs: {lr: '${{parent.inputs.lr}}', lrs: 1}, command: "
    pipeline(step + "'ls ${{inputs.lr}}'", step + "'ls ${{inputs.lrs}}'", more="inputs: {lr: 1}")
    assert project.findings("inputs.lr=2") == [
        "--set inputs.lr: warning: The command doesn't use an input 'lr'. It uses: lrs. (step b)"
    ]


@pytest.mark.parametrize("key", ["condition", "value", "version", "path", "port", "datastore"])
def test_no_hint_sends_a_common_word_to_a_place_that_happens_to_have_it(project, key):
    project.job(f"command: ls\n{key}: 1\ndistribution: {{type: mpi}}")
    (finding,) = project.findings()
    assert f"Unknown key '{key}'" in finding
    assert "belongs" not in finding


def test_a_hint_in_a_step_names_a_place_in_that_step(pipeline):
    findings = pipeline("component: train.yml, timeout: 9, resources: {compute: gpu}")
    assert "It belongs under limits. (step a)" in findings[0]
    assert "It belongs beside resources, not under it. (step a)" in findings[1]
