"""The local back end's released names still work, with the arguments that they had."""

import json
import subprocess
import sys

import pytest
from jobs.local.ending import finish
from jobs.local.launching import launched
from jobs.local.mpirun import Mpirun
from jobs.local.nodes import Nodes
from jobs.local.processes import TOKEN_VARIABLE, carrying
from jobs.local.ranks import Ranks
from jobs.local.starting import start_job
from jobs.local.variables import hiding_our_packages
from jobs.local.warden import Order

from jobs.backend import Status
from jobs.local.store import Setup
from tests.project import eventually


def wait_for(ranks):
    eventually(lambda: ranks.wait(1) or ranks.all_ended)


@pytest.mark.slow
def test_a_job_can_be_started_run_and_finished_through_the_old_names(local, tmp_path):
    local.job("command: echo $GREETING")
    plan = local.plan()
    folder, supervisor = start_job(local.home, plan, attached=False, **Setup().to_record(plan))
    assert (supervisor.wait(), folder.read().run.status) == (0, Status.COMPLETED)

    nodes = Nodes(plan.job, folder, tmp_path)
    nodes.link()
    nodes.lay_out()
    with launched(nodes, folder.read(), {"GREETING": "again"}) as ranks:
        wait_for(ranks)
    assert folder.log(plan.job, 0).read_text() == "\nagain\n"
    assert finish(folder, Status.COMPLETED, noted=["twice"]).warnings == ["twice"]


def test_ranks_take_orders_and_are_found_by_their_token(project):
    project.job("command: ls")
    (task,) = project.plan().job.layout.tasks
    token = str(project.folder)
    env = hiding_our_packages({TOKEN_VARIABLE: token})
    order = Order(command="exec sleep 600", cwd=token, env=env, log=f"{token}/log", cores=[])
    ranks = Ranks()
    try:
        ranks.start(orders={task: order})
        eventually(lambda: carrying(token))
    finally:
        ranks.close()
    assert carrying(token) == []


def test_the_warden_still_runs_as_a_program_and_as_a_function(project):
    order = Order(command="exit 3", cwd=".", env={}, log="log", cores=[])
    command = [sys.executable, "-m", "jobs.local.warden"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as warden:
        warden.stdin.write(json.dumps(order).encode() + b"\n")
        warden.stdin.flush()
        assert json.loads(warden.stdout.readline())["code"] == 3
    script = f"from jobs.local.warden import start; exit(start(order={order}).wait())"
    assert subprocess.call([sys.executable, "-c", script]) == 3


def test_a_sweeps_setup_is_stored_under_an_empty_key(project):
    project.write(
        "job.yml",
        """
        type: sweep
        trial: {command: "echo ${{search_space.x}}", environment: {image: python}}
        sampling_algorithm: random
        search_space: {x: {type: choice, values: [1]}}
        objective: {goal: minimize, primary_metric: loss}
        limits: {max_total_trials: 1}
        """,
    )
    setup = Setup(conda=project.folder)
    assert setup.to_record(project.plan()) == {"setups": {"": setup}}


def test_mpirun_still_places_a_rank_on_its_node():
    variables = Mpirun(program="mpirun", family="mpich").place_on_node(local_rank=1, local_size=2)
    assert variables == {"MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "2"}
