"""A project's uv.lock or poetry.lock pins the packages that are layered on the image."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.jobs.spec.layers import IMAGE, MLFLOW, declare, layer, said
from tests.wheels import write_wheel


@pytest.fixture(autouse=True)
def script(project):
    project.write("train.py")


@pytest.fixture
def uv_lock(project, tmp_path):
    """Lock the project with the real uv, from wheels that the test makes."""
    wheels = tmp_path / "wheels"
    for name, version, *needs in [
        ("arrays", "1.0"),
        ("arrays", "2.0"),
        ("client", "1.5", "proxy; extra == 'socks'", "colours; sys_platform == 'win32'"),
        ("booster", "3.0", "nvidia-nccl-cu13", "torch"),
        ("torch", "2.99.0", "symbols", "nvidia-nccl-cu13"),
        ("mlflow", "9.0", "mlflow-skinny==9.0"),
        ("mlflow-skinny", "9.0"),
        ("amlstack", "0.1", "pulumi"),
        *((name, "1") for name in ["proxy", "colours", "nvidia-nccl-cu13", "symbols", "pulumi"]),
        ("pytest", "1"),
    ]:
        write_wheel(wheels, name, version, needs)

    def lock():
        options = ["--quiet", "--offline", "--no-cache", "--no-index", "--find-links", wheels]
        command = [sys.executable, "-m", "uv", "lock", *options, "--python", sys.executable]
        subprocess.run(command, check=True, env=os.environ | {"UV_NO_CONFIG": "1"})

    return lock


def test_uv_s_lock_is_pinned_for_the_image(project, uv_lock):
    wanted = ["arrays<2; python_version < '3.12'", "arrays; python_version >= '3.12'"]
    wanted += ["client[socks,long_gone]", "booster", "mlflow", "amlstack"]
    more = 'requires-python = ">=3.11"\n[dependency-groups]\ndev = ["pytest"]'
    declare(project, *wanted, more=more)
    uv_lock()
    assert layer(project) == [
        "# Complete, as pinned by uv.lock",
        *("arrays==2.0", "booster==3.0", "client==1.5"),
        *(f"mlflow=={MLFLOW}", f"mlflow-skinny=={MLFLOW}", "proxy==1"),
    ]
    assert said(project, "warning") == ""
    assert "in place of torch==2.99.0" in said(project, "note")
    dockerfile = Path(project.plan(job="train.py").job.environment.build.path, "Dockerfile")
    assert dockerfile.read_text().endswith(f"--no-deps\n{IMAGE.check}\n")

    unknown = layer(project, "environment.image=mine")
    assert unknown[0] == 'arrays==1.0; python_version == "3.11"'
    assert unknown[-3:] == ["mlflow-skinny==9.0", "proxy==1", "torch"]

    project.write("train.py", "import arrays, something_of_boosters, seaborn")
    assert said(project, "warning").startswith("train.py:1: warning: The job imports seaborn")

    for changed in ("pytest", "client>=2", "booster[gpu]"):
        declare(project, changed)
        assert layer(project) == [changed]
        assert "uv.lock: warning: This lock doesn't match pyproject.toml" in said(
            project, "warning"
        )


def test_a_workspace_s_lock_pins_its_member(project, uv_lock, monkeypatch):
    project.write("pyproject.toml", '[tool.uv.workspace]\nmembers = ["member"]')
    for folder in ("member", "stranger"):
        text = f'[project]\nname = "{folder}"\nversion = "1"\ndependencies = ["client"]'
        project.write(f"{folder}/pyproject.toml", text)
        project.write(f"{folder}/train.py")
    uv_lock()
    assert layer(project, job="member/train.py")[1:] == ["client==1.5"]
    assert layer(project, job="stranger/train.py") == ["client"]


@pytest.mark.parametrize(
    ("lock", "reason"),
    [
        ('version = 1\nrequires-python = ">=3.13"', "isn't made for the image's Python 3.12"),
        ("version = 2", "it has version 2 of uv's format"),
        ("<<<<<<< HEAD", "it isn't valid TOML"),
    ],
)
def test_a_lock_that_can_t_be_used_leaves_the_versions_to_pip(project, lock, reason):
    declare(project, "six")
    project.write("uv.lock", lock)
    assert layer(project) == ["six"]
    assert reason in said(project, "warning")


POETRY_LOCK = """
[[package]]
name = "arrays"
version = "2.0"
python-versions = ">=3.10"
markers = {main = 'python_version < "3.13"', dev = 'python_version < "3.11"'}
files = [
    {file = "arrays-2.0-py3-none-any.whl", hash = "sha256:00"},
]
[[package]]
name = "arrays"
version = "3.0"
markers = 'python_version >= "3.13"'
[[package]]
name = "Client"
version = "1.5"
[package.dependencies]
arrays = ">=1"
colours = {version = "*", markers = 'platform_system == "Windows"'}
Py_Proxy = {version = ">=1,<2 || >2", optional = true, markers = 'extra == "socks"'}
unused = {version = "*", optional = true}
[package.extras]
socks = ["Py_Proxy (>=1)"]
other = ["unused"]
[[package]]
name = "py-proxy"
version = "1.1"
source = {type = "legacy", url = "https://team.invalid/simple", reference = "team"}
[[package]]
name = "pytest"
version = "8"
[[package]]
name = "tool"
version = "0.1"
source = {type = "git", url = "https://h.invalid/t.git", resolved_reference = "ab"}
[metadata]
python-versions = "^3.10"
"""


def test_poetry_s_lock_is_pinned_for_the_image(project):
    declare(project, "client[socks] (>=1,<2)", "tool @ git+https://h.invalid/t.git@main")
    project.write("poetry.lock", POETRY_LOCK)
    assert layer(project) == [
        "# Complete, as pinned by poetry.lock",
        "--extra-index-url https://team.invalid/simple",
        *("arrays==2.0", "Client==1.5", "py-proxy==1.1", "tool @ git+https://h.invalid/t.git@ab"),
    ]
