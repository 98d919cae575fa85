"""Read a data folder, and serve its images as tensors."""

import hashlib
import json
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import Dataset

from training.data._node import shared_folder
from training.data._sources import read_labelled
from training.data.archives import unpack
from training.data.cache import open_cache
from training.data.decoding import Pixels, without_unreadable
from training.data.images import Images, Splits
from training.data.transforms import Transform
from training.errors import TrainingError
from training.options import MAX_UNREADABLE

SampleKey = tuple[int, int]  # the epoch, and the index


def open_data(path: Path) -> Path:
    """Return the folder that holds the data at `path`, unpacking it if it is an archive.

    Every rank must call this. A node unpacks an archive once, and keeps the folder until the last
    of its ranks ends.
    """
    path = path.resolve()  # messages then name the user's folder, not a link to it
    if path.is_dir():
        return path
    if not path.is_file():
        raise TrainingError(f"{path} is not there. Point the data input at a folder.")
    return shared_folder("unpacked", lambda target: unpack(path, target))


def read_splits(
    folder: Path,
    val_fraction: float,
    seed: int,
    max_unreadable: float = MAX_UNREADABLE,
    labels: Path | None = None,
) -> Splits:
    """Return the training and validation images of class folders, shards or an archive of either.

    The CSV file `labels`, or the data's own, may stand in for the class folders. Unreadable images
    are left out. Data that a classifier can't train on raises TrainingError.
    """
    folder = folder.resolve()
    splits = read_labelled(open_data(folder), labels)
    splits = without_unreadable(splits, max_unreadable).with_validation(val_fraction, seed)
    if len(splits.classes) < 2:
        raise TrainingError(
            f"{folder} has only the class {', '.join(splits.classes)}. A classifier needs two or "
            "more, each in a folder of its own or named in a CSV file of labels."
        )
    unknown = sorted(set(splits.val.labels) - set(splits.classes))
    if unknown:
        raise TrainingError(
            f"The validation images have classes that training lacks: {', '.join(unknown)}. "
            "Give the classes the same names in both."
        )
    if not splits.val.labels:
        raise TrainingError(
            f"{folder} has too few images to hold any out for validation. Add more to a class."
        )
    return splits


class ImageDataset(Dataset[tuple[torch.Tensor, int]]):
    """Serves an augmented image and its class number for each `(epoch, index)` key.

    The augmentation depends on the seed, the epoch and the sample alone. The image is `Pixels` as a
    tensor. Up to `cache_bytes` of images are decoded only once. With `share_cache`, every rank must
    make the same data set, and the ranks of a node pool their bytes in one cache.
    """

    def __init__(
        self,
        images: Images,
        classes: Sequence[str],
        transform: Transform,
        seed: int = 0,
        cache_bytes: int = 0,
        *,
        share_cache: bool = False,
    ) -> None:
        self.images = images
        self.classes = classes
        self.transform = transform
        self.seed = seed
        numbers = {name: number for number, name in enumerate(classes)}
        self.targets = [numbers[label] for label in images.labels]
        self.cache = open_cache(self._load, len(self), cache_bytes, shared=share_cache)

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, key: SampleKey) -> tuple[torch.Tensor, int]:
        epoch, index = key
        # timm's transforms draw from all three generators.
        random.seed(f"{self.seed}/{epoch}/{index}")
        np.random.seed(random.getrandbits(32))
        torch.default_generator.manual_seed(random.getrandbits(63))
        return torch.from_numpy(self.transform.augment(self._load_once(index))), self.targets[index]

    def __getitems__(self, keys: Sequence[SampleKey]) -> list[tuple[torch.Tensor, int]]:
        # With no workers this runs in the model's process, and must not change its dropout's draws.
        with torch.random.fork_rng(devices=[]):
            return [self[key] for key in keys]

    def _load(self, index: int) -> Pixels:
        return self.transform.load(self.images.read(index))

    def _load_once(self, index: int) -> Pixels:
        if not self.cache:
            return self._load(index)
        pixels = self.cache.get(index)
        if pixels is None:
            pixels = self._load(index)
            self.cache.put(index, pixels)
        return pixels


def fingerprint(splits: Splits) -> str:
    """Return a short text that identifies the data, so that a resumed run notices a change.

    It covers all names and labels, but the bytes of only a few images, as all would take too long.
    """
    digest = hashlib.sha256()
    for images in (splits.train, splits.val):
        digest.update(json.dumps([list(images.names), list(images.labels)]).encode())
        for index in range(0, len(images.labels), max(1, len(images.labels) // 16)):
            digest.update(images.read(index))
    return f"{len(splits.train.labels)} images ({digest.hexdigest()[:12]})"
