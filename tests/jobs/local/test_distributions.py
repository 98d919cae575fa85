"""MPI and TensorFlow jobs. Those that need a real MPI library are in tests/examples."""

import json
import os
import sys

import pytest

from amlstack_runtime import Topology
from jobs.findings import RefusedError
from jobs.local._environments.mpirun import Mpirun
from tests.gpus import pretend_gpus
from tests.mpi import path_with
from tests.project import eventually, read

PYTORCH_VARIABLES = {"RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}
REPORT = """
import json, os, psutil
print(json.dumps({"env": dict(os.environ), "cwd": os.getcwd(),
                  "cores": sorted(getattr(os, "sched_getaffinity", lambda _: [])(0)),
                  "above": [process.name() for process in psutil.Process().parents()]}))
"""


def mpi(processes):
    return (
        f"distribution: {{type: mpi, process_count_per_instance: {processes}}}\n"
        "resources: {instance_count: 2}\n"
    )


def reports(run, ranks):
    return [json.loads(read(run, f"user_logs/std_log_process_{rank}.txt")) for rank in range(ranks)]


@pytest.mark.slow
def test_mpi_jobs_of_both_families_run_at_once_with_azures_variables(local, monkeypatch, tmp_path):
    pretend_gpus(monkeypatch, tmp_path, 2)
    local.write("src/report.py", REPORT)
    (local.folder / "barrier").mkdir()
    wait = 'cd "$PYTEST_PROJECT/barrier"; touch $$; until [ $(ls | wc -l) = 8 ]; do sleep 0.1; done'
    local.job(f"command: python report.py; {wait}\ncode: src", mpi(2))
    ranks_in = {"openmpi": "OMPI_COMM_WORLD_RANK", "mpich": "PMI_RANK"}
    started = {
        family: local.start("submit", "job.yml", "--json", env=path_with(family, tmp_path))
        for family in ranks_in
    }
    ports = []
    for family, launcher in started.items():
        seen = reports(json.loads(launcher.communicate()[0]), 4)
        assert launcher.returncode == 0
        port = int(seen[0]["env"]["AZ_BATCH_MASTER_NODE"].partition(":")[2])
        ports.append(port)
        for number, rank in enumerate(seen):
            env, (node, local_rank) = rank["env"], divmod(number, 2)
            assert Topology.from_env(env) == Topology(
                number, 4, local_rank, node, "127.0.0.1", port
            )
            assert env[ranks_in[family]] == str(number)
            assert {"mpirun", "mpiexec.hydra"} & set(rank["above"])
            assert not env.keys() & PYTORCH_VARIABLES
            assert env["AZ_BATCHAI_MPI_MASTER_NODE"] == "127.0.0.1"
            assert len(env["AZ_BATCH_HOST_LIST"].split(",")) == 2
            assert env["CUDA_VISIBLE_DEVICES"] == str(node)
            assert rank["cwd"].endswith(f"/nodes/{node}/code")
        if sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1:
            assert not set(seen[0]["cores"]) & set(seen[2]["cores"])
    assert ports[0] != ports[1]


@pytest.mark.slow
def test_an_mpi_job_restarts_after_an_eviction_and_its_first_failure_is_named(local, tmp_path):
    local.write(
        "src/run.sh",
        """
        setsid sleep 600 &
        if [ -e $1/ready ]; then attempt=2; else attempt=1; fi
        echo $$ > $1/pid-$attempt-$OMPI_COMM_WORLD_RANK
        until [ -s $1/pid-$attempt-0 ] && [ -s $1/pid-$attempt-1 ]; do sleep 0.05; done
        if [ $attempt = 1 ]; then touch $1/ready; sleep 600; fi
        if [ $OMPI_COMM_WORLD_RANK = 0 ]; then echo 'Connection closed by peer'; exit 1; fi
        while kill -0 $(cat $1/pid-2-0) 2>/dev/null; do sleep 0.05; done  # Rank 0 must end first.
        echo 'the real cause'; exit 7
        """,
    )
    local.job("command: bash run.sh ${{outputs.o}}\ncode: src\noutputs: {o: }", mpi(1))
    run = local.submit("--preempt-on", "o/ready", status=1, env=path_with("openmpi", tmp_path))
    assert (run["attempts"], run["failure"]["log_tail"]) == (2, "the real cause")
    assert run["reason"] == "Rank 1 on node 1 failed first, with exit code 7."
    assert local.left_running() == []


def test_a_canceled_mpi_job_leaves_nothing_running(local, tmp_path):
    local.job("command: setsid env -i sleep 600 & sleep 600", mpi(1))
    run = local.submit("--detach", env=path_with("mpich", tmp_path))
    eventually(lambda: [each.info["name"] for each in local.processes()].count("sleep") == 4)
    assert local.json("cancel", run["name"])["status"] == "Canceled"
    assert local.left_running() == []


def test_the_environments_own_mpirun_comes_first(project, monkeypatch):
    def install(folder, version):
        project.write(f"{folder}/bin/mpirun", f"#!/bin/sh\necho '{version}'\n").chmod(0o755)

    monkeypatch.setenv("PATH", str(project.folder / "host/bin"))
    with pytest.raises(RefusedError, match=r"no mpirun on the PATH\. Install"):
        Mpirun.find(project.folder / "env")
    install("host", "mpirun (Open MPI) 4.1.4")
    assert Mpirun.find(project.folder / "env").family == "openmpi"
    install("env", "HYDRA build details:")
    assert Mpirun.find(project.folder / "env").family == "mpich"
    install("env", "Some other MPI")
    with pytest.raises(RefusedError, match="neither Open MPI nor MPICH"):
        Mpirun.find(project.folder / "env")


def test_a_tensorflow_job_ends_with_its_workers_though_its_server_never_does(local):
    local.write("src/report.py", REPORT)
    local.job("""
        command: >-
          python report.py;
          case $TF_CONFIG in *'"type": "ps"'*) touch ${{outputs.o}}/serving; sleep 600;; esac;
          until [ -e ${{outputs.o}}/serving ]; do sleep 0.05; done
        code: src
        outputs: {o: }
        distribution: {type: tensorflow, parameter_server_count: 1}
        resources: {instance_count: 2}
    """)
    run = local.submit()
    seen = [rank["env"] for rank in reports(run, 3)]
    configs = [json.loads(env["TF_CONFIG"]) for env in seen]
    assert [tuple(each["task"].values()) for each in configs] == [
        ("worker", 0),
        ("worker", 1),
        ("ps", 0),
    ]
    cluster = configs[0]["cluster"]
    assert all(each["cluster"] == cluster for each in configs)
    assert len({address.partition(":")[2] for address in cluster["worker"] + cluster["ps"]}) == 3
    assert not seen[0].keys() & PYTORCH_VARIABLES
    if sys.platform == "linux":
        assert [Topology.from_env(env).node_rank for env in seen] == [0, 1, 0]
    assert '"TF_CONFIG"' in local.cli("logs", run["name"], "--rank", 2).stdout
    assert local.left_running() == []


@pytest.mark.parametrize(
    ("distribution", "env", "message"),
    [
        ("mpi, process_count_per_instance: 1", "container", "can't run the mpi distribution"),
        ("tensorflow, parameter_server_count: 2", "host", "a whole number from 0 to 1"),
        ("tensorflow, worker_count: 65", "host", "65 processes"),
    ],
)
def test_what_cannot_run_here_is_refused(project, distribution, env, message):
    project.job(f"command: ls\ndistribution: {{type: {distribution}}}")
    assert message in project.cli("submit", "job.yml", "--env", env, status=2).stderr
