"""Training images from JPEGs, against ImageFolder with timm's transforms."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Sides, benchmark

UNIT = "CPU-seconds an image"


def _sides(folder: Path, augment: str, *, cached: bool) -> Sides:
    from benchmarks.loaders import compare  # here, so that other benchmarks load no torch

    return compare(folder, augment, cached=cached)


@benchmark("loading-randaugment", unit=UNIT, target=2)
def randaugment(folder: Path) -> Iterator[Sides]:
    yield _sides(folder, "randaugment", cached=False)


@benchmark("loading-crop-flip", unit=UNIT, target=3)
def crop_flip(folder: Path) -> Iterator[Sides]:
    yield _sides(folder, "crop-flip", cached=False)


@benchmark("loading-cached", unit=UNIT, target=8)
def cached(folder: Path) -> Iterator[Sides]:
    yield _sides(folder, "crop-flip", cached=True)
