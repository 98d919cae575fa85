"""Training images as N x 3 x 32 x 32 bytes, and their labels as numbers."""

import io
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

SIDE = 32


def read_images(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    if batches := sorted(folder.rglob("data_batch_*.bin")):
        return read_cifar(batches)
    if shards := sorted(folder.glob("train-*.arrow")):
        return read_shards(shards)
    sys.exit(
        f"{folder} has neither CIFAR-10's data_batch_N.bin nor train-N.arrow. Unpack CIFAR-10's "
        "binary version there, or pack images with `amlstack data pack`."
    )


def read_cifar(files: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    """Each record is a byte for the label, and then the red, green and blue planes."""
    data = np.concatenate([np.fromfile(file, np.uint8) for file in files])
    records = data.reshape(-1, 1 + 3 * SIDE * SIDE)
    return records[:, 1:].reshape(-1, 3, SIDE, SIDE), records[:, 0]


def read_shards(files: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    table = pa.concat_tables(pa.ipc.open_file(str(file)).read_all() for file in files)
    images = (Image.open(io.BytesIO(data)) for data in table["image"].to_pylist())
    pixels = np.stack([image.convert("RGB").resize((SIDE, SIDE)) for image in images])
    _, labels = np.unique(table["label"].to_pylist(), return_inverse=True)
    return pixels.transpose(0, 3, 1, 2), labels
