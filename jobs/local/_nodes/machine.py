"""Divide this machine's cores, GPUs and ports among a job's nodes."""

import contextlib
import ipaddress
import random
import socket
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

AZURE_SHM_SIZE = "2g"  # a node's shared memory, unless the job sets `shm_size`
LOOPBACK = "127.0.0.1"
LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
# These are below the range from which the kernel picks ports for outgoing connections.
_PORTS = range(20000, 32000)


@dataclass(frozen=True)
class Share:
    """The cores and GPUs of this machine that one node, step or trial may use."""

    cores: list[int]  # empty where there are too few to divide
    gpus: list[str]


def divide(nodes: int, cores: Sequence[int], gpus: Sequence[str]) -> list[Share]:
    """Return an equal share for each node, as on a cluster. What is left over stays unused."""
    cores_each, gpus_each = len(cores) // nodes, len(gpus) // nodes
    return [
        Share(
            list(cores[node * cores_each : (node + 1) * cores_each]),
            list(gpus[node * gpus_each : (node + 1) * gpus_each]),
        )
        for node in range(nodes)
    ]


def address_of(node: int) -> str:
    """Return a node's address. On Linux, where 127.0.0.0/8 is loopback, each has its own."""
    return str(ipaddress.ip_address(LOOPBACK) + node) if sys.platform == "linux" else LOOPBACK


@contextlib.contextmanager
def reserved_ports(count: int) -> Iterator[list[int]]:
    """Reserve several ports for the block, each as `reserved_port` does."""
    with contextlib.ExitStack() as reservations:
        yield [reservations.enter_context(reserved_port()) for _ in range(count)]


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """Yield a free TCP port that no other job of ours takes, however late rank 0 binds it.

    The reservation is the UDP port of the same number, which leaves the TCP one free to bind.
    """
    for port in random.sample(_PORTS, 200):
        with socket.socket(type=socket.SOCK_DGRAM) as reservation:
            try:
                reservation.bind((LOOPBACK, port))
                with socket.socket() as probe:
                    probe.bind((LOOPBACK, port))
            except OSError:
                continue
            yield port
            return
    raise OSError(f"No port from {_PORTS.start} to {_PORTS.stop} is free on {LOOPBACK}")
