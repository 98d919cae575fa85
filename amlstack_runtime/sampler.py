"""Batches of sample indices that never overlap between ranks, and that resume mid-epoch."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping

from amlstack_runtime.topology import Topology


class ShardedSampler:
    """Yields one rank's batches of indices. Pass it as a DataLoader's `batch_sampler`.

    For training, the order depends on the seed and the epoch alone, and a last incomplete global
    batch is left out so that all ranks take as many steps. With `train=False` nothing is shuffled,
    left out or repeated, so ranks may get different numbers of batches.
    """

    def __init__(
        self, size: int, batch_size: int, topology: Topology, *, seed: int = 0, train: bool = True
    ) -> None:
        if batch_size < 1:
            raise ValueError(f"The batch size is {batch_size}, but must be 1 or more.")
        if train and size < batch_size * topology.world_size:
            raise ValueError(
                f"{size} samples don't fill one batch of {batch_size} on each of "
                f"{topology.world_size} ranks. Use a smaller batch or fewer processes."
            )
        self.size = size
        self.batch_size = batch_size
        self.topology = topology
        self.seed = seed
        self.train = train
        self.epoch = 0
        self.batches_done = 0

    def set_epoch(self, epoch: int) -> None:
        """Move to the start of `epoch`. If that is the current epoch, keep the position in it."""
        if epoch != self.epoch:
            self.epoch, self.batches_done = epoch, 0

    def advance(self) -> None:
        """Count one batch as done. Call it after each step.

        The sampler can't count by itself, because a loader asks for batches ahead of their use.
        """
        self.batches_done += 1

    @property
    def batches_per_epoch(self) -> int:
        """The number of batches that this rank gets in a whole epoch."""
        return -(-len(self._positions()) // self.batch_size)

    def __len__(self) -> int:
        """Return the number of batches that are left in this epoch."""
        return max(0, self.batches_per_epoch - self.batches_done)

    def __iter__(self) -> Iterator[list[int]]:
        order = list(range(self.size))
        if self.train:
            random.Random(f"{self.seed}/{self.epoch}").shuffle(order)
        positions = self._positions()[self.batches_done * self.batch_size :]
        return (
            [order[position] for position in positions[start : start + self.batch_size]]
            for start in range(0, len(positions), self.batch_size)
        )

    def state_dict(self) -> dict[str, int]:
        """Return the position in the data, which is the same on every rank."""
        return {
            "size": self.size,
            "seed": self.seed,
            "global_batch": self.batch_size * self.topology.world_size,
            "epoch": self.epoch,
            "batches_done": self.batches_done,
        }

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Restore a saved position.

        On another number of ranks, the batch size changes so that the global batch stays the same.
        """
        global_batch, ranks = state["global_batch"], self.topology.world_size
        if state["size"] != self.size:
            raise ValueError(
                f"It was saved for {state['size']} samples, and this data has {self.size}."
            )
        if global_batch % ranks:
            fitting = [str(n) for n in range(1, global_batch + 1) if global_batch % n == 0]
            raise ValueError(
                f"Its global batch of {global_batch} can't be shared by {ranks} processes. "
                f"Use one of these numbers of processes: {', '.join(fitting)}."
            )
        self.batch_size, self.seed = global_batch // ranks, state["seed"]
        self.epoch, self.batches_done = state["epoch"], state["batches_done"]

    def _positions(self) -> range:
        """Return the positions in the epoch's order that belong to this rank."""
        world_size = self.topology.world_size
        left_out = self.size % (self.batch_size * world_size) if self.train else 0
        return range(self.topology.rank, self.size - left_out, world_size)
