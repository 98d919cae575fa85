"""Scripts that a node wouldn't find or couldn't start, and inputs that Azure couldn't read."""

import codecs
import subprocess

import pytest

from tests.project import REPOSITORY


@pytest.fixture
def warnings(project):
    project.job("code: src\ncommand: ls")
    for name in ("train.py", "prepare.py", "tools/score.py", "net/__init__.py", "net/fit.py"):
        project.write(f"src/{name}")
    project.write("src/generate.py", "open('made/train.py', 'w')")
    project.write("src/.amlignore", "private/\nlocal.py")
    for name in ("private/run.py", "local.py", ".env", "venv/pyvenv.cfg", "venv/bin/activate"):
        project.write(f"src/{name}")
    project.write("src/run.sh", "echo start\ncd tools\npython train.py")

    def warnings(command, *pairs):
        found = project.findings(f"command={command}", *pairs)
        return [line for line in found if ": note: " not in line]

    return warnings


def test_requirements_that_lie_beside_the_code_are_missed(project, warnings):
    assert warnings("pip install -r requirements.txt && python train.py") == []
    project.write("requirements.txt")
    for pip in ("pip", "python -m pip"):
        [warning] = warnings(f"{pip} install -q -r requirements.txt && python train.py")
        assert "has no requirements.txt. The file is outside the job's `code`" in warning
    assert warnings("pip freeze > requirements.txt; pip install -r requirements.txt") == []
    project.write("src/requirements.txt")
    assert warnings("pip install -r requirements.txt") == []


MISSING = {
    "python src/train.py": "The snapshot has no src/train.py. It has train.py, so write train.py.",
    "python3 -u -X dev ./score.py": "It has tools/score.py",
    "python Train.py": "It has train.py",
    "python trian.py --lr 1": "It has train.py",
    "python evaluate_all.py": "relative to the job's code folder",
    "pip install -r r.txt && nvidia-smi && python src/train.py": "It has train.py",
    "python prepare.py && python src/train.py": "It has train.py",
    "[ -d outputs ] || exit 1; python src/train.py": "It has train.py",
    "cd src && python train.py": "starts inside the folder src",
    "torchrun --standalone --nproc_per_node 2 src/train.py": "It has train.py",
    "accelerate launch --config_file missing.yaml train.py": "has no missing.yaml",
    "python -m amlstack_runtime.launch --nodes 1 src/train.py": "It has train.py",
    "mpirun -np 2 python src/train.py": "It has train.py",
    "uv run src/train.py": "It has train.py",
    "Rscript fit.R": "has no fit.R",
    "sh -e scripts/run.sh": "It has run.sh",
    "bash run.sh": "src/run.sh:3: warning: The snapshot has no tools/train.py. It has train.py, so "
    "write ../train.py.",
    "python private/run.py": "An ignore file leaves it out",
    "python -m local": "An ignore file leaves it out",
    "source .env; ls": "left out as a secret",
    ". venv/bin/activate": "venv is never uploaded",
    "python -m src.train": "write `-m train`",
    "python -m train.py": "Write `-m train`",
    "python -m net.fitt": "It has net/fit.py",
    "train.py": "Write `python train.py`",
    "./train.py": "./train.py isn't executable",
}
PRESENT = [
    "python train.py src/other.py && python ./tools/../train.py",
    "cd tools && python score.py && cd .. && python -m net.fit",
    "(cd tools; python score.py); python train.py",
    "python -m pytest; python -m tools.score; python -c 'print(1)' missing.py",
    "python -m tools.of_a_package",
    "git clone $REPOSITORY src && python src/train.py",
    "wget $ADDRESS; python fetched.py",
    "echo 'print(1)' > made.py; python made.py",
    "cat > made.py <<E\nprint(1)\nE\npython made.py",
    "python prepare.py && python made.py",
    "python generate.py && python made/train.py",
    "mkdir -p work/deep && cd work && python ../train.py",
    "cd $WORK && python other.py",
    "cd /app; python other.py",
    "env -C tools python score.py",
    "python /opt/train.py; python ~/train.py",
    "python $SCRIPT",
    "python tra*.py",
    "if [ -f extra.py ]; then python extra.py; fi",
    "test -f extra.py && python extra.py",
    "source activate base; python train.py",
    "chmod +x train.py && ./train.py",
    "uv run ./train.py",
    "entrypoint.sh",
    "cd outputs",
]


def test_a_missing_script_gets_one_warning(warnings):
    found = {command: warnings(command) for command in MISSING}
    wrong = {
        command: said
        for command, said in found.items()
        if [": warning: " in line and MISSING[command] in line for line in said] != [True]
    }
    assert wrong == {}


def test_a_script_that_a_node_may_have_gets_none(warnings):
    assert {command: said for command in PRESENT if (said := warnings(command))} == {}


