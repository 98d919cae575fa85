"""DeepSpeed's ZeRO: each rank has a slice of the optimizer's state, and in stage 2 of gradients.

This is the one adapter to DeepSpeed. Its version is pinned, as we rely on how it slices the state.
"""

import contextlib
import copy
import os
from collections.abc import Iterator, Mapping
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.runtime.fp16.loss_scaler import DynamicLossScaler
from torch import Tensor, nn
from torch.optim import Optimizer

from amlstack_runtime.checkpoints import Stateful
from training.errors import TrainingError
from training.strategies.base import Strategy
from training.strategies.whole_state import States, WholeState, is_per_element, parameter_groups

_BUCKET_ELEMENTS = 2**23  # about DDP's size; DeepSpeed's default would take 2 GB


class Zero(Strategy):
    """Trains through DeepSpeed's engine, in ZeRO stage 1 or 2.

    DeepSpeed is given an fp32 model, because its own fp16 mode would also put the weights and the
    batch norms in half precision.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer,
        device: torch.device,
        precision: str,
        *,
        stage: int,
    ) -> None:
        super().__init__(model, optimizer, device, precision)
        self._groups = parameter_groups(optimizer)  # before DeepSpeed replaces each with a slice
        _prepare_deepspeed(device)
        config = {
            "train_micro_batch_size_per_gpu": 1,  # required, but used only in its own reports
            "gradient_clipping": 0,  # until `clip_gradients`; its default is 1
            "zero_optimization": {"stage": stage, "reduce_bucket_size": _BUCKET_ELEMENTS},
        }
        self._engine, self._zero, *_ = deepspeed.initialize(
            model=self.module, optimizer=optimizer, config=config
        )
        self.module = self._engine
        self._loss_scale = _LossScale() if precision == "fp16" else None

    def clip_gradients(self, max_norm: float) -> None:
        self._zero.clip_grad = max_norm

    @contextlib.contextmanager
    def accumulating(self, *, is_last: bool) -> Iterator[None]:
        self._engine.set_gradient_accumulation_boundary(is_last)
        yield

    def backward(self, loss: Tensor) -> None:
        if self._loss_scale:
            self._zero.override_loss_scale(self._loss_scale.cur_scale)
        self._engine.backward(loss)

    def step(self) -> None:
        self._engine.step()
        applied: bool = self._engine.was_step_applied()
        if self._loss_scale:
            self._loss_scale.update_scale(overflow=not applied)
        elif not applied:  # with no scale to lower, it could skip every step and report success
            raise TrainingError(
                "The gradients stopped being finite. Earlier checkpoints are kept. Lower the "
                "learning rate, or set precision to no, which trains in fp32."
            )

    def checkpoint_parts(self) -> dict[str, Stateful]:
        # The model comes first, as loading the optimizer copies from it.
        state = _ZeroState(self._groups, self._zero)
        parts: dict[str, Stateful] = {"model": self._model, "optimizer": state}
        if self._loss_scale:
            parts["loss_scale"] = self._loss_scale
        return parts


def _prepare_deepspeed(device: torch.device) -> None:
    if device.type == "cpu":
        # DeepSpeed would compile this for over a minute, and use it only for inference.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    # If MPI started a launcher, this is the launcher's rank, and DeepSpeed refuses the mismatch.
    if "OMPI_COMM_WORLD_LOCAL_RANK" in os.environ:
        os.environ["OMPI_COMM_WORLD_LOCAL_RANK"] = os.environ["LOCAL_RANK"]


class _LossScale(DynamicLossScaler):
    """Scales an fp16 loss as torch's GradScaler would, which can't see gradients under ZeRO."""

    def __init__(self) -> None:
        super().__init__(
            init_scale=2.0**16,
            scale_window=2000,
            min_scale=1,
            delayed_shift=1,
            consecutive_hysteresis=False,
            raise_error_at_min_scale=False,
        )

    def state_dict(self) -> dict[str, float]:
        return {key: getattr(self, key) for key in ("cur_scale", "cur_iter", "last_overflow_iter")}

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        for key, value in state.items():
            setattr(self, key, value)


class _ZeroState(WholeState):
    """Gathers and slices the state of a ZeRO optimizer.

    ZeRO lays a group's parameters end to end, pads them, and gives each rank an equal slice.
    """

    def __init__(self, groups: list[list[Tensor]], zero: Any) -> None:
        super().__init__(groups, zero.optimizer, zero.optimizer)
        self._zero = zero

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._zero.refresh_fp32_params()  # it updates a copy of the weights, which is now stale

    def _gather(self) -> States:
        whole: States = {}
        for index, state in self._shard.state_dict()["state"].items():
            group = self._groups[index]
            # Each parameter needs its own count of steps, or another strategy would add to one
            # count for each of them.
            counts = {key: value for key, value in state.items() if not is_per_element(value)}
            whole |= {number: copy.deepcopy(counts) for number in group}
            sizes = [parameter.numel() for parameter in group.values()]
            for key in [key for key, value in state.items() if is_per_element(value)]:
                pieces = _gather_slices(state[key])[: sum(sizes)].split(sizes)
                for (number, parameter), piece in zip(group.items(), pieces, strict=True):
                    whole[number][key] = piece.view_as(parameter)
        return whole

    def _own_share(self, whole: States) -> States:
        if not whole:  # saved while fp16 was still skipping the first steps
            return {}
        own: States = {}
        for index, (own_slice,) in enumerate(parameter_groups(self._shard)):
            states = [whole[number] for number in self._groups[index]]
            own[index] = dict(states[0])
            for key in [key for key, value in states[0].items() if is_per_element(value)]:
                flat = torch.cat([state[key].flatten() for state in states])
                own[index][key] = _own_slice(flat, len(own_slice))
        return own


def _gather_slices(own_slice: Tensor) -> Tensor:
    """Return all ranks' slices end to end, on the CPU."""
    slices = [torch.empty_like(own_slice) for _ in range(dist.get_world_size())]
    dist.all_gather(slices, own_slice)
    return torch.cat([each.cpu() for each in slices])


def _own_slice(flat: Tensor, size: int) -> Tensor:
    """Return this rank's `size` elements of `flat`, padded as ZeRO pads them."""
    padded = nn.functional.pad(flat, (0, size * dist.get_world_size() - len(flat)))
    return padded.view(-1, size)[dist.get_rank()].clone()
