"""Reading pipelines: components, bindings, nesting, and each mistake with its line."""

import pytest
from azure.ai.ml import load_job

from jobs.plan.job_file import dump_yaml

COMPONENT = """
    type: command
    name: train
    is_deterministic: false
    inputs:
      data: {type: uri_folder, mode: download}
      lr: {type: number, default: 1e-3, min: 0, max: 1}
      epochs: {type: integer, optional: true}
      style: {type: string, default: plain, enum: [plain, fancy]}
    outputs:
      model: {type: uri_folder}
    code: src
    command: >-
      train ${{inputs.data}} ${{inputs.lr}} ${{inputs.style}}
      $[[--epochs ${{inputs.epochs}}]] ${{outputs.model}}
    environment: {image: python}
    distribution: {type: pytorch, process_count_per_instance: 2}
    resources: {instance_count: 2}
    """
PIPELINE = """
    type: pipeline
    inputs:
      rate: 0.10
      cluster: t4
    outputs:
      result: {mode: upload}
    settings: {default_compute: azureml:cpu}
    jobs:
      train:
        component: parts/train.yml
        compute: ${{parent.inputs.cluster}}
        inputs:
          data: ${{parent.jobs.prepare.outputs.rows}}
          lr: ${{parent.inputs.rate}}
        outputs:
          model: ${{parent.outputs.result}}
      prepare:
        command: make ${{outputs.rows}}
        environment: {image: python}
        outputs:
          rows:
    """


@pytest.fixture(autouse=True)
def files(project):
    project.write("parts/src/train.py")
    project.write("parts/train.yml", COMPONENT)
    project.write("job.yml", PIPELINE)


def edited(project, old, new, file="job.yml"):
    text = (project.folder / file).read_text()
    assert old in text
    project.write(file, text.replace(old, new).encode())


def test_a_step_is_its_component_with_the_pipelines_values(project):
    plan = project.plan()
    assert list(plan.steps) == ["prepare", "train"]
    train, prepare = plan.steps["train"].job, plan.parts["prepare"].job
    assert (train.inputs["lr"], train.inputs["style"], train.inputs["data"].mode) == (
        "0.10",
        "plain",
        "download",
    )
    assert "--epochs" not in train.command
    assert (train.compute, prepare.compute) == ("azureml:t4", "azureml:cpu")
    assert (train.nodes, train.processes_per_node, train.outputs["model"].mode) == (2, 2, "upload")
    assert [step.is_deterministic for step in plan.job.steps.values()] == [True, False]


def test_flags_reach_the_steps(project):
    plan = project.plan("inputs.rate=1e-2", "jobs.train.inputs.epochs=3", nodes=3, compute="big")
    train, prepare = plan.steps["train"].job, plan.parts["prepare"].job
    assert (train.inputs["lr"], train.inputs["epochs"]) == ("1e-2", "3")
    assert (train.nodes, prepare.nodes) == (3, 1)
    assert (train.compute, prepare.compute) == ("azureml:t4", "azureml:big")


def test_the_printed_plan_is_a_pipeline_for_the_sdk_and_for_us(project):
    plan = project.plan("jobs.train.inputs.style=fancy", "jobs.prepare.environment_variables.A=no")
    file = project.write("elsewhere/plan.yml", dump_yaml(plan.to_data()).encode())
    theirs = load_job(file)
    assert theirs._validate().passed
    assert theirs.jobs["train"].component.is_deterministic is False
    assert theirs.jobs["prepare"].environment_variables == {"A": "no"}
    assert project.plan(job=str(file)).to_data() == plan.to_data()


def test_a_pipelines_input_never_runs_as_shell_code(project):
    edited(project, "make ", "make ${{inputs.text}} ")
    overrides = [
        "inputs.rate=0.1",
        "inputs.x=$(rm -rf ~)",
        "jobs.prepare.inputs.text=a ${{parent.inputs.x}}",
    ]
    job = project.plan(*overrides).steps["prepare"].job
    assert "inputs.text" not in job.command
    assert "-rf" in job.environment_variables.values()


