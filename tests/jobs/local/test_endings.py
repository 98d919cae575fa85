"""However a job ends, nothing of it is left running and its record says why."""

import json
import os
import signal

import psutil
import pytest

from tests.project import PYTORCH, eventually, read

# A rank that resists: it ignores TERM, and leaves a daemon with no parent, session or environment.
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
    def start(*args, env=None):
        local.write("src/rank.py", STUBBORN)
        local.job("command: python rank.py; exit $?\ncode: src", PYTORCH)
        ready = local.folder / "ready"
        ready.mkdir()
        launcher = local.start("submit", "job.yml", "--nodes", 2, "--json", *args, env=env)
        eventually(lambda: len(list(ready.iterdir())) == 2)
        eventually(lambda: [process.name() for process in local.processes()].count("sleep") == 2)
        return launcher

    return start


def helpers(project, module):
    return [process for process in project.processes() if module in process.cmdline()]


def assert_ended(project, status, reason):
    eventually(lambda: not project.processes())
    (run,) = project.json("list")["jobs"]
    assert run["status"] == status
    assert reason in run["reason"]
    assert read(run, "outputs/partial0") == read(run, "outputs/partial1") == "kept"
    return run


def test_report_23_when_a_rank_fails_all_end_and_it_is_named(local, start):
    launcher = start()
    local.write("ready/fail")
    stdout, stderr = launcher.communicate()
    assert local.left_running() == []
    assert launcher.returncode == 1
    assert "std_log_process_1.txt:\n  | the real cause" in stderr
    run = assert_ended(local, "Failed", "Rank 1 on node 1 failed first, with exit code 1")
    assert json.loads(stdout) == run


def test_ctrl_c(local, start):
    launcher = start()
    os.killpg(launcher.pid, signal.SIGINT)
    stdout, stderr = launcher.communicate()
    assert (launcher.returncode, json.loads(stdout)["status"]) == (130, "Canceled")
    assert "Traceback" not in stderr
    assert_ended(local, "Canceled", "on request")


def test_a_detached_job_outlives_its_launcher_until_it_is_canceled(local, start):
    name = json.loads(start("--detach").communicate()[0])["name"]
    assert local.json("show", name)["status"] == "Running"
    assert "collected at its end" in local.cli("download", name, status=2).stderr
    assert local.json("cancel", name)["status"] == "Canceled"
    assert_ended(local, "Canceled", "on request")
    assert "already ended" in local.cli("cancel", name).stderr
    local.cli("logs", name, "--follow", status=1)


def test_a_timeout_cancels_as_on_azure(local):
    local.job("command: sleep 600 & sleep 600\nlimits: {timeout: 1}")
    run = local.submit(status=1)
    assert (run["status"], run["reason"]) == ("Canceled", "It ran past its limits.timeout of 1 s.")
    eventually(lambda: not local.processes())


def test_the_launcher_is_killed(local, start):
    os.killpg(start().pid, signal.SIGKILL)
    assert_ended(local, "Canceled", "The command that started it was killed")


def test_the_launcher_and_the_supervisor_are_killed(local, start):
    launcher = start()
    (supervisor,) = helpers(local, "jobs.local.supervisor")
    supervisor.suspend()
    launcher.kill()
    supervisor.kill()
    assert_ended(local, "Failed", "supervisor was killed")


def test_the_next_command_clears_up_after_all_our_processes_were_killed(local, start):
    start("--detach", env={"KEEP": "1"}).communicate()
    ours = helpers(local, "jobs.local.supervisor") + helpers(local, "jobs.local._ranks.runner")
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in ours:
            act(process)
    eventually(lambda: local.json("list")["jobs"][0]["status"] == "Failed")
    assert_ended(local, "Failed", "supervisor was killed")


def test_a_job_that_completes_leaves_no_background_process(local):
    local.job("command: sleep 600 &")
    assert local.submit()["status"] == "Completed"
    eventually(lambda: not local.processes())


def test_a_rank_that_only_lost_its_peer_is_not_blamed(local):
    local.write(
        "src/run.sh",
        r"""
        if [ $RANK = 0 ]; then echo 'Connection closed by peer'; touch $1/gone; exit 1; fi
        until [ -e $1/gone ]; do sleep 0.05; done
        sleep 0.2; printf 'out of memory \377\n'; kill -9 $$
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