def test_a_job_with_no_code_is_warned_only_if_the_script_is_beside_it(project, warnings):
    project.job("command: python train.py")
    assert project.findings() == [
        "job.yml:1: warning: The job has no `code`, so a node won't have train.py. Add `code: src`."
    ]
    assert warnings("python of_the_image.py") == []
    assert warnings("python train.py", "code=azureml:code:1") == []
    project.write("files/component.yml")
    assert warnings("python train.py", "code=files") == []
    (project.folder / "empty").mkdir()
    [said] = warnings("python train.py", "code=empty")
    assert "has no files" in said


def test_a_step_is_named(project, warnings):
    step = "{code: src, command: python src/train.py, environment: {image: python}}"
    project.write("job.yml", f"jobs:\n  fit: {step}")
    assert project.findings()[-1].endswith("so write train.py. (step fit)")


SHELL, PYTHON = b"#!/bin/bash\nset -eu\ntrue\n", b"#!/usr/bin/env python3\nprint(1)\n"


@pytest.mark.parametrize(
    ("command", "content", "warning"),
    [
        ("bash run", SHELL.replace(b"\n", b"\r\n"), "has Windows line ends (CRLF)"),
        (". ./run", SHELL.replace(b"\n", b"\r\n"), "has Windows line ends (CRLF)"),
        ("./run", SHELL.replace(b"\n", b"\r\n", 1), "has Windows line ends (CRLF)"),
        ("./run", PYTHON.replace(b"\n", b"\r\n"), "has Windows line ends (CRLF)"),
        ("./run", codecs.BOM_UTF8 + PYTHON, "starts with a byte order mark"),
        ("sh run", codecs.BOM_UTF8 + b"true\n", "starts with a byte order mark"),
        ("bash run", SHELL.decode().encode("utf-16"), "is saved as UTF-16"),
        ("./run", SHELL, None),
        ("bash run", SHELL.replace(b"\n", b"\r\n", 1), None),
        ("./run", PYTHON.replace(b"(1)\n", b"(1)\r\n"), None),
        ("python3 run", codecs.BOM_UTF8 + PYTHON.replace(b"\n", b"\r\n"), None),
        ("tr -d '\\r' < run > b && mv b run && bash run", SHELL.replace(b"\n", b"\r\n"), None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_script_is_warned_of_where_bash_really_fails_on_it(
    project, warnings, command, content, warning
):
    project.write("src/run", content).chmod(0o755)
    said = warnings(command)
    ran = subprocess.run(["bash", "-c", command], cwd="src", capture_output=True, check=False)
    assert (ran.returncode != 0) == bool(warning)
    expected = [True] if warning else []
    assert [line.startswith(f"src/run: warning: run {warning}") for line in said] == expected


@pytest.mark.parametrize(
    ("kind", "file", "remedy"),
    [
        ("mltable", "rows.csv", "Add one, or set `type: uri_folder`."),
        ("mltable", "mltable.yaml", "Rename its mltable.yaml to exactly MLTable."),
        ("mltable", "train/MLTable", "Give its subfolder train, which has one."),
        ("mlflow_model", "model.pkl", "has no file MLmodel"),
        ("mltable", "MLTable", None),
        ("uri_folder", "rows.csv", None),
    ],
)
def test_an_input_needs_the_file_of_its_type(project, kind, file, remedy):
    project.write(f"table/{file}", "1")
    inputs = f"inputs: {{t: {{type: {kind}, path: table}}}}"
    project.job(f"command: ls ${{{{inputs.t}}}}\n{inputs}")
    step = "{command: ls, inputs: {t: '${{parent.inputs.t}}'}, environment: {image: python}}"
    project.write("pipeline.yml", f"{inputs}\njobs:\n  a: {step}")
    for job in ("job.yml", "pipeline.yml"):
        said = project.findings(job=job)
        assert [": warning: " in line and remedy in line for line in said] == [True] * bool(remedy)


def test_check_finds_an_empty_input_and_too_many_parameter_servers(project):
    (project.folder / "data").mkdir()
    project.job("command: ls ${{inputs.d}}\ninputs: {d: {path: data}}")
    assert "has no files to upload" in project.findings()[0]
    said = project.findings("distribution={type: tensorflow, parameter_server_count: 2}")
    assert "warning: A node has at most one parameter server" in said[0]


def test_our_own_jobs_get_no_warning(project):
    project.cli("init", "starter")
    examples = [file for file in REPOSITORY.glob("examples/*/*.yml") if "conda" not in file.name]
    assert len(examples) > 5
    builtins = ("quickstart", "imagenette", "allreduce", "pipeline")
    for job in (*builtins, "starter/job.yml", "starter/src/train.py", *examples):
        assert [line for line in project.findings(job=job) if ": note: " not in line] == [], job