def test_nested_pipelines_are_flattened(project):
    project.write(
        "parts/both.yml",
        """
        type: pipeline
        name: both
        inputs: {rows: {type: uri_folder}, rate: {type: number, default: 0.5}}
        outputs: {best: {type: uri_folder}}
        jobs:
          first:
            component: train.yml
            inputs: {data: "${{parent.inputs.rows}}", lr: "${{parent.inputs.rate}}"}
          second:
            component: train.yml
            inputs:
              data: ${{parent.jobs.first.outputs.model}}
              lr: ${{parent.jobs.first.inputs.lr}}
            outputs: {model: "${{parent.outputs.best}}"}
        """,
    )
    project.write("rows/a.csv")
    project.write(
        "job.yml",
        """
        outputs: {kept: {mode: upload}}
        jobs:
          b:
            type: pipeline
            component: parts/both.yml
            inputs: {rows: "${{parent.jobs.a.outputs.best}}", rate: 0.25}
            outputs: {best: "${{parent.outputs.kept}}"}
          a: {type: pipeline, component: parts/both.yml, inputs: {rows: {path: rows}}}
        """,
    )
    plan = project.plan()
    assert list(plan.steps) == ["a__first", "a__second", "b__first", "b__second"]
    assert [part.job.inputs["lr"] for part in plan.steps.values()] == ["0.5", "0.5", "0.25", "0.25"]
    assert plan.steps["a__first"].job.inputs["data"].path == str(project.folder / "rows")
    assert (
        plan.steps["b__first"].job.inputs["data"].path == "${{parent.jobs.a__second.outputs.model}}"
    )
    assert plan.job.outputs == {"kept": ("b__second", "model")}
    assert plan.steps["b__second"].job.outputs["model"].mode == "upload"


@pytest.mark.parametrize("word", ["no", "Off", '"false"', "0"])
def test_a_flag_is_read_as_the_sdk_reads_it(project, word):
    edited(project, "is_deterministic: false", f"is_deterministic: {word}", "parts/train.yml")
    edited(project, "optional: true", "optional: yes", "parts/train.yml")
    assert not project.plan().job.steps["train"].is_deterministic


def test_a_nested_pipeline_hands_down_its_flag_and_must_write_its_outputs(project):
    inner = (
        "jobs: {a: {command: ls, environment: {image: python}}}\noutputs: {o: {type: uri_folder}}"
    )
    project.write("inner.yml", f"{inner}\nis_deterministic: false")
    project.write("job.yml", "outputs: {o: }\njobs: {g: {type: pipeline, component: inner.yml}}")
    assert not project.plan().job.steps["g__a"].is_deterministic
    (finding,) = project.findings("jobs.g.outputs.o=${{parent.outputs.o}}")
    assert "No step inside g writes 'o'" in finding


def test_a_components_includes_join_its_code(project):
    project.write("shared/tools.py")
    edited(project, "code: src", "code: src\nadditional_includes: [../shared]", "parts/train.yml")
    code = project.home / "snapshots" / project.plan().steps["train"].versions.code
    assert sorted(file.relative_to(code).as_posix() for file in code.rglob("*.py")) == [
        "shared/tools.py",
        "train.py",
    ]


@pytest.mark.parametrize(
    ("old", "new", "start", "said"),
    [
        (
            "jobs.prepare.",
            "jobs.prepar.",
            "job.yml:13",
            "no step 'prepar'. Did you mean 'prepare'?",
        ),
        (
            "outputs.rows}}\n      lr",
            "outputs.row}}\n      lr",
            "job.yml:13",
            "has no output 'row'. Did you mean 'rows'?",
        ),
        ("inputs.rate", "inputs.rates", "job.yml:14", "no input 'rates'. Did you mean 'rate'?"),
        (
            "inputs.cluster",
            "inputs.where",
            "job.yml:11",
            "no input 'where'. It has: rate, cluster.",
        ),
        ("outputs.result", "outputs.results", "job.yml:16", "no output 'results'"),
        ("parent.inputs.rate", "inputs.rate", "job.yml:14", "Write ${{parent.inputs.rate}}"),
        (
            "parent.inputs.rate",
            "parent.outputs.result",
            "job.yml:14",
            "can't be the source of an input",
        ),
        ("inputs.rate}}", "inputs.rate}", "job.yml:14", "isn't a complete binding"),
        ("parent.inputs.rate", "parnet.inputs.rate", "job.yml:14", "isn't a complete binding"),
        (
            "      rows:",
            "      rows: {path: 'azureml:a/${{parent.inputs.dir}}'}",
            "job.yml:21",
            "no input 'dir'",
        ),
        (
            "      data: ${{parent.jobs.prepare.outputs.rows}}\n",
            "",
            "job.yml:12",
            "needs the input 'data'",
        ),
        ("parts/train.yml", "parts/trian.yml", "job.yml:10", "Did you mean 'train.yml'?"),
        (
            "make ",
            "make ${{parent.inputs.rate}} ",
            "job.yml:18",
            "Bind it to one of the step's inputs",
        ),
        (
            "    environment:",
            "    resources: {instance_count: 2}\n    environment:",
            "job.yml:19",
            "sit idle",
        ),
        (
            "    environment:",
            "    is_deterministic: false\n    environment:",
            "job.yml:19",
            "Only a component",
        ),
        (
            "    outputs:\n      rows",
            "    outpts:\n      rows",
            "job.yml:20",
            "Did you mean 'outputs'?",
        ),
        ("  train:", "  Train-It:", "job.yml:9", "Call it 'train_it'"),
        (
            "    environment:",
            "    inputs: {a: '${{parent.jobs.train.outputs.model}}'}\n    environment:",
            "job.yml:1",
            "wait for each other",
        ),
    ],
)
def test_one_mistake_is_one_finding_with_its_line(project, old, new, start, said):
    edited(project, old, new)
    (finding,) = project.findings()
    assert finding.startswith(start), finding
    assert ": error: " in finding
    assert said in finding


