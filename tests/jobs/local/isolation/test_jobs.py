"""Isolated jobs of each kind, from their start to their end."""

import contextlib
import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from jobs.local._ranks.processes import processes_with_token, supervisors_of
from jobs.local.store import JobFolder
from tests.evictions import EVICT_THE_QUICKSTART
from tests.project import PYTORCH, REPOSITORY, eventually, read

# It leaves a daemon that has no sign of its job, says in which namespaces it is, and waits.
LINGER = """
(cd /; setsid env -i sh -c "trap 'echo warned > $1/warned$RANK; exit' TERM; sleep 600 & wait" &)
readlink /proc/self/ns/net /proc/self/ns/pid > $1/new$RANK; mv $1/new$RANK $1/ns$RANK
sleep 600
"""


def processes_in(namespaces):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError):
            if {
                str(Path(f"/proc/{process.pid}/ns/{kind}").readlink()) for kind in ("net", "pid")
            } & namespaces:
                found.append(process)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["canceled", "killed"])
def test_nothing_outlives_a_job(local, enclosed, ending):
    local.write("src/linger.sh", LINGER)
    local.job("command: bash linger.sh ${{outputs.o}}\ncode: src\noutputs: {o: }", PYTORCH)
    run = enclosed.submit("--nodes", 2, "--detach")
    output, record = Path(run["dir"], "named-outputs/o"), JobFolder(Path(run["dir"])).read
    eventually(lambda: len(list(output.glob("ns*"))) == 2)
    namespaces = {line for file in output.glob("ns*") for line in file.read_text().split()}
    assert len(namespaces) == 4
    eventually(lambda: [each.name() for each in processes_in(namespaces)].count("sleep") == 4)
    if ending == "canceled":
        assert enclosed.run("cancel", run["name"])["status"] == "Canceled"
        assert len(list(output.glob("warned*"))) == 2
    else:  # Neither the supervisor nor a rank runner gets the chance to clean up.
        (supervisor,) = supervisors_of(Path(run["dir"]))
        runners = [
            each for each in supervisor.children() if "jobs.local._ranks.runner" in each.cmdline()
        ]
        assert len(runners) == 2
        supervisor.suspend()
        for process in (*runners, supervisor):
            process.kill()
    eventually(lambda: not processes_in(namespaces) and not processes_with_token(record().token))
    enclosed.run("show", run["name"])
    assert not Path(record().links).exists()


@pytest.mark.slow
def test_an_eviction_takes_a_nodes_own_files_and_a_signal_is_reported(local, enclosed):
    local.job("""
        command: >-
          ls /tmp/mark ~/mark /dev/shm/mark ${{inputs.d}}/mark 2>/dev/null;
          cd ${{outputs.o}}; [ -e ready ] && kill -BUS $$;
          touch /tmp/mark ~/mark /dev/shm/mark ${{inputs.d}}/mark && touch ready && sleep 600
        inputs: {d: {path: data, mode: download}}
        outputs: {o: }
    """)
    local.write("data/a")
    run = enclosed.submit("--preempt-on", "o/ready", status=1)
    assert (run["attempts"], run["failure"]["exit_code"]) == (2, -7)
    assert read(run, "user_logs/std_log.txt") == ""


@pytest.mark.slow
def test_an_isolated_pipeline_reuses_only_isolated_steps(local, enclosed):
    environment = {"environment": {"image": "python"}}
    jobs = {
        "first": {"command": "hostname > ${{outputs.o}}/name", "outputs": {"o": None}},
        "second": {
            "command": "cat ${{inputs.i}}/name; [ -w ${{inputs.i}} ] || echo read-only",
            "inputs": {"i": "${{parent.jobs.first.outputs.o}}"},
        },
    }
    local.write("job.yml", json.dumps({"jobs": {k: v | environment for k, v in jobs.items()}}))
    plain = enclosed.run("submit", "job.yml")
    isolated = enclosed.run("rerun", plain["name"], "--isolate")
    first, second = isolated["children"].values()
    assert first["reuse"] == "ran: --isolate changed"
    assert read(second, "user_logs/std_log.txt") == "node-0\nread-only\n"
    for flags, source in (([], isolated), (["--no-isolate"], plain)):
        again = enclosed.run("rerun", isolated["name"], *flags)["children"]["second"]
        assert again["reuse"] == f"reused from {source['children']['second']['name']}"


@pytest.mark.slow
def test_a_sweeps_trials_are_isolated_and_log_their_metric(local, enclosed):
    log = "import mlflow, socket, sys\nmlflow.log_metric('x', float(sys.argv[1]))\n"
    local.write("src/log.py", log + "print(socket.gethostname())")
    local.write(
        "job.yml",
        """
        type: sweep
        trial: {command: "python log.py ${{search_space.x}}", code: src, environment: {image: a}}
        search_space: {x: {type: choice, values: [1, 2]}}
        sampling_algorithm: grid
        objective: {goal: maximize, primary_metric: x}
        limits: {max_total_trials: 2}
        """,
    )
    run = enclosed.submit()
    assert run["metrics"] == {"x": 2}
    for trial in run["children"].values():
        assert read(trial, "user_logs/std_log.txt").endswith("node-0\n")


def as_ordinary_user(home):
    """Return the start of a command that root runs as a user who isn't in /etc/passwd.

    Python and the test's files may be below folders that only root may enter. In the command's own
    mount namespace, each of those gives way to an open one that holds only what is needed.
    """
    user = "54321"
    subprocess.run(["chown", "-R", f"{user}:{user}", home], check=True)
    needed = {Path(each).resolve() for each in (sys.base_prefix, sys.prefix, REPOSITORY, home)}
    above = {each for path in needed for each in path.parents} - needed
    closed = {each for each in above if not each.stat().st_mode & stat.S_IXOTH}
    words = ["bwrap", "--dev-bind", "/", "/", "--unshare-net"]
    for path in sorted(above | needed):
        if path in needed:
            words += ["--bind", path, path]
        elif closed & {path, *path.parents}:
            words += ["--tmpfs", path]
    return [*words, "--", "setpriv", "--reuid", user, "--regid", user, "--clear-groups", "--"]


@pytest.mark.slow
def test_the_quickstart_trains_on_two_isolated_nodes_as_an_ordinary_user(local, enclosed, tmp_path):
    if os.getuid() == 0:
        enclosed.enclosure = as_ordinary_user(tmp_path)
    env = {"HOME": str(tmp_path), "XDG_CACHE_HOME": ""}
    run = enclosed.run("submit", "--isolate", "--link", "1gbit", *EVICT_THE_QUICKSTART, env=env)
    assert (run["status"], run["nodes"], run["attempts"], run["warnings"]) == (
        "Completed",
        2,
        2,
        [],
    )
    assert "resumed from checkpoint-" in read(run, "user_logs/std_log_process_0.txt")
    assert run["metrics"]["val_accuracy"] >= 0.83
    assert Path(run["dir"], "outputs/model.safetensors").stat().st_uid != 0
