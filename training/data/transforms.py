"""timm's transforms, on arrays of bytes. `training.batches` normalises them, a batch at a time.

Random choices are drawn as timm draws them, so the same seeds give the same crop, flip and
operations as its `create_transform`.
"""

from typing import Any, Protocol

import cv2
import numpy as np
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.data.transforms import RandomResizedCropAndInterpolation
from timm.data.transforms_factory import create_transform

from training.data.decoding import Pixels, decode, decode_pixels
from training.data.randaugment import rand_augment

CROP_AREA, CROP_RATIO = (0.35, 1.0), (3 / 4, 4 / 3)
RANDAUGMENT = "rand-m7-mstd0.5-inc1"

cv2.setNumThreads(0)  # loaders are processes, and a pool of threads wouldn't survive their fork


def preprocessing(image_size: int, augment: str) -> dict[str, Any]:
    """Return how an image is prepared for a model trained from scratch, in timm's format."""
    return {
        "input_size": (3, image_size, image_size),
        "interpolation": "bilinear",
        "mean": IMAGENET_DEFAULT_MEAN,
        "std": IMAGENET_DEFAULT_STD,
        # Training on random crops enlarges things, which a centre crop makes up for.
        "crop_pct": 1.0 if augment == "none" else 0.875,
    }


class Transform(Protocol):
    """Turns an image file into the pixels for a model, in a fixed stage and a random one."""

    def load(self, data: bytes) -> Pixels:
        """Decode a file and do the work that is the same in every epoch, which can be cached."""

    def augment(self, pixels: Pixels) -> Pixels:
        """Apply the random part of the transform, leaving `pixels` unchanged."""


class CentreCrop:
    """Resizes an image and crops its centre.

    It uses timm's own resize, so that a saved model scores for its users what it scored here.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        self._resize, self._crop, *_ = create_transform(**config).transforms

    def load(self, data: bytes) -> Pixels:
        return np.array(self._crop(self._resize(decode(data))))

    def augment(self, pixels: Pixels) -> Pixels:
        return pixels


class RandomCrop:
    """Crops a random part of an image, mirrors it half of the time, and may apply RandAugment.

    `config` is the model's preprocessing. If it is given, its input size replaces `size`.
    """

    def __init__(
        self, size: int, *, randaugment: bool, config: dict[str, Any] | None = None
    ) -> None:
        config = config or preprocessing(size, "crop-flip")
        self._size = tuple(config["input_size"][1:])
        # These are the two filters that torch antialiases, and all that timm's weights ask for.
        self._filter = "bilinear" if config["interpolation"] == "bilinear" else "bicubic"
        self._randaugment = rand_augment(RANDAUGMENT, config["mean"]) if randaugment else None

    def load(self, data: bytes) -> Pixels:
        return decode_pixels(data)

    def augment(self, pixels: Pixels) -> Pixels:
        image = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)
        top, left, height, width = RandomResizedCropAndInterpolation.get_params(
            image, CROP_AREA, CROP_RATIO
        )
        # On bytes in channels-last order, this is Pillow's filter at four times its speed.
        # OpenCV's linear resize is a third faster, but doesn't antialias. Its area resize and the
        # Rust resizers are no faster than this, nor is a vertical pass first or a fourth channel.
        resized = torch.nn.functional.interpolate(
            image[..., top : top + height, left : left + width],
            self._size,
            mode=self._filter,
            antialias=True,
        )
        result: Any = resized.numpy()[0].transpose(1, 2, 0)
        if torch.rand(1).item() < 0.5:
            result = cv2.flip(result, 1)
        return np.asarray(self._randaugment(result) if self._randaugment else result)


def make_transform(
    image_size: int, augment: str, *, train: bool, config: dict[str, Any] | None = None
) -> Transform:
    """Return the transform for training or for validation. Only training is ever augmented.

    `config` is the model's preprocessing, by default that of a model trained from scratch.
    """
    config = config or preprocessing(image_size, augment)
    if train and augment != "none":
        return RandomCrop(image_size, randaugment=augment == "randaugment", config=config)
    return CentreCrop(config)
