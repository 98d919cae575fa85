"""Measure how long saving checkpoints holds up training."""

import contextlib
import time
from collections.abc import Iterator

import torch
from torch.distributed import ReduceOp

from training.tally import all_reduce


class CheckpointPauses:
    """The time that one rank has spent in the calls that save a checkpoint."""

    def __init__(self) -> None:
        self.count = 0
        self._seconds = self._seconds_in_epoch = 0.0

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        """Count the block as one pause."""
        started = time.perf_counter()
        yield
        seconds = time.perf_counter() - started
        self.count += 1
        self._seconds += seconds
        self._seconds_in_epoch += seconds

    def end_epoch(self, device: torch.device) -> dict[str, float]:
        """Return the slowest rank's pauses since the last call. Every rank must call this."""
        own = torch.tensor(self._seconds_in_epoch, device=device)
        self._seconds_in_epoch = 0.0
        return {"checkpoint_pause_seconds": all_reduce(own, ReduceOp.MAX).item()}

    def describe(self, seconds_trained: float, seconds_waited: float) -> str:
        """Return a sentence on what the run's checkpoints cost, with the wait for the last one."""
        return (
            f"Training paused for {self._seconds:.2f} s ({self._seconds / seconds_trained:.1%} of "
            f"its time) to save {self.count} checkpoint(s), and then waited "
            f"{seconds_waited:.2f} s for the last one to be written."
        )
