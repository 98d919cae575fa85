"""One process, such as a notebook, can run many jobs, and nothing of one leaks into the next."""

import os
import shutil
import subprocess
import sys

import pytest

from jobs.backend import Status
from jobs.findings import RefusedError
from jobs.local.backend import LocalBackend
from jobs.local.store import JobFolder
from jobs.progress import Progress
from tests.gpus import pretend_gpus
from tests.project import PYTORCH, eventually

LOG_LOSS = "python -c \"import mlflow; mlflow.log_metric('loss', {})\""
USE_THE_TRACKER = """
import logging, os, pathlib, sys
from jobs._released.tracker import Tracker
Tracker(pathlib.Path(sys.argv[1]))
print(*(name for name in os.environ if name.startswith("MLFLOW_")), end="")
print(logging.getLevelName(logging.getLogger("mlflow").level))
"""


def run_to_the_end(backend, plan):
    name = backend.submit(plan, detach=False).name
    eventually(lambda: backend.get(name).status.is_final)
    return backend.get(name)


@pytest.mark.slow
def test_a_name_that_is_used_again_in_a_new_home_has_the_new_jobs_logs_and_metrics(
    local, empty_mlflow_database
):
    backend = LocalBackend(local.home, Progress())
    local.job(f"name: same\ncommand: echo one; {LOG_LOSS.format(1)}")
    first = run_to_the_end(backend, local.plan())
    assert backend.read_log("same", 0, 0).startswith(b"one\n")
    assert [point.value for point in backend.history(first, ["loss"])["loss"]] == [1]
    with pytest.raises(RefusedError, match="same has no rank 1"):
        backend.read_log("same", 1, 0)
    assert local.left_running() == []

    shutil.rmtree(local.home)
    shutil.copytree(empty_mlflow_database.parent, local.home / "mlflow")
    local.job(f"name: same\ncommand: echo two; {LOG_LOSS.format(2)}", PYTORCH)
    second = run_to_the_end(backend, local.plan())
    assert backend.read_log("same", 0, 0).startswith(b"two\n")
    assert [point.value for point in backend.history(second, ["loss"])["loss"]] == [2]


@pytest.mark.slow
def test_the_processes_of_a_job_that_this_process_started_are_found_and_end(local):
    backend = LocalBackend(local.home, Progress())
    local.job("command: exec sleep 600")
    name = backend.submit(local.plan(), detach=False).name
    eventually(lambda: "sleep" in [process.info["name"] for process in local.processes()])
    left = {word for command in local.left_running(seconds=0) for word in command}
    assert left >= {"jobs.local._supervise", "jobs.local._ranks.runner", "sleep"}

    backend.cancel(name)
    eventually(lambda: backend.get(name).status is Status.CANCELED)
    assert local.left_running() == []
    with pytest.raises(TypeError, match="no field 'staus'"):
        JobFolder.named(local.home, name).update(staus=Status.FAILED)


def test_a_back_end_notices_that_the_visible_gpus_have_changed(project, monkeypatch, tmp_path):
    pretend_gpus(monkeypatch, tmp_path, 4)
    project.job("command: ls")
    backend, job = LocalBackend(project.home, Progress()), project.plan().job
    assert backend.gpus_per_node(job) == 4
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    assert backend.gpus_per_node(job) == 2


@pytest.mark.slow
def test_using_the_tracker_leaves_the_variables_and_mlflows_log_level_alone(project):
    # DO_NOT_TRACK keeps MLflow's telemetry off without the variable that this test looks for.
    env = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    command = [sys.executable, "-c", USE_THE_TRACKER, project.home]
    done = subprocess.run(
        command, env=env | {"DO_NOT_TRACK": "true"}, capture_output=True, text=True, check=True
    )
    assert (done.stdout, done.stderr) == ("INFO\n", "")


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("jobs.local._ranks.runner", ["pydantic", "mlflow"]),
        ("jobs.local._supervise", ["pydantic", "mlflow"]),
        ("jobs.local._tracking.database", ["mlflow"]),
        ("jobs.local._tracking.server", ["mlflow", "pydantic"]),
        ("jobs.local._scheduler.sweep", ["mlflow"]),
        ("jobs.local.backend", ["mlflow"]),
    ],
)
def test_what_must_start_quickly_loads_no_slow_package(project, module, unwanted):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(loaded) & set(unwanted)
