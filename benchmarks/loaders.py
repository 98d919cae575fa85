"""The two loaders that bench_loading compares, and the JPEGs that they read.

Both run in this process on one thread, and end with normalised batches of floats. So our cost
includes the normalising, which a GPU would take over.
"""

import contextlib
import random
import time
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from timm.data.transforms_factory import create_transform
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

from amlstack_runtime import ShardedSampler, Topology
from benchmarks.harness import Sides
from training.batches import DeviceBatches
from training.data.cache import room_for_cache
from training.data.folders import read_folders
from training.data.loading import ImageDataset
from training.data.transforms import CROP_AREA, RANDAUGMENT, make_transform, preprocessing

IMAGES, BATCH, SIZE = 640, 32, 224
JPEG_SIZES = ((426, 320), (480, 320), (320, 426))
JPEG_QUALITY = 75  # Pillow's default
PHOTOGRAPHS = ("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg")  # public domain or CC0


def write_jpegs(folder: Path) -> None:
    """Write large crops of scikit-image's photographs, with a class for each photograph."""
    choose = random.Random(0)
    for name in PHOTOGRAPHS:
        photograph = Image.open(str(files("skimage") / "data" / name)).convert("RGB")
        target = folder / Path(name).stem
        target.mkdir()
        for number in range(IMAGES // len(PHOTOGRAPHS)):
            size = choose.choice(JPEG_SIZES)
            most = min(photograph.width / size[0], photograph.height / size[1])
            scale = most * choose.uniform(0.8, 1)
            width, height = scale * size[0], scale * size[1]
            left = choose.uniform(0, photograph.width - width)
            top = choose.uniform(0, photograph.height - height)
            part = photograph.resize(size, box=(left, top, left + width, top + height))
            part.save(target / f"{number}.jpg", quality=JPEG_QUALITY)


def timm_transform(size: int, augment: str, *, normalize: bool = True) -> Any:
    return create_transform(
        **preprocessing(size, augment),
        is_training=True,
        normalize=normalize,
        scale=CROP_AREA,
        color_jitter=None,  # type: ignore[arg-type]  # 0 would keep a step that does nothing
        auto_augment=RANDAUGMENT if augment == "randaugment" else None,
    )


def cost_of_an_epoch(batches: Iterable[Sequence[Tensor]]) -> float:
    start = time.process_time()
    count = sum(len(images) for images, _ in batches)
    return (time.process_time() - start) / count


def compare(folder: Path, augment: str, *, cached: bool) -> Sides:
    torch.set_num_threads(1)
    write_jpegs(folder)
    theirs = DataLoader(ImageFolder(folder, timm_transform(SIZE, augment)), BATCH, shuffle=True)

    splits = read_folders(folder)
    transform = make_transform(SIZE, augment, train=True)
    with contextlib.chdir(folder):
        room = room_for_cache() if cached else 0
        dataset = ImageDataset(splits.train, splits.classes, transform, cache_bytes=room)
    sampler = ShardedSampler(len(dataset), BATCH, Topology(0, 1))
    batches = DeviceBatches(dataset, sampler, torch.device("cpu"), workers=0)

    def ours() -> float:
        sampler.set_epoch(sampler.epoch + 1)
        return cost_of_an_epoch(batches)

    jpeg_bytes = sum(file.stat().st_size for file in folder.glob("*/*.jpg"))
    facts: dict[str, Any] = {"images": IMAGES, "mean_jpeg_kb": round(jpeg_bytes / IMAGES / 1e3)}
    if cached:
        facts["cost_of_the_epoch_that_fills_the_cache"] = round(ours(), 6)
    return Sides(lambda: cost_of_an_epoch(theirs), ours, facts)
