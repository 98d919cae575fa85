import json
import shutil
import subprocess
import sys

import pytest
import requests

from jobs.local._nodes.machine import reserved_port
from tests.engine.stack import Stack
from tests.installed.conftest import UV, Installation, run_installer, uv
from tests.project import REPOSITORY, eventually, read


def test_from_a_git_url_a_script_runs_without_torch(local, tmp_path, git, newest):
    installation = Installation(tmp_path / "venv")
    source = f"amlstack @ git+{REPOSITORY.as_uri()}"
    if newest:  # An old pip takes no URL without a host.
        installation.install_with_pip(source.replace("file://", "file://localhost"))
    else:
        installation.install_with_uv(source, newest=False)
    assert subprocess.run([installation.python, "-c", "import torch"]).returncode
    for name in ("jobs", "training"):
        local.write(f"{name}/__init__.py", "WHOSE = 'mine'")
    local.write("run.py", "import os, training; print(training.WHOSE, os.environ['RANK'])")
    run = json.loads(installation.run("amlstack submit run.py --nodes 2 --json"))
    assert read(run, "user_logs/std_log_process_1.txt") == "mine 1\n"

    installation.run("amlstack check quickstart pipeline && amlstack init new")
    commit = git("-C", REPOSITORY, "rev-parse", "HEAD").decode()
    assert (local.folder / "new/requirements.txt").read_text().endswith(f"@{commit}")


def test_make_run_installs_only_what_the_quickstart_needs(tmp_path, git):
    clone = tmp_path / "clone"
    git("clone", REPOSITORY, clone)
    run_installer("make", "-C", clone, f"PYTHON={sys.executable}", ".venv/.runnable")

    installation = Installation(clone / ".venv")
    assert "experiment_name: quickstart" in installation.run("make run ARGS=--dry-run", cwd=clone)
    listing = installation.run("uv pip list --format json", cwd=clone)
    installed = {package["name"] for package in json.loads(listing)}
    assert {"torch", "timm"} <= installed
    assert not {"pytest", "ruff", "mypy"} & installed


def test_the_wheel_sends_azure_what_the_checkout_would(installed, azure):
    line = "amlstack submit quickstart --stack-outputs dev.json --detach --json"
    run = json.loads(installed.run(line))
    assert run["versions"] == azure.project.plan(job="quickstart").versions.model_dump()
    environment = azure.service.asset(
        azure.service.jobs[run["name"]]["properties"]["environmentId"]
    )
    files = azure.storage.files(environment["build"]["contextUri"])
    assert files["Dockerfile"] == (REPOSITORY / "docker/Dockerfile").read_bytes()


def test_a_new_project_comes_up_under_its_policy_pack(installed, wheel, tmp_path, conformance_dir):
    if not shutil.which("pulumi"):
        pytest.skip("pulumi isn't on the PATH")
    installed.run("amlstack init project --github", cwd=tmp_path)
    stack = Stack(tmp_path, conformance_dir, "dev", environment=installed.folder)
    # As the workflow makes it.
    uv("venv", "--seed", "--python", installed.python, pack := stack.folder / "policy/.venv")
    uv("pip", "install", "--python", pack, "-r", stack.folder / "policy/requirements.txt")
    uv("pip", "install", "--python", pack, "--no-deps", "-r", stack.folder / "requirements.txt")

    stack.up("--policy-pack", "policy")
    assert "t4" in stack.outputs().clusters
    stack.set("clusters.t4.min_nodes", "1")
    assert "scale-to-zero" in stack.pulumi("preview", "--policy-pack", "policy", succeeds=False)


def test_ui_serves_mlflow_s_pages_on_the_local_runs(installed, local):
    log = "python -c \"import mlflow; mlflow.log_text('hello', 'note.txt')\""
    local.job(f"command: {log}\nexperiment_name: seen")
    run_id = json.loads(installed.run("amlstack submit job.yml --json"))["mlflow_run_id"]
    env = installed.variables()
    env.pop("UV_COMPILE_BYTECODE", None)
    env |= {"PATH": f"{env['PATH']}:{UV.parent}", "PYTEST_PROJECT": str(local.folder)}
    with reserved_port() as port:
        server = subprocess.Popen(
            [installed.folder / "bin/amlstack", "ui", f"--port={port}"], env=env
        )

        def page(path=""):
            assert server.poll() is None
            try:
                return requests.get(f"http://127.0.0.1:{port}/{path}", timeout=60).text
            except requests.ConnectionError:
                return None

        assert "<title>MLflow</title>" in eventually(page, 400)
        assert '"seen"' in page("api/2.0/mlflow/experiments/get-by-name?experiment_name=seen")
        assert page(f"get-artifact?run_id={run_id}&path=note.txt") == "hello"


def test_jobs_with_mlflow_1_and_2_log_to_an_installation_without_pandas(
    wheel, newest, local, tmp_path
):
    installation = Installation(tmp_path / "venv")
    installation.install_with_uv(wheel, newest=newest)
    assert subprocess.run([installation.python, "-c", "import pandas"]).returncode
    local.write("src/job.py", (REPOSITORY / "tests/jobs/local/uses_mlflow.py").read_bytes())
    for version in ("1.30.1", "2.9.2", "2.16.2"):
        theirs = tmp_path / version
        uv("venv", "--python", sys.executable, theirs)
        packages = [f"mlflow-skinny=={version}", "pandas<3", "setuptools<80"]
        uv("pip", "install", "--python", theirs, *packages)
        local.job(f"command: {theirs}/bin/python job.py\ncode: src")
        run = json.loads(installation.run("amlstack submit job.yml --json"))
        assert f"all is well with {version}" in read(run, "user_logs/std_log.txt")
        assert (run["metrics"]["loss"], read(run, "artifacts/note.txt")) == (0.5, "hello")
        assert not [warning for warning in run["warnings"] if "MLflow" in warning]


def test_a_type_checker_sees_the_client_s_types(installed, project):
    project.write(
        "notebook.py",
        """
        import amlstack
        client = amlstack.Client()
        reveal_type(client.wait(client.submit("train.py", nodes=2).name).metrics)
        client.submit("train.py", nodes="two")
        """,
    )
    mypy = [sys.executable, "-m", "mypy", f"--python-executable={installed.python}", "notebook.py"]
    revealed, refused, _ = subprocess.run(mypy, capture_output=True, text=True).stdout.splitlines()
    assert "dict[str, float | None]" in revealed.replace("builtins.", "")
    assert 'Argument "nodes"' in refused