@pytest.mark.parametrize(
    ("old", "new", "start", "said"),
    [
        ("      lr:", "      lrr:", "job.yml:14", "no input 'lrr', so it is left out. Did you"),
        ("0.10", "fast", "job.yml:3", "which isn't a valid number. Give a number"),
        ("0.10", "2", "job.yml:3", "Make it 1 or less"),
        ("0.10", "{path: parts}", "job.yml:3", "is data, but the component takes a number"),
        ("      rows:", "      rows: ${{parent.outputs.result}}", "job.yml:21", "also writes"),
        ("    compute:", "    compte:", "job.yml:11", "Did you mean 'compute'?"),
    ],
)
def test_a_mistake_that_the_sdk_accepts_is_one_warning(project, old, new, start, said):
    edited(project, old, new)
    (finding,) = project.findings()
    assert finding.startswith(f"{start}: warning: "), finding
    assert said in finding


def test_a_components_mistake_has_the_line_of_its_own_file(project):
    edited(project, "${{outputs.model}}", "${{outputs.modle}}", "parts/train.yml")
    (finding,) = project.findings()
    assert finding.startswith("parts/train.yml:14: error: The command uses ${{outputs.modle}}")


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("inputs.rat=1", "No step uses an input 'rat'. Did you mean 'rate'?"),
        ("jobs.trian.inputs.lr=1", "no step 'trian'. Did you mean 'train'?"),
        ("jobs.train.inputs.style=odd", "Use one of plain, fancy"),
        ("jobs.train.inputs.epochs=1.5", "Give a whole number"),
        ("settings.force_rerun=maybe", "Give true or false"),
    ],
)
def test_a_mistake_in_an_override_is_reported_at_its_flag(project, override, said):
    (finding,) = project.findings(override)
    assert finding.startswith("--set ")
    assert said in finding


@pytest.mark.parametrize("copies", [1, 9])
def test_a_component_that_contains_itself_is_refused(project, copies):
    steps = "".join(f"  s{n}: {{type: pipeline, component: job.yml}}\n" for n in range(copies))
    project.write("job.yml", f"type: pipeline\njobs:\n{steps}")
    assert any("no component contains itself" in finding for finding in project.findings())


@pytest.mark.parametrize("value", ["", "[]", "[a]", "a", "{a: }", "{a: [1]}", "{a: {b: {c: 1}}}"])
def test_any_key_in_the_wrong_form_gives_findings_and_no_crash(project, value):
    for file, text in (("job.yml", PIPELINE), ("parts/train.yml", COMPONENT)):
        lines = text.strip("\n").split("\n")
        for index, line in enumerate(lines):
            indent, after = len(line) - len(line.lstrip()), lines[index + 1 :]
            while after and len(after[0]) - len(after[0].lstrip()) > indent and after[0].strip():
                after = after[1:]
            project.write(
                file, "\n".join([*lines[:index], f"{line.partition(':')[0]}: {value}", *after])
            )
            assert all(finding.count(": ") >= 2 for finding in project.findings())
        project.write(file, text)
