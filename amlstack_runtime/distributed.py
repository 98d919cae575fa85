"""Mark a Kedro node that runs on several machines. This module doesn't import Kedro."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import TypeVar

ATTRIBUTE = "__amlstack_distributed_config__"
F = TypeVar("F", bound=Callable[..., object])


class Framework(str, Enum):
    """The type of `distribution` that the node's job gets."""

    PyTorch = "PyTorch"
    TensorFlow = "TensorFlow"
    MPI = "MPI"


@dataclass(frozen=True)
class DistributedConfig:
    """What `distributed_job` records on a function, under the name in `ATTRIBUTE`."""

    framework: Framework
    num_nodes: int | str
    processes_per_node: int | str | None = None


def distributed_job(
    framework: Framework, num_nodes: int | str, processes_per_node: int | str | None = None
) -> Callable[[F], F]:
    """Return a decorator that marks a node's function to run as a distributed job.

    Each count is a number or `params:NAME`. The function's behaviour doesn't change.
    """
    config = DistributedConfig(Framework(framework), num_nodes, processes_per_node)

    def mark(function: F) -> F:
        setattr(function, ATTRIBUTE, config)
        return function

    return mark
