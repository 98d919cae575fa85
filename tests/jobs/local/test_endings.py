"""However a job ends, nothing of it is left running and its record says why."""

import json
import os
import signal

import psutil
import pytest

from tests.project import PYTORCH, eventually, read

# This rank ignores TERM, and leaves a daemon with no parent, session or environment.
STUBBORN = """
import os, pathlib, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    env = None if "KEEP" in os.environ else {}
    subprocess.Popen(["sleep", "600"], start_new_session=True, env=env)
    os._exit(0)
os.wait()
pathlib.Path("outputs", "partial" + os.environ["RANK"]).write_text("kept")
ready = pathlib.Path(os.environ["PYTEST_PROJECT"], "ready")
(ready / os.environ["RANK"]).touch()
while not (os.environ["RANK"] == "1" and (ready / "fail").exists()):
    time.sleep(0.05)
sys.exit("the real cause")
"""


@pytest.fixture
def start(local):
    """Return a function that submits a job of two such ranks, and waits until both are running."""

    def start(*args, env=None):
        local.write("src/rank.py", STUBBORN)
        local.job("command: python rank.py; exit $?\ncode: src", PYTORCH)
        ready = local.folder / "ready"
        ready.mkdir()
        launcher = local.start("submit", "job.yml", "--nodes", 2, "--json", *args, env=env)
        eventually(lambda: len(list(ready.iterdir())) == 2)
        eventually(lambda: [each.info["name"] for each in local.processes()].count("sleep") == 2)
        return launcher

    return start


def running(project, module):
    return [process for process in project.processes() if module in (process.info["cmdline"] or ())]


def assert_ended(project, status, reason):
    """Check that nothing of the job is left, and that its record and its outputs are whole."""
    assert project.left_running() == []
    (run,) = project.json("list")["jobs"]
    assert run["status"] == status
    assert reason in run["reason"]
    assert read(run, "outputs/partial0") == read(run, "outputs/partial1") == "kept"
    return run


def test_when_a_rank_fails_all_end_and_it_is_named(local, start):
    launcher = start()
    local.write("ready/fail")
    stdout, stderr = launcher.communicate()
    assert launcher.returncode == 1
    assert "std_log_process_1.txt:\n  | the real cause" in stderr
    run = assert_ended(local, "Failed", "Rank 1 on node 1 failed first, with exit code 1")
    assert json.loads(stdout) == run


@pytest.mark.slow
def test_ctrl_c_cancels_the_job(local, start):
    launcher = start()
    os.killpg(launcher.pid, signal.SIGINT)
    stdout, stderr = launcher.communicate()
    assert (launcher.returncode, json.loads(stdout)["status"]) == (130, "Canceled")
    assert "Traceback" not in stderr
    assert_ended(local, "Canceled", "on request")


@pytest.mark.slow
def test_a_detached_job_outlives_its_launcher_until_it_is_canceled(local, start):
    name = json.loads(start("--detach").communicate()[0])["name"]
    assert local.json("show", name)["status"] == "Running"
    assert "collected at its end" in local.cli("download", name, status=2).stderr
    assert local.json("cancel", name)["status"] == "Canceled"
    assert_ended(local, "Canceled", "on request")
    assert "already ended" in local.cli("cancel", name).stderr
    local.cli("logs", name, "--follow", status=1)


@pytest.mark.slow
def test_a_timeout_cancels_as_on_azure(local):
    # The command never ends, so the outcome is the same whenever the timer fires.
    local.job("command: sleep 600 & sleep 600\nlimits: {timeout: 1}")
    run = local.submit(status=1)
    assert (run["status"], run["reason"]) == ("Canceled", "It ran past its limits.timeout of 1 s.")
    assert local.left_running() == []


@pytest.mark.slow
def test_a_job_is_canceled_when_its_launcher_is_killed(local, start):
    os.killpg(start().pid, signal.SIGKILL)
    eventually(lambda: not local.processes())
    assert_ended(local, "Canceled", "The command that started it was killed")


@pytest.mark.slow
def test_a_job_fails_when_its_launcher_and_its_supervisor_are_killed(local, start):
    launcher = start()
    (supervisor,) = running(local, "jobs.local._supervise")
    supervisor.suspend()
    launcher.kill()
    supervisor.kill()
    eventually(lambda: not local.processes())  # The rank runners end the ranks by themselves.
    assert_ended(local, "Failed", "supervisor was killed")


@pytest.mark.slow
def test_the_next_command_clears_up_after_all_our_processes_were_killed(local, start):
    start("--detach", env={"KEEP": "1"}).communicate()
    ours = running(local, "jobs.local._supervise") + running(local, "jobs.local._ranks.runner")
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in ours:
            act(process)
    eventually(lambda: local.json("list")["jobs"][0]["status"] == "Failed")
    assert_ended(local, "Failed", "supervisor was killed")


@pytest.mark.slow
def test_a_job_that_completes_leaves_no_background_process(local):
    local.job("command: sleep 600 &")
    assert local.submit()["status"] == "Completed"
    assert local.left_running() == []


@pytest.mark.slow
def test_a_rank_that_only_lost_its_peer_is_not_blamed(local):
    local.write(
        "src/run.sh",
        r"""
        echo $$ > $1/$RANK
        until [ -s $1/0 ] && [ -s $1/1 ]; do sleep 0.05; done
        if [ $RANK = 0 ]; then echo 'Connection closed by peer'; exit 1; fi
        while kill -0 $(cat $1/0) 2>/dev/null; do sleep 0.05; done  # Rank 0 must end first.
        printf 'out of memory \377\n'; kill -9 $$
        """,
    )
    local.job("command: exec sh run.sh ${{outputs.o}}\ncode: src\noutputs: {o: }", PYTORCH)
    failure = local.submit("--nodes", 2, status=1)["failure"]
    assert (failure["rank"], failure["exit_code"]) == (1, -9)
    assert "most often for using too much memory" in failure["likely_cause"]
    assert failure["log_tail"] == "out of memory \ufffd"


def test_a_job_that_cannot_start_fails_with_the_reason(project):
    project.write(".amlstack/mlflow/mlflow.db", "not a database, but long enough to be read as one")
    project.job("command: ls")
    run = project.submit(status=1)
    assert run["status"] == "Failed"
    assert "mlflow.db" in run["reason"]
