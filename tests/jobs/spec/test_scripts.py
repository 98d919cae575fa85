from pathlib import Path

import pytest

from jobs.cli.arguments import parse_arguments
from tests.gpus import pretend_gpus

DDP = "init_process_group()"


@pytest.fixture(autouse=True)
def script(project):
    project.write("train.py", DDP)


def problems(project, job="train.py", **flags):
    return [each for each in project.findings(job=job, **flags) if ": note: " not in each]


def layer(plan):
    file = Path(plan.job.environment.build.path, "amlstack-requirements.txt")
    return file.read_text() if file.exists() else None


def test_values_become_inputs_and_data_and_outputs_become_flags(project):
    project.write("photos/a.jpg")
    plan = project.plan(
        "inputs.lr=0.2",
        job="train.py",
        data=["photos", "more-rows=table:3", "placed=azureml:t@latest"],
        outputs=["ckpt"],
        args=["--lr", "0.1", "--in=${{inputs.placed}}/a b", "${{outputs.model}}"],
    )
    assert plan.job.command.partition("train.py ")[2] == (
        "--lr ${{inputs.lr}} --in=${{inputs.placed}}'/a b' ${{outputs.model}} "
        "--data ${{inputs.data}} --more-rows ${{inputs.more_rows}} --ckpt ${{outputs.ckpt}}"
    )
    assert plan.job.inputs["lr"] == "0.2"
    assert plan.job.data_inputs["more_rows"].path == "azureml:table:3"
    assert list(plan.job.outputs) == ["ckpt", "model"]
    assert not Path(plan.job.code, "photos").exists()


@pytest.mark.parametrize(("gpus", "given", "count"), [(4, [], 4), (0, [], 1), (4, ["2"], 2)])
def test_there_is_a_process_for_each_gpu(project, monkeypatch, tmp_path, gpus, given, count):
    pretend_gpus(monkeypatch, tmp_path, 3 * gpus)
    pairs = [f"distribution.process_count_per_instance={n}" for n in given]
    job = project.plan(*pairs, job="train.py", nodes=3).job
    assert (job.nodes, job.inputs["num_machines"], job.processes_per_node) == (3, "3", count)


def test_the_code_is_the_current_folder_only_where_that_is_a_project(project, monkeypatch):
    def own(*pairs):
        names = project.snapshot(*pairs, job="tools/run.py")
        return [name for name in names if not name.startswith("amlstack_runtime/")]

    project.write("tools/run.py")
    assert own() == ["run.py"]
    assert own("code=.") == ["tools/run.py", "train.py"]
    project.write("setup.py")
    assert own() == ["setup.py", "tools/run.py", "train.py"]
    monkeypatch.setenv("HOME", str(project.folder))
    assert own() == ["run.py"]
    assert [n for n in project.snapshot(job="train.py") if "runtime/" not in n] == ["train.py"]


def test_links_packages_and_data_with_code_in_it_work_as_under_python(project):
    def command(job):
        return project.plan(job=job).job.command.partition("num_machines}} ")[2]

    project.write("setup.py")
    project.write("src/mine/fit.py", "from . import other")
    project.write("../elsewhere/run.py")
    (project.folder / "short.py").symlink_to("train.py")
    (project.folder / "linked").symlink_to("../elsewhere")
    assert [*map(command, ["short.py", "linked/run.py", "src/mine/fit.py"])] == [
        "train.py",
        "linked/run.py",
        "-m src.mine.fit",
    ]
    project.write("data/loader.py")
    assert "data/loader.py" in project.snapshot(job="train.py", data=["data"])


@pytest.mark.parametrize(
    "line",
    [
        "a @ file:///b",
        "-e /b",
        "-c b.txt",
        "-f wheels",
        "b/a.whl",
        "a=1=py39",
        "-i https://t@h.invalid",
    ],
)
def test_a_line_that_no_image_can_install_stops_only_a_job_that_needs_one(project, line):
    project.write("requirements.txt", f"amlstack==1 \\\n  --hash=a\n{line}\nb==2 \\\n --hash=c")
    (refused,) = problems(project)
    assert "requirements.txt:3: error" in refused
    assert layer(project.plan(job="train.py")) == "b==2 --hash=c\n"


def test_requirements_beside_it_are_layered_without_the_project_itself(project):
    assert layer(project.plan(job="train.py")) is None
    project.write("requirements.txt", "amlstack[train] @ file:///a.whl\n# nothing else\n")
    assert layer(project.plan(job="train.py")) is None
    lines = "-e .[dev]\r\n-r more/base.txt  # ours\r\namlstack-plugin==1\r\n"
    project.write("requirements.txt", lines.encode("utf-16"))
    project.write(
        "more/base.txt", "einops\n-r ../requirements.txt\ngit+https://h/o/amlstack.git@v1"
    )
    assert layer(project.plan(job="train.py")) == "einops\namlstack-plugin==1\n"
    assert layer(project.plan("environment.image=mine", job="train.py")).startswith("einops")
    assert project.plan("environment=azureml:a:1", job="train.py").job.environment == "azureml:a:1"


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"job": "trian.py"}, "error: There is no such script. Did you mean 'train.py'?"),
        ({"data": ["d=./nowhere"]}, "--data d: error: inputs.d.path names"),
        ({"data": ["d=nowhere"]}, "For a registered data asset, write nowhere@latest"),
        ({"args": ["--own", "ignored/../train.py"]}, "has it as train.py"),
        ({"data": ["d="]}, "--data d: error: inputs.d.path is empty"),
        (
            {"data": ["d=ignored"], "outputs": ["d"]},
            "--output: error: The name 'd' is already in use",
        ),
        ({"outputs": ["d=out"]}, "--output: error: 'd=out' isn't a valid name"),
        ({"data": ["ignored"], "args": ["--data=x"]}, "and from the arguments after --"),
        ({"args": ["${{inputs.d}}"]}, "uses ${{inputs.d}}, which isn't declared"),
        ({"args": ["\udcff"]}, "isn't UTF-8"),
        ({"job": "ignored/a.py"}, "error: The script is ignored"),
        (
            {"job": "quickstart", "data": ["ignored"]},
            "--data: error: This flag is for a Python script",
        ),
        ({"args": ["--rows", "ignored"]}, "Pass it with --data rows=PATH"),
    ],
)
def test_a_mistake_is_named(project, flags, said):
    project.write(".amlignore", "ignored/")
    project.write("ignored/a.py")
    (finding,) = problems(project, **flags)
    assert said in finding


def test_a_script_that_joins_no_group_is_warned_of_only_on_several_processes(project):
    assert problems(project, nodes=2, args=["train.py", "."]) == []
    project.write("train.py", "import torch")
    assert problems(project) == []
    assert "2 independent copies" in problems(project, nodes=2)[0]


def test_only_what_follows_two_dashes_is_the_script_s(capsys):
    args = parse_arguments(["submit", "--set", "a=1", "train.py", "--", "--json", "--", "-x"])
    assert (args.job, args.json, args.arguments) == ("train.py", False, ["--json", "--", "-x"])
    assert parse_arguments(["submit", "--set", "a=b.py", "--", "job.yml"]).job == "job.yml"
    with pytest.raises(SystemExit):
        parse_arguments(["submit", "train.py", "--lr", "0.1"])
    assert "Put the script's own arguments after --" in capsys.readouterr().err
