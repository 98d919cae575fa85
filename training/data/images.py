"""What every source of labelled images looks like to the trainer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


class Images(Protocol):
    @property
    def names(self) -> Sequence[str]:
        """Each image's path below the data folder, for messages."""

    @property
    def labels(self) -> Sequence[str]:
        """Each image's class name."""

    def read(self, index: int) -> bytes:
        """The image file's bytes."""


@dataclass(frozen=True)
class Splits:
    train: Images
    val: Images

    @property
    def classes(self) -> list[str]:
        """From the training names alone, so a class that validation lacks shifts no label."""
        return sorted(set(self.train.labels))
