"""From a data folder to tensors."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageOps
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.data.transforms_factory import create_transform
from torch.utils.data import Dataset

from training.data.folders import read_folders
from training.data.images import Images, Splits
from training.data.shards import is_packed, read_shards
from training.errors import TrainingError

Transform = Callable[[Image.Image], torch.Tensor]


def read_splits(folder: Path, val_fraction: float, seed: int) -> Splits:
    folder = folder.resolve()  # messages then name the user's folder, not a link to it
    if not folder.is_dir():
        raise TrainingError(f"{folder} is not a folder. Point the data input at one.")
    splits = read_shards(folder) if is_packed(folder) else read_folders(folder)
    splits = splits.with_validation(val_fraction, seed)
    if len(splits.classes) < 2:
        raise TrainingError(
            f"{folder} has only the class {', '.join(splits.classes)}. A classifier needs two or "
            "more, each in a folder of its own."
        )
    if unknown := sorted(set(splits.val.labels) - set(splits.classes)):
        raise TrainingError(
            f"The validation images have classes that training lacks: {', '.join(unknown)}. "
            "Give the class folders the same names in both."
        )
    if not splits.val.labels:
        raise TrainingError(f"{folder} has too few images to hold any out. Add more to a class.")
    return splits


def preprocessing(image_size: int, augment: str) -> dict[str, Any]:
    """How an image is prepared for the trained model, in the words of timm's configuration."""
    return {
        "input_size": (3, image_size, image_size),
        "interpolation": "bilinear",
        "mean": IMAGENET_DEFAULT_MEAN,
        "std": IMAGENET_DEFAULT_STD,
        # Training on random crops enlarges things, which a centre crop makes up for.
        "crop_pct": 1.0 if augment == "none" else 0.875,
    }


def make_transform(image_size: int, augment: str, *, train: bool) -> Transform:
    transform: Transform = create_transform(
        **preprocessing(image_size, augment),
        is_training=train and augment != "none",
        scale=(0.35, 1.0),
        color_jitter=0.0,
        auto_augment="rand-m7-mstd0.5-inc1" if augment == "randaugment" else None,
    )
    return transform


class ImageDataset(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, images: Images, classes: Sequence[str], transform: Transform) -> None:
        self.images = images
        self.classes = classes
        self.transform = transform
        numbers = {name: number for number, name in enumerate(classes)}
        self.targets = [numbers[label] for label in images.labels]

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        try:
            with Image.open(io.BytesIO(self.images.read(index))) as file:
                image = ImageOps.exif_transpose(file).convert("RGB")
        except (OSError, Image.DecompressionBombError) as error:
            raise TrainingError(
                f"The image {self.images.names[index]} can't be read ({type(error).__name__}). "
                "Replace it or remove it."
            ) from None
        return self.transform(image), self.targets[index]
