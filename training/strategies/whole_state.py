"""A sharded optimizer's state, as the optimizer would have it in one process.

So a checkpoint can be resumed under any strategy, and on any number of ranks.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

# From a parameter's number, counted through all groups, to what the optimizer keeps for it.
States = dict[int, dict[str, Any]]


class WholeState(ABC):
    """`scheduled` has the learning rate, and `shard` this rank's state; they may be one object."""

    def __init__(
        self, groups: Sequence[Sequence[Tensor]], scheduled: Optimizer, shard: Optimizer
    ) -> None:
        count = itertools.count()
        self._groups = [{next(count): parameter for parameter in group} for group in groups]
        self._scheduled, self._shard = scheduled, shard

    def state_dict(self) -> dict[str, Any]:
        """Every rank must call it, and only rank 0's is sure to be whole."""
        pairs = zip(self._scheduled.param_groups, self._groups, strict=True)
        groups = [settings | {"params": list(numbers)} for settings, numbers in pairs]
        return {"state": self._gather(), "param_groups": groups}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for settings, saved in zip(
            self._scheduled.param_groups, state["param_groups"], strict=True
        ):
            settings.update(saved, params=settings["params"])
        own = self._own_share(state["state"])
        self._shard.load_state_dict(self._shard.state_dict() | {"state": own})

    @abstractmethod
    def _gather(self) -> States:
        """All ranks' shares together, on the CPU."""

    @abstractmethod
    def _own_share(self, whole: States) -> States:
        """Numbered as the shard numbers its own parameters."""


def parameter_groups(optimizer: Optimizer) -> list[list[Tensor]]:
    return [list(group["params"]) for group in optimizer.param_groups]


def is_per_element(value: object) -> bool:
    """As Adam's averages are, and its count of steps is not."""
    return isinstance(value, Tensor) and value.dim() > 0
