"""A sharded optimizer's state, as the optimizer would have it in one process.

This lets a checkpoint be resumed under any strategy, and on any number of ranks.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

# Maps a parameter's number, counted through all groups, to what the optimizer keeps for it.
States = dict[int, dict[str, Any]]


class WholeState(ABC):
    """Saves and restores a sharded optimizer in the layout of an unsharded one.

    `scheduled` is the optimizer that has the learning rate, and `shard` the one that has this
    rank's state. They may be the same object.
    """

    def __init__(
        self, groups: Sequence[Sequence[Tensor]], scheduled: Optimizer, shard: Optimizer
    ) -> None:
        count = itertools.count()
        self._groups = [{next(count): parameter for parameter in group} for group in groups]
        self._scheduled, self._shard = scheduled, shard

    def state_dict(self) -> dict[str, Any]:
        """Return the whole state. Every rank must call this, but only rank 0 is sure to get all."""
        pairs = zip(self._scheduled.param_groups, self._groups, strict=True)
        groups = [settings | {"params": list(numbers)} for settings, numbers in pairs]
        return {"state": self._gather(), "param_groups": groups}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the groups' settings, and this rank's share of the whole state."""
        for settings, saved in zip(
            self._scheduled.param_groups, state["param_groups"], strict=True
        ):
            settings.update(saved, params=settings["params"])
        own = self._own_share(state["state"])
        self._shard.load_state_dict(self._shard.state_dict() | {"state": own})

    @abstractmethod
    def _gather(self) -> States:
        """Return all ranks' shares together, on the CPU."""

    @abstractmethod
    def _own_share(self, whole: States) -> States:
        """Return this rank's share, numbered as the shard numbers its own parameters."""


def parameter_groups(optimizer: Optimizer) -> list[list[Tensor]]:
    """Return the parameters of each of the optimizer's groups."""
    return [list(group["params"]) for group in optimizer.param_groups]


def is_per_element(value: object) -> bool:
    """Return whether a piece of optimizer state has a value for each element of its parameter.

    Adam's averages do, and its count of steps doesn't.
    """
    return isinstance(value, Tensor) and value.dim() > 0
