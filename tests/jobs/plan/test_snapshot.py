import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs.findings import Findings
from jobs.plan._files import tree
from tests.project import REPOSITORY

KEY = "-----BEGIN PRIVATE KEY-----\n" + "A" * 64 + "\n-----END PRIVATE KEY-----\n"


@pytest.fixture(autouse=True)
def job(project):
    project.job("command: ls\ncode: src")
    project.write("src/train.py", "print(1)")


@pytest.mark.parametrize("venv", [".venv", "ignored"])
def test_an_ignored_folder_is_never_entered(project, venv):
    project.write("src/.gitignore", "ignored/")
    folder = project.write(f"src/{venv}/lib/0.py").parent
    for number in range(20_000):
        (folder / f"{number}.py").touch()
    (folder / "dangling").symlink_to("nowhere")
    listed = []
    # A hook can't be removed, so it is kept cheap.
    sys.addaudithook(lambda event, args: event == "os.scandir" and listed.append(str(args[0])))
    assert project.snapshot() == [".gitignore", "train.py"]
    assert str(project.folder / "src") in listed
    assert not [path for path in listed if f"src/{venv}" in path]
    assert project.findings() == []


def test_parent_and_nested_rules_hold_and_empty_files_stay(project):
    project.write(".git/info/exclude", "*.tmp")
    project.write(".amlignore", "package/")  # for jobs whose code is that folder
    project.write(".gitignore", "*.log\r\n/src/local.cfg\r\n".encode("utf-16"))
    project.write("src/a/.gitignore", "!keep.log\nbuild/")
    for name in ("x.log", "x.tmp", "local.cfg", "a/keep.log", "a/x.log", "a/build/o", "build/o"):
        project.write(f"src/{name}", "x")
    project.write("src/package/__init__.py")
    assert project.snapshot() == [
        *("a/.gitignore", "a/keep.log", "build/o", "package/__init__.py", "train.py")
    ]


def test_amlignore_replaces_gitignore(project):
    project.write(".gitignore", "*.bin")
    project.write("src/.gitignore", "*.txt")
    project.write("src/.amlignore", b"\xef\xbb\xbf*.csv\n.*ignore")
    for name in ("a.bin", "a.txt", "a.csv"):
        project.write(f"src/{name}")
    assert project.snapshot() == ["a.bin", "a.txt", "train.py"]


def test_a_folder_that_its_parent_ignores_is_sent_when_it_is_named(project):
    project.write(".gitignore", "*")
    assert project.snapshot() == ["train.py"]


SEGMENTS = st.sampled_from(["a", "b", "c.x", "*", "**", "*.x", "?", "[ab]"])
PATTERNS = st.builds(
    lambda sign, start, segments, end: sign + start + "/".join(segments) + end,
    st.sampled_from(["", "", "!"]),
    st.sampled_from(["", "", "/"]),
    st.lists(SEGMENTS, min_size=1, max_size=3),
    st.sampled_from(["", "", "/", " "]),
)


@settings(max_examples=300)
@given(st.lists(PATTERNS, max_size=4), st.lists(PATTERNS, max_size=3))
def test_the_rules_are_gits(project, git, top, nested):
    if not (project.folder / "repo").exists():
        git("init", "repo")
        for folder in ("", "a/", "a/a/", "a/b/", "a/b/a/", "b/"):
            project.write(f"repo/{folder}c.x")
            project.write(f"repo/{folder}d")
    project.write("repo/.gitignore", "\n".join(top).encode())
    project.write("repo/a/.gitignore", "\n".join(nested).encode())
    expected = git("-C", "repo", "ls-files", "--others", "--exclude-standard").decode().split()
    assert sorted(tree.select_files(project.folder / "repo", "", Findings())) == sorted(expected)


def test_secrets_and_clutter_stay_out_with_no_ignore_file(project):
    for name in (
        ".env",
        "a/.env.local",
        "prod.env",
        "id_rsa",
        "me.pfx",
        ".git/HEAD",
        ".amlstack/x",
    ):
        project.write(f"src/{name}", "x")
    project.write("src/py311/pyvenv.cfg")
    project.write("src/conda/conda-meta/history")
    project.write("src/__pycache__/a.pyc")
    project.write("src/deploy", KEY)
    project.write("src/account.json", '{"key": "' + KEY.replace("\n", "\\n") + '"}')
    project.write("src/ca.pem", KEY.replace("PRIVATE KEY", "CERTIFICATE"))
    project.write("src/parse.py", 'HEADER = "-----BEGIN PRIVATE KEY-----"')
    (project.folder / "src/settings").symlink_to(".env")
    assert project.snapshot() == ["ca.pem", "parse.py", "train.py"]
    (note,) = project.findings()
    assert "note: Left out of the snapshot as secret: .env, a/.env.local" in note


