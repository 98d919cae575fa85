"""Mark a Kedro node that runs on several machines. It imports nothing of Kedro's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import TypeVar

ATTRIBUTE = "__amlstack_distributed_config__"
F = TypeVar("F", bound=Callable[..., object])


class Framework(str, Enum):
    """The job's `distribution`."""

    PyTorch = "PyTorch"
    TensorFlow = "TensorFlow"
    MPI = "MPI"


@dataclass(frozen=True)
class DistributedConfig:
    framework: Framework
    num_nodes: int | str
    processes_per_node: int | str | None = None


def distributed_job(
    framework: Framework, num_nodes: int | str, processes_per_node: int | str | None = None
) -> Callable[[F], F]:
    """A count is a number or `params:NAME`. The function itself stays as it is."""
    config = DistributedConfig(Framework(framework), num_nodes, processes_per_node)

    def mark(function: F) -> F:
        setattr(function, ATTRIBUTE, config)
        return function

    return mark
