"""This process's place in a job, from the variables of whichever distribution started it."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass

# Azure's variables for MPI name no port that is free for torch, so all ranks agree on this one.
DEFAULT_PORT = 6105
# Local jobs share a machine, so each is given a port of its own in this variable.
PORT_VARIABLE = "AMLSTACK_MASTER_PORT"
_LOOPBACK = "127.0.0.1"
_PYTORCH = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT")
_OPEN_MPI = tuple(f"OMPI_COMM_WORLD_{key}" for key in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))
_MPICH = ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS")


class TopologyError(RuntimeError):
    """The variables that place a process in its job are incomplete or contradictory."""


@dataclass(frozen=True)
class Topology:
    """One process's place in its job. The defaults describe a job of one process."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    node_rank: int = 0
    master_addr: str = _LOOPBACK
    master_port: int = DEFAULT_PORT

    def __post_init__(self) -> None:
        if not 0 <= self.local_rank <= self.rank < self.world_size:
            raise TopologyError(
                f"Rank {self.rank} (local rank {self.local_rank}) doesn't fit in a world of "
                f"{self.world_size}. Leave the rank variables to the job's `distribution`."
            )

    @property
    def is_main(self) -> bool:
        """Whether this is the one process of the job that should log and save."""
        return self.rank == 0

    @classmethod
    def from_env(cls, env: Mapping[str, str] | None = None) -> Topology:
        """Read PyTorch's, MPI's or TensorFlow's variables. A half-set group is an error."""
        env = {key: value for key, value in (os.environ if env is None else env).items() if value}
        # PyTorch's come first: a launcher nested in an MPI job sets them for its own children.
        # An address and a port alone claim no rank, and MPI scripts often export them.
        if any(key in env for key in _PYTORCH[:3]):
            return _from_pytorch(env)
        for names in (_OPEN_MPI, _MPICH):
            if any(key in env for key in names):
                return _from_mpi(env, names)
        if "TF_CONFIG" in env:
            return _from_tensorflow(env["TF_CONFIG"])
        if "MASTER_ADDR" in env or "NODE_RANK" in env:
            _require(env, _PYTORCH)
        return cls()

    def torch_env(self) -> dict[str, str]:
        """Return the variables that `torch.distributed.init_process_group()` reads."""
        return {
            "RANK": str(self.rank),
            "WORLD_SIZE": str(self.world_size),
            "LOCAL_RANK": str(self.local_rank),
            "NODE_RANK": str(self.node_rank),
            "MASTER_ADDR": self.master_addr,
            "MASTER_PORT": str(self.master_port),
        }


def _require(env: Mapping[str, str], names: tuple[str, ...]) -> None:
    """Raise TopologyError unless all of `names` are set."""
    missing = [name for name in names if name not in env]
    if missing:
        present = [name for name in (*names, "NODE_RANK") if name in env]
        raise TopologyError(
            f"The environment has {', '.join(present)} but lacks {', '.join(missing)}, so this "
            "process can't know its rank. Give the job a `distribution`, or unset them all."
        )


def _number(env: Mapping[str, str], name: str, default: int = 0) -> int:
    try:
        return int(env.get(name, default))
    except ValueError:
        raise TopologyError(f"{name} is {env[name]!r}, but must be a whole number.") from None


def _from_pytorch(env: Mapping[str, str]) -> Topology:
    _require(env, _PYTORCH)
    # torchrun names the node GROUP_RANK, and Azure NODE_RANK.
    node_rank = "GROUP_RANK" if "GROUP_RANK" in env else "NODE_RANK"
    if _number(env, "RANK") != _number(env, "LOCAL_RANK"):
        _require(env, (*_PYTORCH, node_rank))
    return Topology(
        rank=_number(env, "RANK"),
        world_size=_number(env, "WORLD_SIZE"),
        local_rank=_number(env, "LOCAL_RANK"),
        node_rank=_number(env, node_rank),
        master_addr=env["MASTER_ADDR"],
        master_port=_number(env, "MASTER_PORT"),
    )


def _from_mpi(env: Mapping[str, str], names: tuple[str, ...]) -> Topology:
    """Read an MPI job's variables, whose `names` are for rank, size, local rank and local size."""
    _require(env, names)
    rank, world_size, local_rank, local_size = (_number(env, name) for name in names)
    address = (
        env.get("MASTER_ADDR")
        or env.get("AZ_BATCH_MASTER_NODE", "").partition(":")[0]
        or env.get("AZ_BATCHAI_MPI_MASTER_NODE")
    )
    if not address and local_size < world_size:
        raise TopologyError(
            "This MPI job spans several nodes, but none is named as the head. "
            "Set MASTER_ADDR to the address of rank 0's node."
        )
    return Topology(
        rank=rank,
        world_size=world_size,
        local_rank=local_rank,
        node_rank=rank // max(local_size, 1),
        master_addr=address or _LOOPBACK,
        master_port=_number(env, "MASTER_PORT", _number(env, PORT_VARIABLE, DEFAULT_PORT)),
    )


def _from_tensorflow(text: str) -> Topology:
    """Read TF_CONFIG. Ranks count through the chief, the workers and the parameter servers."""
    try:
        config = json.loads(text)
        cluster, task = config["cluster"], config["task"]
        # Workers come before parameter servers, so that worker 0 leads where there is no chief.
        roles = [role for role in ("chief", "worker", "ps") if role in cluster]
        tasks = [(role, index) for role in roles for index in range(len(cluster[role]))]
        addresses = [cluster[role][index].rpartition(":") for role, index in tasks]
        rank = tasks.index((task["type"], int(task["index"])))
        port = int(addresses[0][2])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise TopologyError(
            "TF_CONFIG must be JSON with a `cluster` of host:port lists and a `task` in it "
            f"({type(error).__name__}: {error}). Leave it to `distribution: tensorflow`."
        ) from None
    hosts = [host for host, _, _ in addresses]
    return Topology(
        rank=rank,
        world_size=len(tasks),
        local_rank=hosts[:rank].count(hosts[rank]),
        node_rank=list(dict.fromkeys(hosts)).index(hosts[rank]),
        master_addr=hosts[0],
        master_port=port,
    )
