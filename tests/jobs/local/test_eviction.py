"""Field report 21: after an eviction, only mounted outputs are left."""

import json

from tests.project import PYTORCH, eventually, read

# It waits to be evicted, or fails, unless it finds what an earlier start left in the mount.
SCRIPT = """
echo "starting with: $(ls outputs $1 $2 | grep -x "left$RANK" | wc -l)"
[ -e $1/left$RANK ] && exit 0
trap 'echo warned' TERM
touch outputs/left$RANK $1/left$RANK $2/left$RANK
until [ -e $1/left0 ] && [ -e $1/left1 ]; do sleep 0.05; done
eval "$THEN"
"""


def write_job(local, then):
    local.write("src/run.sh", SCRIPT)
    local.job(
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
    result = local.cli("submit", "job.yml", "--preempt-after", 4, "--json")
    run = json.loads(result.stdout)
    assert (run["status"], run["attempts"], run["warnings"]) == ("Completed", 2, [])
    assert read(run, "attempts/1/user_logs/std_log_process_0.txt") == "starting with: 0\n"
    assert read(run, "user_logs/std_log_process_1.txt") == "starting with: 1\n"
    assert "This is attempt 2.\nstarting with: 1\n" in result.stderr
    eventually(lambda: not local.processes())


def test_only_resume_starts_from_a_failed_jobs_outputs(local):
    write_job(local, "exit 1")
    failed = local.submit(status=1)
    resumed = local.json("rerun", failed["name"], "--resume", "--preempt-after", 500)
    assert (resumed["status"], resumed["attempts"]) == ("Completed", 1)
    assert "no eviction was rehearsed" in resumed["warnings"][0]
    local.cli("rerun", resumed["name"], status=1)
    assert local.json("rerun", failed["name"], "--resume", "--nodes", 1)["nodes"] == 1
    assert (
        "Only a failed or canceled"
        in local.cli("rerun", resumed["name"], "--resume", status=2).stderr
    )
