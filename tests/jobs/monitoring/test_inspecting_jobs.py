"""`inspect` and `show` on jobs whose monitors really run, here and on the stand-in's nodes."""

import pytest

import amlstack
from tests.jobs.local.stored import store_job
from tests.project import eventually
from tests.stand_in.cluster import Cluster

STUCK = """
    import threading
    print("waiting", flush=True)
    threading.Event().wait()
"""
PIPELINE = """
    jobs:
      wait:
        command: python stuck.py
        code: .
        environment: {image: python}
        environment_variables: {AMLSTACK_WARN_IDLE: "2"}
"""


@pytest.mark.slow
def test_a_pipelines_stuck_step_is_seen_while_it_runs_and_after_it_is_canceled(local):
    local.write("stuck.py", STUCK)
    local.write("job.yml", PIPELINE)
    client = amlstack.Client()
    name = client.submit("job.yml").name

    eventually(lambda: client.inspect(name).is_stuck)
    step = client.inspect(name).children["wait"]
    assert [rank.place for rank in step.ranks] == ["stuck.py:3"]
    assert step.nodes[0].memory_bytes > 2**20
    assert [each for each in client.get(name).all_warnings if "stuck.py:3" in each]

    ended = client.cancel(name).steps["wait"]
    assert ended.last_seen == "rank 0 at stuck.py:3"
    assert (ended.usage.peak_memory_bytes > 2**20, ended.metrics) == (True, {})
    printed = local.cli("inspect", name).stdout
    assert f"wait ({step.name}): Canceled" in printed
    assert "stuck.py:3 in <module>: threading.Event().wait()" in printed


def test_a_local_job_that_never_started_says_so(project):
    project.job("command: echo")
    store_job(project, project.plan(), "queued", status=amlstack.Status.CANCELED)
    assert "was canceled before it started" in amlstack.Client().inspect("queued").notes[0]


def check_stopping(project, place):
    """Have --max-idle stop a job on two nodes, through a `place` that has a `json` method."""
    project.write("stuck.py", STUCK)
    flags = ("--max-idle", 2, "--nodes", 2, "--compute", "cpu")

    run = place.json("submit", "stuck.py", *flags, status=1)

    assert "--max-idle" in run["reason"]
    assert "stuck.py:3" in run["failure"]["likely_cause"]
    assert "waiting" in run["failure"]["log_tail"]
    seen = place.json("inspect", run["name"])
    assert [rank["place"] for rank in seen["ranks"]] == ["stuck.py:3"] * 2
    assert [node["node"] for node in seen["nodes"]] == [0, 1]


@pytest.mark.slow
def test_a_local_job_that_max_idle_stopped_has_the_stall_as_its_failure(local):
    check_stopping(local, local)


@pytest.mark.slow
def test_so_has_one_on_azure(azure, python_310, tmp_path):
    cluster = Cluster(azure.service, tmp_path / "nodes", python_310.parent)
    try:
        check_stopping(azure.project, azure)
    finally:
        cluster.stop()
