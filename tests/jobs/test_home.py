"""A project has one home, wherever in it a command is run."""

import os
from pathlib import Path

import pytest

import amlstack
from jobs import settings


@pytest.fixture
def home_from(project, monkeypatch):
    """Make these files and folders, and return the folder whose home a command in `cwd` uses."""
    monkeypatch.setenv("HOME", str(project.folder / "me"))

    def find(cwd, *entries):
        for entry in (f"{cwd}/", *entries):
            if entry.endswith("/"):
                (project.folder / entry).mkdir(parents=True, exist_ok=True)
            else:
                project.write(entry)
        monkeypatch.chdir(project.folder / cwd)
        return settings.home().parent.relative_to(project.folder).as_posix()

    return find


@pytest.mark.parametrize(
    ("cwd", "entries", "expected"),
    [
        ("p/a/b", "p/.git/ p/.amlstack/", "p"),
        ("p/a/b", "p/.amlstack/", "p"),
        ("p/a/b", "p/.git/ p/.amlstack/ p/a/b/.amlstack/", "p/a/b"),
        ("p/a/b", "p/.git/ p/.amlstack/ p/a/.amlstack/", "p/a"),
        # The first job
        ("p/a/b", "p/.git/", "p"),
        ("p/a/b", "p/Pulumi.yaml", "p"),
        ("p/a/b", "", "p/a/b"),
        # A project within another, and a worktree
        ("p/a/b", "p/.git/ p/.amlstack/ p/a/pyproject.toml", "p/a"),
        ("p/a/b", "p/.git/ p/.amlstack/ p/a/.git", "p/a"),
        # Files that a subfolder may have too
        ("p/docker", "p/.git/ p/.amlstack/ p/docker/requirements.txt", "p"),
        ("p/docker", "p/requirements.txt p/docker/requirements.txt", "p"),
        ("p/download", "p/.amlstack/ p/download/.amlignore", "p"),
        ("all/p/a", "all/.amlstack/ all/p/requirements.txt", "all/p"),
        # Personal folders
        ("me/p/a", "me/.amlstack/ me/.git/", "me/p/a"),
        ("me/Downloads/p", "me/Downloads/.amlstack/", "me/Downloads/p"),
        ("me", "me/.amlstack/", "me"),
        # Within the home itself
        ("p/.amlstack/jobs/j/outputs", "p/.amlstack/jobs/j/job.json", "p"),
        (
            "p/.amlstack/jobs/j/nodes/0/code",
            "p/.git/ p/.amlstack/jobs/j/job.json",
            "p/.amlstack/jobs/j/nodes/0/code",
        ),
        ("p/nodes/a", "p/.git/", "p"),
        ("p/a", "p/.git/ p/.amlstack", "p/a"),  # It is a file.
    ],
)
def test_the_home_is_the_projects(home_from, cwd, entries, expected):
    assert home_from(cwd, *entries.split()) == expected


def test_the_variable_wins(home_from, project, monkeypatch):
    monkeypatch.setenv("AMLSTACK_HOME", str(project.folder / "elsewhere/home"))
    assert home_from("p/a", "p/.git/", "p/a/.amlstack/") == "elsewhere"


def test_a_shared_folder_is_no_project(home_from, project):
    assert home_from("tmp/a", "tmp/.amlstack/", "tmp/setup.py") == "tmp"
    (project.folder / "tmp").chmod(0o1777)
    assert home_from("tmp/a") == "tmp/a"


@pytest.mark.parametrize("entries", [["p/.git/"], ["p/.git/", "p/.amlstack/"]])
def test_what_is_another_users_or_read_only_is_not_used(home_from, monkeypatch, entries):
    assert home_from("p/a", *entries) == "p"
    with monkeypatch.context() as patch:
        patch.setattr(os, "getuid", lambda: os.geteuid() + 1)
        assert home_from("p/a") == "p/a"
    with monkeypatch.context() as patch:  # Root may write anywhere, so a mode wouldn't do.
        patch.setattr(os, "access", lambda *_: False)
        assert home_from("p/a") == "p/a"


def test_links_are_followed(home_from, project):
    home_from("p/a", "p/.git/", "disk/runs/", "other/.git/")
    (project.folder / "p/.amlstack").symlink_to(project.folder / "disk/runs")
    (project.folder / "other/link").symlink_to(project.folder / "p/a")
    assert home_from("other/link") == "disk"


def test_without_user_ids_another_profile_and_the_temporary_folder_are_left(
    home_from, project, monkeypatch
):
    monkeypatch.setenv("HOME", str(project.folder / "Users/me"))
    monkeypatch.setenv("TEMP", str(project.folder / "Users/me/Temp"))
    with monkeypatch.context() as patch:
        patch.delattr(os, "getuid")
        assert home_from("Users/me/p/a", "Users/me/p/.amlstack/") == "Users/me/p"
        assert home_from("work/p/a", "work/p/.amlstack/") == "work/p"
        assert home_from("Users/you/p/a", "Users/you/p/.amlstack/") == "Users/you/p/a"
        assert home_from("Users/me/Temp/a", "Users/me/Temp/.amlstack/") == "Users/me/Temp/a"


def test_a_snapshot_from_a_subfolder_is_in_the_home_and_leaves_it_out(project, monkeypatch):
    project.write("setup.py")
    project.write("jobs/job.yml", "{command: ls, code: .., environment: {image: python}}")
    monkeypatch.chdir("jobs")
    first = amlstack.Client().plan("job.yml")
    assert Path(first.job["code"]).parent == project.home / "snapshots"
    assert project.snapshot() == ["jobs/job.yml", "setup.py"]
    assert not Path(".amlstack").exists()
