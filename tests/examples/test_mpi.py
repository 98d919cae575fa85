"""The mpi distribution with real MPI libraries, and with our trainer."""

import pytest

from tests.project import read

SCRIPT = """
import os, sys
from mpi4py import MPI
world = MPI.COMM_WORLD
print(MPI.get_vendor()[0], world.allreduce(world.rank), world.Split_type(MPI.COMM_TYPE_SHARED).size)
world.Barrier()
if world.rank == 2:
    {"abort": lambda: world.Abort(3), "vanish": lambda: os._exit(0), "stay": print}[sys.argv[1]]()
world.Barrier()
"""
JOB = """
command: python run.py ${{inputs.then}}
code: src
inputs: {then: stay}
environment: {image: unused, conda_file: conda.yml}
distribution: {type: mpi, process_count_per_instance: 2}
resources: {instance_count: 2}
"""


@pytest.mark.parametrize(
    ("package", "report"),
    [("openmpi=4", "Open MPI 6 4"), ("openmpi=5", "Open MPI 6 4"), ("mpich", "MPICH 6 2")],
)
def test_ranks_talk_under_their_environments_own_mpirun(local, rehearse, package, report):
    packages = f"channels: [conda-forge]\ndependencies: [python=3.11, mpi4py, {package}]"
    files = local.write("conda.yml", packages), local.write("job.yml", JOB)
    local.write("src/run.py", SCRIPT)
    assert report in read(rehearse(*files), "user_logs/std_log_process_3.txt")

    aborted = rehearse(*files, "--set", "inputs.then=abort", status=1)
    assert aborted["reason"] == "Rank 2 on node 1 failed first, with exit code 3."
    assert rehearse(*files, "--set", "inputs.then=vanish", status=1)["status"] == "Failed"
    assert local.left_running() == []


def test_our_trainer_runs_unchanged(local):
    mpi = ["distribution.type=mpi", "distribution.process_count_per_instance=1"]
    run = local.json("submit", "--set", *mpi, "inputs.epochs=1")
    assert "rank 1 of 2" in read(run, "user_logs/std_log_process_1.txt")
    assert run["metrics"]["val_samples"] == 1000
    assert run["metrics"]["val_accuracy"] > 0.7
