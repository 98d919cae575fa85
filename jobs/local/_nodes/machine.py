"""Divide this machine's cores, GPUs and ports among a job's nodes."""

import contextlib
import ipaddress
import random
import socket
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

LOOPBACK = "127.0.0.1"
LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
# Below the range from which the kernel picks ports for outgoing connections.
_PORTS = range(20000, 32000)


@dataclass(frozen=True)
class Share:
    cores: list[int]  # empty where there are too few to divide
    gpus: list[str]


def divide(nodes: int, cores: Sequence[int], gpus: Sequence[str]) -> list[Share]:
    """Equal shares, as a cluster's nodes are equal. What doesn't divide is left unused."""
    per_core, per_gpu = len(cores) // nodes, len(gpus) // nodes
    return [
        Share(
            list(cores[node * per_core : (node + 1) * per_core]),
            list(gpus[node * per_gpu : (node + 1) * per_gpu]),
        )
        for node in range(nodes)
    ]


def address_of(node: int) -> str:
    """On Linux, where all of 127.0.0.0/8 is loopback, each node has an address of its own."""
    return str(ipaddress.ip_address(LOOPBACK) + node) if sys.platform == "linux" else LOOPBACK


@contextlib.contextmanager
def reserved_ports(count: int) -> Iterator[list[int]]:
    with contextlib.ExitStack() as reservations:
        yield [reservations.enter_context(reserved_port()) for _ in range(count)]


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """A free TCP port that no other job of ours takes, however late rank 0 binds it.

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
