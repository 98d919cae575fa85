import json
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from jobs import starter
from jobs.stacks.project import read_stack_file


def test_the_project_has_a_name_of_its_own_and_valid_stacks(project):
    folder = project.folder / "My project!"
    assert "docker/Dockerfile" in project.json("init", folder)["files"]
    assert (folder / "Pulumi.yaml").read_text().startswith('name: "My-project"\n')
    assert "amlstack:" not in (folder / "Pulumi.dev.yaml").read_text()
    assert "t4" in read_stack_file("dev", folder).config.clusters
    assert read_stack_file("prod", folder).config.protect
    assert project.findings(job=str(folder / "job.yml")) == []


def test_no_file_is_replaced(project):
    project.write("README.md", "mine")
    project.write("job.yml", "mine")
    project.write("docker", "mine")
    refused = project.cli("init", ".", "--github", status=2).stderr
    assert "job.yml: error: It exists" in refused
    assert "docker: error: This must be a folder" in refused
    assert len(list(project.folder.iterdir())) == 3

    for name in ("docker", "job.yml"):
        (project.folder / name).unlink()
    project.cli("init", ".")
    project.write("job.yml", "edited")
    assert project.json("init", ".", "--github")["files"][0] == ".github/workflows/amlstack.yml"
    kept = [(project.folder / name).read_text() for name in ("README.md", "job.yml")]
    assert kept == ["mine", "edited"]


def test_the_workflow_passes_actionlint_and_uses_no_secret(project):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint isn't on the PATH")
    project.cli("init", ".", "--github")
    workflow = project.folder / ".github/workflows/amlstack.yml"
    done = subprocess.run(["actionlint", workflow], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
    assert "secrets." not in workflow.read_text()


@pytest.mark.parametrize(
    ("origin", "line"),
    [
        (None, "amlstack==1.2"),
        ({"url": "https://h.invalid/a.whl?sig=hunter2"}, "amlstack @ https://h.invalid/a.whl"),
        (
            {"url": "https://me:hunter2@h.invalid/a", "vcs_info": {"vcs": "git", "commit_id": "c"}},
            "amlstack @ git+https://h.invalid/a@c",
        ),
    ],
)
def test_the_project_requires_this_very_amlstack_without_its_login(monkeypatch, origin, line):
    installed = SimpleNamespace(version="1.2", read_text=lambda _: origin and json.dumps(origin))
    monkeypatch.setattr("importlib.metadata.distribution", lambda _: installed)
    assert starter._requirement() == line
