"""FSDP: each rank has a slice of every weight, gradient and optimizer state."""

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.optim import Optimizer

from amlstack_runtime.checkpoints import Stateful
from training.errors import TrainingError
from training.strategies.base import Strategy, state_tensors
from training.strategies.whole_state import States, WholeState, is_per_element, parameter_groups


class Fsdp(Strategy):
    """Shards the model with torch's `fully_shard`.

    Unlike DDP, it doesn't broadcast rank 0's weights, so all ranks must build the same ones.
    """

    def __init__(
        self, model: nn.Module, optimizer: Optimizer, device: torch.device, precision: str
    ) -> None:
        names = {parameter: name for name, parameter in model.named_parameters()}
        scalars = [name for parameter, name in names.items() if parameter.dim() == 0]
        if scalars:
            raise TrainingError(
                f"The strategy fsdp can't slice the scalar parameter {scalars[0]}. Use another "
                "strategy for this model."
            )
        self._unsharded, self._device = copy.deepcopy(model), device
        super().__init__(model, optimizer, device, precision)
        mesh = init_device_mesh(device.type, (dist.get_world_size(),))
        for unit in (*_blocks(model), model):
            fully_shard(unit, mesh=mesh)
        for group in optimizer.param_groups:  # sharding has replaced the parameters
            group["params"] = [model.get_parameter(names[old]) for old in group["params"]]
        model.register_state_dict_post_hook(_gather_weights)
        model.register_load_state_dict_pre_hook(_slice_weights)

    def whole_model(self) -> nn.Module:
        model = copy.deepcopy(self._unsharded)  # so that the device is freed after its use
        model.load_state_dict(self._model.state_dict())
        return model.to(self._device)

    def checkpoint_parts(self) -> dict[str, Stateful]:
        state = _FsdpState(parameter_groups(self.optimizer), self.optimizer, self.optimizer)
        return super().checkpoint_parts() | {"optimizer": state}

    def _own_optimizer_tensors(self) -> list[Tensor]:
        tensors = state_tensors(self.optimizer)
        return [each.to_local() if isinstance(each, DTensor) else each for each in tensors]


class _FsdpState(WholeState):
    """Gathers and slices the optimizer's state, whose tensors are sharded like their parameters."""

    def _gather(self) -> States:
        return {
            number: {key: _whole(value) for key, value in state.items()}
            for number, state in sorted(self._shard.state_dict()["state"].items())
        }

    def _own_share(self, whole: States) -> States:
        parameters = list(itertools.chain(*parameter_groups(self._shard)))
        return {
            number: {
                key: _slice(value, like=parameters[number]) if is_per_element(value) else value
                for key, value in state.items()
            }
            for number, state in whole.items()
        }


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the units that FSDP gathers one at a time, innermost first.

    A unit is gathered when it is called. The members of a Sequential surely are, whereas any other
    module's weights may be read by its parent.
    """
    for child in module.children():
        yield from _blocks(child)
        is_composite = bool([*child.children()]) and not isinstance(child, nn.Sequential)
        if isinstance(module, nn.Sequential) and is_composite:
            yield child


def _gather_weights(_: nn.Module, state: dict[str, Any], *__: object) -> None:
    """Replace each shard in a state dict that is being saved with its whole tensor."""
    state.update({name: _whole(value) for name, value in state.items()})


def _slice_weights(model: nn.Module, state: dict[str, Any], *_: object) -> None:
    """Replace each whole tensor in a state dict that is being loaded with this rank's shard."""
    for name, parameter in model.named_parameters(remove_duplicate=False):
        state[name] = _slice(state[name], like=parameter)


def _whole(value: Any) -> Any:
    return value.full_tensor().cpu() if isinstance(value, DTensor) else value


def _slice(whole: Tensor, like: Tensor) -> DTensor:
    assert isinstance(like, DTensor)
    # Every rank has the whole tensor, so none needs to send it.
    return distribute_tensor(whole, like.device_mesh, like.placements, src_data_rank=None)
