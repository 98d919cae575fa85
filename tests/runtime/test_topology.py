"""Each process learns its own rank under any distribution, and never just assumes rank 0."""

import json

import pytest

from amlstack_runtime import Topology, TopologyError

PYTORCH = {
    "RANK": "5",
    "WORLD_SIZE": "8",
    "LOCAL_RANK": "1",
    "NODE_RANK": "1",
    "MASTER_ADDR": "10.0.0.4",
    "MASTER_PORT": "6105",
}
OPEN_MPI = {
    "OMPI_COMM_WORLD_RANK": "5",
    "OMPI_COMM_WORLD_SIZE": "8",
    "OMPI_COMM_WORLD_LOCAL_RANK": "1",
    "OMPI_COMM_WORLD_LOCAL_SIZE": "4",
    "AZ_BATCH_MASTER_NODE": "10.0.0.4:6000",
}
MPICH = {
    "PMI_RANK": "5",
    "PMI_SIZE": "8",
    "MPI_LOCALRANKID": "1",
    "MPI_LOCALNRANKS": "4",
    "AZ_BATCHAI_MPI_MASTER_NODE": "10.0.0.4",
}
TENSORFLOW = {
    "TF_CONFIG": json.dumps(
        {
            "cluster": {"worker": [f"10.0.0.{4 + n // 4}:{6105 + n % 4}" for n in range(8)]},
            "task": {"type": "worker", "index": 5},
        }
    )
}


@pytest.mark.parametrize("env", [PYTORCH, OPEN_MPI, MPICH, TENSORFLOW])
def test_each_distribution_gives_the_same_topology(env):
    topology = Topology.from_env(env)
    assert topology == Topology(5, 8, 1, 1, "10.0.0.4", 6105)
    assert not topology.is_main
    assert topology.torch_env() == PYTORCH


def test_no_variables_mean_one_process():
    assert Topology.from_env({"HOME": "/", "RANK": ""}) == Topology(rank=0, world_size=1)


@pytest.mark.parametrize(
    ("env", "missing"),
    [(env, name) for env in (PYTORCH, OPEN_MPI, MPICH) for name in env if "AZ_" not in name],
)
def test_half_set_variables_are_an_error_that_names_the_missing_one(env, missing):
    with pytest.raises(TopologyError, match=f"lacks {missing}"):
        Topology.from_env({name: value for name, value in env.items() if name != missing})


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (PYTORCH | {"RANK": "8"}, "doesn't fit in a world of 8"),
        (PYTORCH | {"RANK": "five"}, "RANK is 'five'"),
        ({"NODE_RANK": "1", "MASTER_ADDR": "10.0.0.4"}, "lacks RANK, WORLD_SIZE"),
        (OPEN_MPI | {"AZ_BATCH_MASTER_NODE": ""}, "none is named as the head"),
        ({"TF_CONFIG": "{"}, "TF_CONFIG must be JSON"),
        ({"TF_CONFIG": '{"cluster": {"worker": ["a:1"]}}'}, "TF_CONFIG must be JSON"),
    ],
)
def test_contradictions_are_errors(env, message):
    with pytest.raises(TopologyError, match=message):
        Topology.from_env(env)


def test_a_launcher_nested_in_mpi_has_the_last_word():
    nested = OPEN_MPI | PYTORCH | {"RANK": "6", "LOCAL_RANK": "2"}
    assert Topology.from_env(nested).rank == 6


def test_a_parameter_server_never_leads():
    config = {"cluster": {"ps": ["a:1"], "worker": ["b:1"]}, "task": {"type": "ps", "index": 0}}
    topology = Topology.from_env({"TF_CONFIG": json.dumps(config)})
    assert (topology.rank, topology.master_addr) == (1, "b")


def test_an_mpi_job_never_takes_the_port_that_azure_batch_keeps_for_itself():
    assert Topology.from_env(OPEN_MPI).master_port == 6105
    assert Topology.from_env(OPEN_MPI | {"AMLSTACK_MASTER_PORT": "20001"}).master_port == 20001
