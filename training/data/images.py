"""What every source of labelled images looks like to the trainer."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

SHARD_INDEX = "shards.json"  # here, so that packed data can be told without loading pyarrow


class Images(Protocol):
    @property
    def names(self) -> Sequence[str]:
        """Each image's path below the data folder, for messages."""

    @property
    def labels(self) -> Sequence[str]:
        """Each image's class name."""

    def read(self, index: int) -> bytes:
        """The image file's bytes."""


class Subset:
    def __init__(self, images: Images, indices: Sequence[int]) -> None:
        self._images, self._indices = images, indices
        self.names = [images.names[index] for index in indices]
        self.labels = [images.labels[index] for index in indices]

    def read(self, index: int) -> bytes:
        return self._images.read(self._indices[index])


@dataclass(frozen=True)
class Splits:
    train: Images
    val: Images  # empty where the data has no split of its own

    @property
    def classes(self) -> list[str]:
        """From the training names alone, so a class that validation lacks shifts no label."""
        return sorted(set(self.train.labels))

    def with_validation(self, fraction: float, seed: int) -> "Splits":
        """The data's own split, or else `fraction` of each class held out by seed."""
        if self.val.labels:
            return self
        by_class = defaultdict(list)
        for index, label in enumerate(self.train.labels):
            by_class[label].append(index)
        held_out = set()
        for label, indices in by_class.items():
            count = min(len(indices) - 1, max(1, round(len(indices) * fraction)))
            held_out.update(random.Random(f"{seed}/{label}").sample(indices, count))
        kept = [index for index in range(len(self.train.labels)) if index not in held_out]
        return Splits(Subset(self.train, kept), Subset(self.train, sorted(held_out)))
