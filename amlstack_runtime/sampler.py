"""Batches of sample indices that never overlap between ranks."""

from __future__ import annotations

import random
from collections.abc import Iterator

from amlstack_runtime.topology import Topology


class ShardedSampler:
    """One rank's batches, for a DataLoader's `batch_sampler`.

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

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return -(-len(self._positions()) // self.batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        order = list(range(self.size))
        if self.train:
            random.Random(f"{self.seed}/{self.epoch}").shuffle(order)
        positions = self._positions()
        for start in range(0, len(positions), self.batch_size):
            yield [order[position] for position in positions[start : start + self.batch_size]]

    def _positions(self) -> range:
        world_size = self.topology.world_size
        left_out = self.size % (self.batch_size * world_size) if self.train else 0
        return range(self.topology.rank, self.size - left_out, world_size)
