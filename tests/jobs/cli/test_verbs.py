import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from jobs.cli.arguments import parse_arguments
from tests.project import PYTORCH, read


def test_a_job_can_be_listed_shown_read_and_downloaded(local):
    local.job(
        r"""
        display_name: "[bold]mine\e]0;title\a"
        command: printf 'rank %s \033[31mred\033]0;title\007\n' $RANK; echo 1 > outputs/model
        """,
        PYTORCH,
    )
    submitted = local.cli("submit", "job.yml", "--nodes", 2)
    name = submitted.stdout.partition(":")[0]
    listed, shown = local.cli("list").stdout, local.cli("show", name).stdout
    assert shown == submitted.stdout
    assert f".amlstack/jobs/{name}/user_logs" in shown
    assert listed.splitlines()[1].split()[:3] == [name, "Completed", "2"]
    assert "[bold]mine" in listed
    assert "\x1b" not in listed + submitted.stderr
    assert local.cli("logs", name, "--rank", 1).stdout == "rank 1 red\\x1b]0;title\\x07\n"
    assert "Use 0 to 1" in local.cli("logs", name, "--rank", 2, status=2).stderr

    local.cli("download", name)
    assert (local.folder / name / "outputs/model").read_text() == "1\n"
    assert (local.folder / name / "user_logs/std_log_process_1.txt").exists()
    assert "isn't an empty folder" in local.cli("download", name, status=2).stderr


@pytest.mark.slow
def test_rerun_repeats_the_snapshot_whatever_the_folder_now_holds(local):
    local.write("src/say.sh", "echo first")
    local.write("data/a", "1")
    local.job("name: mine\ncommand: sh say.sh\ncode: src\ninputs: {d: {path: data}}")
    first = local.submit()
    assert "names are unique" in local.cli("submit", "job.yml", status=2).stderr
    shutil.rmtree("src")
    local.write("data/a", "2")

    result = local.cli("rerun", "mine", "--json")
    again = json.loads(result.stdout)
    assert read(again, "user_logs/std_log.txt") == "first\n"
    assert again["versions"]["code"] == first["versions"]["code"]
    assert "has changed since that run" in result.stderr
    assert [run["name"] for run in local.json("list")["jobs"]] == [again["name"], "mine"]
    shutil.rmtree(local.home / "snapshots")
    assert "is gone or was edited" in local.cli("rerun", "mine", status=2).stderr


def test_the_printed_plan_is_a_job_file_that_gives_itself(project):
    project.write("src/tools/run.py", "import amlstack_runtime")
    project.job("command: run ${{inputs.x}} $[[${{inputs.y}}]]\ncode: src\ninputs: {x: a;b}")
    printed = project.cli("submit", "-f", "job.yml", "--dry-run").stdout
    project.write("elsewhere/plan.yml", printed)
    assert project.cli("submit", "elsewhere/plan.yml", "--dry-run").stdout == printed
    assert not (project.home / "jobs").exists()


def test_a_record_of_format_1_opens(project):
    project.write(
        ".amlstack/jobs/old/job.json", Path(__file__).with_name("job-v1.json").read_text()
    )
    run = project.json("show", "old")
    assert (run["status"], run["metrics"]["val_accuracy"]) == ("Completed", 0.88)
    assert project.cli("logs", "old", "--rank", 1).stdout == ""


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ('{"format_version": 2}', "Upgrade amlstack"),
        ("{", "can't be read"),
        ("[]", "can't be read"),
    ],
)
def test_a_record_that_cannot_be_read_is_named_and_spares_the_rest(project, record, message):
    project.write(".amlstack/jobs/odd/job.json", record)
    assert message in project.cli("show", "odd", status=2).stderr
    assert message in project.cli("list").stderr


@pytest.mark.parametrize("name", ["nothing", "../jobs", "x" * 300], ids=lambda name: name[:9])
def test_an_unknown_job_is_refused(project, name):
    said = project.cli("show", name, status=2).stderr
    assert "no such job" in said
    assert "For a job on Azure, add --stack." in said


def test_a_closed_output_is_no_success(project):
    process = project.start("submit", "--dry-run")
    process.stdout.close()
    assert process.wait() == 141
    assert "Traceback" not in process.stderr.read()


def test_check_reports_each_file(project):
    project.job("command: ls")
    project.write("bad.yml", "command: ls")
    result = project.json("check", "job.yml", "bad.yml", "quickstart", status=2)
    assert [job["ok"] for job in result["jobs"]] == [True, False, True]
    assert not project.home.exists()


def test_a_refusal_is_json_too(project):
    (finding,) = project.json("submit", "--nodes", 0, status=2)["findings"]
    assert (finding["level"], finding["where"]) == ("error", "--nodes")


def test_a_home_that_cannot_be_written_is_a_message(project):
    home = project.write("a file")
    result = project.cli("submit", "--dry-run", status=2, env={"AMLSTACK_HOME": str(home)})
    assert "Set AMLSTACK_HOME" in result.stderr


def test_set_takes_several_pairs_before_or_after_the_job():
    for argv in (["j.yml", "--set", "a=1", "b=2"], ["--set", "a=1", "--set", "b=2", "j.yml"]):
        args = parse_arguments(["submit", *argv])
        assert (args.job, args.overrides) == ("j.yml", ["a=1", "b=2"])


@pytest.mark.slow
def test_the_three_spellings_are_one_program(project):
    script = Path(sys.executable).with_name("amlstack")
    commands = [[script, "submit"], [sys.executable, "-m", "jobs.submit"]]
    printed = {subprocess.check_output([*command, "--dry-run"], text=True) for command in commands}
    assert printed == {project.cli("submit", "--dry-run").stdout}


def test_local_jobs_work_with_the_sdk_and_torch_unimportable(local, tmp_path):
    def without(*names):
        for name in names:
            local.write(tmp_path / "broken" / name / "__init__.py", "raise ImportError('broken')")
        return {"PYTHONPATH": f"{tmp_path / 'broken'}{os.pathsep}{os.environ['PYTHONPATH']}"}

    local.job("command: echo hello")
    assert local.submit(env=without("azure", "pulumi", "torch"))["status"] == "Completed"
    assert local.json("check", "job.yml", env=without("mlflow", "pyarrow"))["ok"]
