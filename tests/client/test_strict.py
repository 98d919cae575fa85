"""`--strict`, and the warnings that `.amlaccept` takes out of its way."""

import json
import unicodedata
from pathlib import Path

import pytest

import amlstack
from amlstack._accepting import Accepted
from jobs.cli.main import main

# It runs, with a warning about its launcher.
WARNED = """
    command: "if false; then torchrun --nnodes 3 a.py; fi"
    outputs: {o: }
"""


def test_check_fails_on_a_warning_until_it_is_accepted(project, capfd):
    project.job(WARNED)
    assert main(["check", "job.yml"]) == 0
    [warning] = capfd.readouterr().err.splitlines()
    assert main(["check", "job.yml", "--strict", "--json"]) == 2
    result = json.loads(capfd.readouterr().out)
    levels = [(each["level"], each["where"]) for each in result["jobs"][0]["findings"]]
    assert (result["ok"], levels) == (False, [("warning", "job.yml:1"), ("error", "--strict")])

    for line in ("torchrun", warning):
        project.write(".amlaccept", line)
        assert main(["check", "job.yml", "--strict"]) == 0
        assert capfd.readouterr().err == ""


def test_an_error_cannot_be_accepted_and_a_note_does_not_fail(project):
    project.write("src/.env")
    project.write("src/a.py")
    project.job("command: ls\ncode: src")
    checked = amlstack.Client().check("job.yml", strict=True)
    assert (checked.ok, [each.level for each in checked.findings]) == (True, ["note"])
    project.write(".amlaccept", "nowhere")
    assert not amlstack.Client().check("job.yml", set={"code": "nowhere"}).ok


def test_the_nearest_file_counts_and_is_no_part_of_the_code(project, monkeypatch):
    project.job(WARNED, "code: .\n")
    before = project.plan().versions.code
    project.write(".amlaccept", "torchrun")
    assert project.plan(strict=True).versions.code == before
    (project.folder / "below").mkdir()
    monkeypatch.chdir("below")
    assert project.findings(job="../job.yml") == []
    project.write("below/.amlaccept", "something else")
    assert len(project.findings(job="../job.yml")) == 1
    project.write("below/.amlaccept", "a\n" * 40_000)
    with pytest.raises(amlstack.RefusedError, match="larger than 64 KiB"):
        project.plan(job="../job.yml")


WARNING = f"src/a.py:3: It reads  {Path.home()}/café/rows.csv, data/raw and $API_KEY with pandas."


@pytest.mark.parametrize(
    ("content", "is_accepted"),
    [
        ("pandas", True),
        ("API_KEY  # set on the cluster", True),
        ("a.py:3", True),
        ("'./data/raw/'", True),
        ("data\\raw", True),
        ("~/café", True),
        (unicodedata.normalize("NFD", "café"), True),
        (f"job-20260101-1a2b: warning: {WARNING}", True),
        ("# notes\r\n\r\n  pandas \r\n".encode("utf-16"), True),
        ("pandas\n".encode("utf-8-sig"), True),
        ("panda\nKEY\nrows\na.py:30\ndata/ra", False),
        ("# pandas\n/\n.\n:\n''\n.*", False),
        (b"\xff\x00\x80", False),
    ],
)
def test_a_line_accepts_the_warnings_that_have_it_as_whole_words(project, content, is_accepted):
    project.write(".amlaccept", content)
    assert Accepted.of_project().covers(WARNING) == is_accepted


def test_a_local_job_and_its_rerun_are_refused_before_they_start(local):
    local.job(WARNED)
    client = amlstack.Client()
    assert main(["submit", "job.yml", "--strict"]) == 2
    assert main(["submit", "job.yml", "--strict", "--dry-run"]) == 2
    assert client.list() == []

    local.write(".amlaccept", "torchrun")
    assert main(["submit", "job.yml", "--strict", "--set", "outputs=null"]) == 0
    [run] = client.list()
    local.write(".amlaccept")
    with pytest.raises(amlstack.RefusedError, match="torchrun is set up for 3"):
        client.rerun(run, strict=True)
    assert len(client.list()) == 1


@pytest.mark.slow
def test_a_warning_from_the_run_fails_the_command_and_not_the_job(local):
    local.job("command: echo 1 > ../left-behind.pt")
    run = local.submit("--strict", status=1)
    assert run["status"] == "Completed"
    assert "left-behind.pt" in run["warnings"][0]
    assert local.json("rerun", run["name"], "--strict", status=1)["status"] == "Completed"

    local.write(".amlaccept", "left-behind.pt")
    assert local.json("show", run["name"])["warnings"] == []
    assert local.json("rerun", run["name"], "--strict")["warnings"] == []


def test_azure_gets_nothing_while_there_is_a_warning(azure):
    azure.project.job("command: torchrun --nnodes 3 a.py")
    assert (
        "--strict: error" in azure.cli("submit", "job.yml", "--force", "--strict", status=2).stderr
    )
    assert azure.requests("^(PUT|POST)") == []
    name = azure.submit("--force")["name"]
    azure.cli("rerun", name, "--force", "--strict", "--detach", status=2)
    assert len(azure.service.jobs) == 1

    azure.project.write(".amlaccept", "torchrun")
    azure.cli("submit", "job.yml", "--detach", status=2)  # A refusal still needs --force.
    azure.submit("--force", "--strict")
    azure.cli("rerun", name, "--force", "--strict", "--detach")
    assert len(azure.service.jobs) == 3
