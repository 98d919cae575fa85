"""FairScale's OSS: DDP, in which each parameter is updated by one rank and sent to the others."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from fairscale.optim import OSS
from torch import Tensor, nn
from torch.optim import Optimizer

from amlstack_runtime.checkpoints import Stateful
from training.strategies.base import state_tensors
from training.strategies.ddp import Ddp
from training.strategies.whole_state import States, WholeState, parameter_groups


class Oss(Ddp):
    """Adds FairScale's sharded optimizer to DDP."""

    def __init__(
        self, model: nn.Module, optimizer: Optimizer, device: torch.device, precision: str
    ) -> None:
        super().__init__(model, optimizer, device, precision)
        kind: Callable[..., Optimizer] = type(optimizer)
        # The groups carry every setting, and AdamW refuses one of its own defaults as an argument.
        self.optimizer = self._oss = OSS(
            optimizer.param_groups,
            optim=lambda groups, **_: kind(groups),
            **optimizer.defaults,
        )

    def checkpoint_parts(self) -> dict[str, Stateful]:
        state = _OssState(parameter_groups(self._oss), self._oss, self._oss.optim)
        return super().checkpoint_parts() | {"optimizer": state}

    def _own_optimizer_tensors(self) -> list[Tensor]:
        return state_tensors(self._oss.optim)


class _OssState(WholeState):
    """Gathers and splits the state of an OSS optimizer.

    OSS's own methods pickle tensors that are on the GPU, and keep a second copy on loading.
    """

    def _gather(self) -> States:
        numbers = self._own_numbers()
        own = {
            numbers[index]: {key: _on_cpu(value) for key, value in state.items()}
            for index, state in self._shard.state_dict()["state"].items()
        }
        shares: list[States] = [{}] * dist.get_world_size()
        dist.gather_object(own, shares if dist.get_rank() == 0 else None)
        return {number: state for share in shares for number, state in share.items()}

    def _own_share(self, whole: States) -> States:
        numbers = enumerate(self._own_numbers())
        return {index: whole[number] for index, number in numbers if number in whole}

    def _own_numbers(self) -> list[int]:
        """Return the numbers, in the whole optimizer, of the parameters that this rank updates."""
        numbers = {parameter: n for group in self._groups for n, parameter in group.items()}
        return [numbers[own] for own in itertools.chain(*parameter_groups(self._shard))]


def _on_cpu(value: Any) -> Any:
    return value.cpu() if isinstance(value, Tensor) else value
