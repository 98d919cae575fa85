"""A rehearsed eviction kills a job once, and only its mounted outputs are left for the restart."""

import json
import os
from pathlib import Path

import pytest

from jobs.local._eviction import EvictionTrigger
from jobs.local.store import JobFolder, Record
from tests.project import PYTORCH, read

# A rank that finds what an earlier start left in the mount succeeds. Otherwise it writes its files,
# and once both ranks have, it marks the job as ready and runs $THEN.
SCRIPT = """
echo "starting with: $(ls outputs logs $1 $2 | grep -x "left$RANK" | wc -l)"
[ -e $1/left$RANK ] && touch $2/done && exit 0
trap 'echo warned' TERM
echo $RANK > logs/rank
touch outputs/left$RANK logs/left$RANK $2/left$RANK $1/left$RANK
until [ -e $1/left0 ] && [ -e $1/left1 ]; do sleep 0.05; done
touch $1/ready
eval "$THEN"
"""
# It can't end until it has been evicted.
UNTIL_EVICTED = "cd ${{outputs.state}}; [ -e ready ] || { touch ready; sleep 600; }"


def write_job(project, then):
    project.write("src/run.sh", SCRIPT)
    project.job(
        f"""
        command: bash run.sh ${{{{outputs.mounted}}}} ${{{{outputs.uploaded}}}}
        code: src
        outputs: {{mounted: , uploaded: {{mode: upload}}}}
        environment_variables: {{THEN: {then}}}
        resources: {{instance_count: 2}}
        """,
        PYTORCH,
    )


def test_any_job_is_killed_once_and_restarted_in_fresh_folders(local):
    write_job(local, "sleep 600")
    result = local.cli("submit", "job.yml", "--preempt-on", "mounted/ready", "--json")
    run = json.loads(result.stdout)
    assert (run["status"], run["attempts"]) == ("Completed", 2)
    (warning,) = run["warnings"]
    assert warning.startswith("The eviction lost ${{outputs.uploaded}}/left0, ")
    assert read(run, "attempts/1/user_logs/std_log_process_0.txt") == "starting with: 0\n"
    assert read(run, "user_logs/std_log_process_1.txt") == "starting with: 1\n"
    kept = [read(run, f"attempts/1/logs/{name}") for name in ("left1", "rank", "node_1/rank")]
    assert kept == ["", "0\n", "1\n"]
    assert not Path(run["dir"], "attempts/1/outputs").exists()
    assert "This is attempt 2.\nstarting with: 1\n" in result.stderr
    assert local.left_running() == []


def test_a_result_that_is_not_written_again_after_an_eviction_is_named(local):
    script = """
        mkdir outputs/models
        touch outputs/models/last.pt
        [ -e $1/ready ] && exit 0
        touch outputs/models/best.pt outputs/last.pt.tmp outputs/.tmp8aZ logs/events $1/ready
        sleep 600
        """
    local.write("src/run.sh", script)
    local.job("command: bash run.sh ${{outputs.state}}\ncode: src\noutputs: {state: }")
    run = local.submit("--preempt-on", "state/ready", "--strict", status=1)
    assert run["status"] == "Completed"
    (warning,) = run["warnings"]
    assert warning.startswith("The eviction lost outputs/models/best.pt, which the job didn't")


@pytest.mark.slow
def test_preempt_after_evicts_a_job_that_is_still_running_and_warns_of_one_that_is_not(local):
    # The first attempt never ends and the second ends at once, whenever the timer fires.
    local.job('command: ls "$PYTEST_PROJECT"/.amlstack/jobs/*/attempts || sleep 600')
    local.write(".amlaccept", "PYTEST_PROJECT")
    run = local.submit("--preempt-after", 0.1)
    assert (run["status"], run["attempts"], run["warnings"]) == ("Completed", 2, [])
    again = local.json("rerun", run["name"], "--preempt-after", 86400)
    assert (again["attempts"], again["warnings"]) == (
        1,
        ["It ended before --preempt-after, so no eviction was rehearsed."],
    )


@pytest.mark.slow
def test_only_resume_starts_from_a_failed_jobs_outputs(local):
    write_job(local, "mkfifo $1/pipe; exit 1")
    failed = local.submit(status=1)
    os.mkfifo(Path(failed["dir"], "named-outputs/mounted/kept"))  # An earlier release left these.
    # The files that it inherits match the pattern, but they aren't new.
    resumed = local.json("rerun", failed["name"], "--resume", "--preempt-on", "mounted/*")
    assert (resumed["status"], resumed["attempts"]) == ("Completed", 1)
    assert "matches 'mounted/*', so no eviction was rehearsed" in resumed["warnings"][0]
    local.cli("rerun", resumed["name"], status=1)
    assert local.json("rerun", failed["name"], "--resume", "--nodes", 1)["nodes"] == 1
    assert (
        "Only a failed or canceled"
        in local.cli("rerun", resumed["name"], "--resume", status=2).stderr
    )
    refused = local.cli("rerun", failed["name"], "--preempt-on", "other/*", status=2)
    assert "'other' matches no mounted output" in refused.stderr


@pytest.mark.parametrize("pattern", ["state/*/done", "*/2/done", "state/**", "**/done"])
def test_only_a_new_file_that_matches_sets_off_the_eviction(project, pattern):
    project.write("named-outputs/state/1/done")
    project.write("named-outputs/other/1/log")
    (project.folder / "named-outputs/state/2").mkdir()
    trigger = EvictionTrigger(JobFolder(project.folder), Record.model_construct(preempt_on=pattern))
    project.write("named-outputs/other/2/log")
    assert not trigger.is_due()
    project.write("named-outputs/state/2/done")
    assert trigger.is_due()


@pytest.mark.slow
def test_in_a_pipeline_only_the_steps_that_can_match_are_evicted_or_run_again(local):
    environment = {"environment": {"image": "python"}}
    jobs = {
        "prepare": {
            "command": "touch ${{outputs.rows}}/a",
            "outputs": {"rows": None},
            **environment,
        },
        "train": {"command": UNTIL_EVICTED, "outputs": {"state": None}, **environment},
    }
    local.write("job.yml", f"jobs: {json.dumps(jobs)}")
    prepare, train = local.submit("--preempt-on", "st*/ready")["children"].values()
    assert (prepare["attempts"], prepare["warnings"]) == (1, [])
    assert (train["attempts"], train["warnings"]) == (2, [])
    prepare, train = local.submit("--preempt-on", "st*/ready")["children"].values()
    assert (prepare["reused"], train["reuse"]) == (True, "ran: an eviction is being rehearsed")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("", "The pattern is empty."),
        ("/mounted/ready", "must stay inside the job's outputs"),
        ("mounted/../../job.json", "must stay inside the job's outputs"),
        ("mounted/**.json", "** must stand alone"),
        (".", "names no file inside an output"),
        ("mounted/", "names no file inside an output"),
        ("mounte/ready", "'mounte' matches no mounted output"),
        ("uploaded/ready", "'uploaded' matches no mounted output"),
    ],
)
def test_a_pattern_that_could_never_match_is_refused_before_anything_runs(
    project, pattern, message
):
    write_job(project, "exit 1")
    said = project.cli("submit", "job.yml", "--preempt-on", pattern, status=2).stderr
    assert message in said
    assert "The mounted outputs are: mounted." in said
    assert not project.home.exists()


def test_a_pattern_is_refused_for_a_job_with_no_mounted_output(project):
    project.job("command: ls")
    said = project.cli("submit", "job.yml", "--preempt-on", "*/ready", status=2).stderr
    assert "--preempt-on: error: The job has no mounted output to watch." in said