def test_a_secret_goes_only_when_it_is_asked_for_by_name(project):
    project.write("src/.amlignore", "!*\n!a/\n!.env.example")
    for name in (".env", "a/.env", ".env.example"):
        project.write(f"src/{name}")
    assert project.snapshot() == [".amlignore", ".env.example", "train.py"]


def test_the_home_is_never_part_of_the_code(project, monkeypatch):
    project.home = project.folder / "src" / "state"
    monkeypatch.setenv("AMLSTACK_HOME", str(project.home))
    assert project.snapshot() == project.snapshot() == ["train.py"]


def test_links_are_followed_and_odd_entries_are_reported(project):
    project.write("common/util.py")
    src = project.folder / "src"
    (src / "common").symlink_to("../common")
    (src / "up").symlink_to("..")
    (src / "dangling").symlink_to("nowhere")
    (src / "itself").symlink_to("itself")
    os.mkfifo(src / "pipe")
    assert project.snapshot() == ["common/util.py", "train.py"]
    assert [finding.split()[2] for finding in project.findings()] == [
        "dangling",
        "itself",
        "pipe",
        "up",
    ]


def test_too_large_a_snapshot_is_refused_with_its_largest_entries(project):
    for name, megabytes in (("data/a.bin", 150), ("data/b.bin", 100), ("model.pt", 60)):
        os.truncate(project.write(f"src/{name}"), megabytes * 10**6)
    (finding,) = project.findings()
    assert "310 MB, over the limit of 300 MB. Largest: data/ (250.0 MB), model.pt (60.0" in finding


def test_too_many_files_are_refused(project, monkeypatch):
    monkeypatch.setattr(tree, "MAX_FILES", 20)
    for number in range(30):
        project.write(f"src/images/{number}.png")
    (finding,) = project.findings()
    assert "over 20 files and folders, most of them so far in images" in finding


def test_a_version_follows_content_and_nothing_else(project):
    def version():
        return project.plan().versions.code

    script, first = project.folder / "src/train.py", version()
    os.utime(script, (0, 0))
    script.chmod(0o600)
    shutil.copytree("src", "another place")
    assert version() == project.plan("code=another place").versions.code == first
    seen = {first}
    for change in (
        lambda: script.write_text("print(2)"),
        lambda: script.chmod(0o700),
        lambda: script.rename(script.with_name("fit.py")),
        lambda: project.write("src/empty"),
    ):
        change()
        assert version() not in seen
        seen.add(version())


def test_environment_and_data_versions_follow_content(project):
    project.write("job.yml", "command: ls\nenvironment: {build: {path: i}}\ninputs: {d: {path: d}}")
    project.write("i/Dockerfile", "FROM a")
    project.write("d/a.csv", "1")
    first = project.plan().versions
    shutil.copytree("i", "j")
    assert project.plan("environment.build.path=j").versions == first
    project.write("i/Dockerfile", "FROM b")
    project.write("d/a.csv", "2")
    second = project.plan().versions
    assert second.environment != first.environment
    assert second.data["d"] != first.data["d"]
    Path("d/dangling").symlink_to("nowhere")
    assert project.plan().versions == second
    os.truncate("d/a.csv", 3 * 10**9)
    assert project.plan().versions.data == {"d": None}


def test_a_version_holds_no_token(project):
    plan = project.plan("inputs.d.path=https://me:secret@host.invalid/a.csv?sig=secret")
    assert plan.versions.data == {"d": "https://host.invalid/a.csv"}


def test_an_edited_snapshot_is_staged_again(project):
    staged = Path(project.plan().job.code, "train.py")
    staged.write_text("edited")
    project.plan()
    assert staged.read_text() == "print(1)"


def test_the_runtime_joins_only_a_job_that_uses_it(project):
    assert project.snapshot() == ["train.py"]
    project.write("src/train.py", "from amlstack_runtime import Topology")
    assert "amlstack_runtime/topology.py" in project.snapshot()


@pytest.mark.parametrize("name", ["quickstart", "imagenette"])
def test_a_built_in_snapshot_is_training_and_the_runtime_alone(project, name):
    packages = [REPOSITORY / "amlstack_runtime", REPOSITORY / "training"]
    files = [file for package in packages for file in package.rglob("*.py")]
    assert project.snapshot(job=name) == sorted(str(f.relative_to(REPOSITORY)) for f in files)


def test_git_state_goes_in_tags_and_the_remote_does_not(project, git):
    git("init", "-b", "work")
    git("remote", "add", "origin", "https://token@host.invalid/repo")
    assert project.plan().job.tags == {}
    git("add", "src")
    git("commit", "-m", "first")
    commit = git("rev-parse", "HEAD").decode().strip()
    assert project.plan().job.tags == {
        "git.commit": commit,
        "git.branch": "work",
        "git.dirty": "false",
    }
    project.write("src/new.py")
    assert project.plan().job.tags["git.dirty"] == "true"
