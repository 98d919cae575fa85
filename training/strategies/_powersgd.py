"""PowerSGD: the ranks exchange two thin factors of each gradient matrix, in place of the matrix.

What the factors miss is the *error*, which each rank adds to its next gradient. torch's hook does
the arithmetic. This module is the one adapter to that hook, and adds what it lacks: checkpoints,
fp16's loss scaling, and an order of collectives that gloo can follow.
"""

import logging
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed import GradBucket  # type: ignore[attr-defined]
from torch.distributed.algorithms.ddp_comm_hooks.powerSGD_hook import PowerSGDState, powerSGD_hook

from training.errors import TrainingError

log = logging.getLogger("training")


class PowerSgd:
    """The state of DDP's communication hook `average`, and a part of each checkpoint.

    The state belongs to DDP's buckets, which DDP lays out anew after its first pass. So a pass must
    be thrown away before a checkpoint is loaded.
    """

    def __init__(
        self, model: nn.Module, rank: int, scaler: torch.amp.GradScaler, device: torch.device
    ) -> None:
        self._names: dict[Tensor, str] = {each: name for name, each in model.named_parameters()}
        scalars = [
            name for each, name in self._names.items() if each.requires_grad and not each.dim()
        ]
        if scalars:
            raise TrainingError(
                f"PowerSGD can't take the scalar parameter {scalars[0]}. Set compress_gradients "
                "to fp16 for this model."
            )
        self._scaler, self._device = scaler, device
        self._state = PowerSGDState(
            process_group=None,
            matrix_approximation_rank=rank,
            start_powerSGD_iter=2,  # the earliest that torch allows
            batch_tensors_with_same_shape=True,
        )
        self._layouts: dict[int, list[str]] = {}  # the names of each bucket's parameters

    def average(self, bucket: GradBucket) -> torch.futures.Future[Tensor]:
        """Replace a bucket's gradients with an approximation of their mean over all ranks."""
        self._note_layout(bucket)
        # When the hook draws its first factors, it gives every rank's GPU the same seed.
        with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):
            if self._scaler.is_enabled():
                future = self._average_scaled(bucket)
            else:
                future = powerSGD_hook(self._state, bucket)
        # The hook starts collectives from callbacks, and blocks there. Under gloo, two buckets at
        # once would start theirs in any order and block both worker threads. Under NCCL the hook
        # has waited for the GPU already.
        future.wait()
        return future

    def state_dict(self) -> dict[str, Any]:
        """Return the state. Every rank must call this, but only rank 0 gets the errors.

        The hook's random generator is left out, since it only draws each bucket's first factors.
        """
        state = self._state
        buckets = {
            index: {
                "layout": self._layouts[index],
                "p": state.p_memory_dict[index],
                "q": state.q_memory_dict[index],
                "errors": _gather(error),
            }
            for index, error in sorted(state.error_dict.items())
        }
        return {"passes": state.iter, "rank": state.matrix_approximation_rank, "buckets": buckets}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Restore the factors and this rank's errors."""
        state = self._state
        if saved["rank"] != state.matrix_approximation_rank:
            log.warning(
                f"The checkpoint has powersgd_rank {saved['rank']}, so PowerSGD starts anew."
            )
            return
        state.iter = saved["passes"]
        for index, bucket in saved["buckets"].items():
            self._layouts[index] = bucket["layout"]
            state.p_memory_dict[index] = bucket["p"].to(self._device, copy=True)
            state.q_memory_dict[index] = bucket["q"].to(self._device, copy=True)
            state.error_dict[index] = _own_error(bucket["errors"]).to(self._device, copy=True)

    def _note_layout(self, bucket: GradBucket) -> None:
        """Record a bucket's parameters, and drop its state if that was for other parameters.

        Another version of torch, or compiling, may fill the buckets differently after a resume.
        """
        index, state = bucket.index(), self._state
        layout = [self._names[parameter] for parameter in bucket.parameters()]
        if index in state.error_dict and layout != self._layouts[index]:
            log.warning(f"DDP's bucket {index} differs from the checkpoint's, so it starts anew.")
            del state.error_dict[index], state.p_memory_dict[index], state.q_memory_dict[index]
        self._layouts[index] = layout

    def _average_scaled(self, bucket: GradBucket) -> torch.futures.Future[Tensor]:
        """Average gradients that carry fp16's loss scale, keeping the scale out of the state.

        The scale changes from step to step, and a run may resume on a GPU that needs none.
        """
        index, state = bucket.index(), self._state
        scale = self._scaler.scale(torch.ones((), device=self._device))  # `get_scale` would wait
        bucket.buffer().div_(scale)

        def finish(future: torch.futures.Future[Tensor]) -> Tensor:
            # An overflow spoils the same matrices on every rank. The scaler skips that step, but
            # NaN in the state would spoil all later ones too.
            if index in state.error_dict:
                for kept in (state.error_dict[index], state.q_memory_dict[index]):
                    kept.nan_to_num_(nan=0, posinf=0, neginf=0)
            averaged: Tensor = future.value()
            return averaged.mul_(scale)

        return powerSGD_hook(state, bucket).then(finish)


def _gather(error: Tensor) -> list[Tensor]:
    """Return every rank's error on rank 0's CPU, and an empty list on the other ranks."""
    is_main = dist.get_rank() == 0
    errors = [torch.empty_like(error) for _ in range(dist.get_world_size() if is_main else 0)]
    dist.gather(error, errors if is_main else None, dst=0)
    return [each.cpu() for each in errors]


def _own_error(errors: list[Tensor]) -> Tensor:
    """Return this rank's saved error, or the mean of all if the number of ranks has changed.

    PowerSGD is linear in the ranks' gradients, so the mean gives the same updates up to rounding.
    """
    if len(errors) == dist.get_world_size():
        return errors[dist.get_rank()]
    return torch.stack(errors).mean(0)
