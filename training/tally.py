"""A run's figures, added up on the device and over all ranks, so that no step waits for them."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_NO_STEP = 2**62


@dataclass(frozen=True)
class EpochResult:
    """One epoch's figures for the whole job; every rank has the same."""

    epoch: int
    metrics: dict[str, float]


def over_ranks(tensor: Tensor, operation: Any = dist.ReduceOp.SUM) -> Tensor:
    if dist.is_initialized():
        dist.all_reduce(tensor, operation)
    return tensor


class Tally:
    """Every rank must make the same calls."""

    def __init__(self, device: torch.device, *, is_main: bool) -> None:
        self.results: list[EpochResult] = []
        # The last epoch's: a row for each true class, and a column for each predicted one.
        self.confusion = torch.zeros(0, 0)
        self._device, self._is_main = device, is_main
        self._first_bad_step = torch.tensor(_NO_STEP, device=device)
        self._last_answer = torch.tensor(_NO_STEP)
        self._answer_arrived = torch.get_device_module(device).Event()
        self._start_epoch()

    def add_step(self, step: int, loss: Tensor, samples: int) -> None:
        self._loss_sum += loss.detach() * samples
        self._samples += samples
        self._first_bad_step = self._first_bad_step.minimum(
            torch.where(loss.isfinite(), _NO_STEP, step)
        )

    def first_bad_step(self) -> int | None:
        """The first at which any rank's loss wasn't finite."""
        step = int(over_ranks(self._first_bad_step, dist.ReduceOp.MIN))
        return None if step == _NO_STEP else step

    def first_bad_step_as_last_asked(self) -> int | None:
        """The answer to the call before this one, which a GPU has had the time to send."""
        self._answer_arrived.synchronize()
        step = int(self._last_answer)
        latest = over_ranks(self._first_bad_step, dist.ReduceOp.MIN)
        self._last_answer = latest.to("cpu", non_blocking=True, copy=True)
        self._answer_arrived.record()
        return None if step == _NO_STEP else step

    def end_epoch(self, seconds: float, waited: float, val_loss: float, confusion: Tensor) -> None:
        """The times are this rank's; the validation's sum and counts are the whole job's."""
        loss, samples = self._totals()
        own = [self._samples - self._samples_before_restart, seconds, waited, 1]
        timed, seconds, waited, ranks = over_ranks(self._loss_sum.new_tensor(own)).tolist()
        val_samples = int(confusion.sum())
        accuracy = int(confusion.trace()) / val_samples
        earlier = [result.metrics["val_accuracy"] for result in self.results]
        metrics = {
            "train_loss": loss / samples,
            "val_loss": val_loss / val_samples,
            "val_accuracy": accuracy,
            "best_val_accuracy": max([accuracy, *earlier]),
            "val_samples": val_samples,
            "samples_per_second": timed / (seconds / ranks),
            "data_wait_share": waited / seconds,
        }
        self.results.append(EpochResult(len(self.results) + 1, metrics))
        self.confusion = confusion
        self._start_epoch()

    def state_dict(self) -> dict[str, Any]:
        loss, samples = self._totals()
        results = [dataclasses.asdict(result) for result in self.results]
        return {"results": results, "confusion": self.confusion, "loss": loss, "samples": samples}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.results = [EpochResult(**result) for result in state["results"]]
        self.confusion = state["confusion"]
        if self._is_main:  # they are sums over all ranks
            self._start_epoch(state["loss"], state["samples"])

    def _start_epoch(self, loss: float = 0, samples: float = 0) -> None:
        self._loss_sum = torch.tensor(loss, dtype=torch.float64, device=self._device)
        self._samples = self._samples_before_restart = samples

    def _totals(self) -> list[float]:
        own = torch.stack([self._loss_sum, self._loss_sum.new_tensor(self._samples)])
        return over_ranks(own).tolist()
