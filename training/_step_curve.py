"""The loss and the learning rate within an epoch, read from the device without waiting for it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from amlstack_runtime import ShardedSampler
from training.tally import all_reduce

_POINTS_IN_AN_EPOCH, _MOST_STEPS_IN_A_POINT = 4, 50


class StepPoint(NamedTuple):
    """The learning rate of a step, and the whole job's mean loss since the point before."""

    step: int
    learning_rate: float
    step_loss: float


class StepCurve:
    """Collects a run's points. Every rank must make the same calls.

    Each point is added to `points` only when the next is made, so that no step waits for a GPU.
    """

    def __init__(self, device: torch.device, *, is_main: bool) -> None:
        self._is_main = is_main
        self.points: list[StepPoint] = []
        self._sums = torch.zeros(2, device=device)  # of the loss, and of the samples
        self._on_its_way: tuple[int, float, Tensor] | None = None
        self._arrived = torch.get_device_module(device).Event()

    def add_loss(self, loss: Tensor, samples: int) -> None:
        """Add one batch's mean loss to the next point."""
        self._sums[0] += loss.detach() * samples
        self._sums[1] += samples

    def end_step(self, sampler: ShardedSampler, optimizer: Optimizer) -> None:
        """Make a point if one is due, as it is at an epoch's last step.

        Call it before the sampler and the schedule move on.
        """
        done, steps = sampler.batches_done + 1, sampler.batches_per_epoch
        interval = min(math.ceil(steps / _POINTS_IN_AN_EPOCH), _MOST_STEPS_IN_A_POINT)
        if done % interval and done < steps:
            return
        self.catch_up()
        sums = all_reduce(self._sums).to("cpu", non_blocking=True, copy=True)
        self._arrived.record()
        rate = max(group["lr"] for group in optimizer.param_groups)
        self._on_its_way = sampler.epoch * steps + done, rate, sums
        self._sums.zero_()

    def catch_up(self) -> None:
        """List the point that is still on its way from the device, if there is one."""
        if self._on_its_way:
            self._arrived.synchronize()
            step, learning_rate, (loss, samples) = self._on_its_way
            self.points.append(StepPoint(step, learning_rate, float(loss / samples)))
            self._on_its_way = None

    def state_dict(self) -> dict[str, Any]:
        self.catch_up()
        points = torch.tensor(self.points, dtype=torch.float64)
        return {"points": points, "sums": all_reduce(self._sums.clone())}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.points = [StepPoint(int(step), *values) for step, *values in state["points"].tolist()]
        if self._is_main:  # the saved sums cover all ranks, so only one rank takes them
            self._sums.copy_(state["sums"])
