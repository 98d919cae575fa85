"""Packed images as N x 28 x 28 x 1 floats, and their labels as text."""

import io
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

SHAPE = (28, 28, 1)


def read_images(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    shards = sorted(folder.glob(f"{split}-*.arrow"))
    if not shards:
        sys.exit(f"{folder} has no {split}-N.arrow. Pack your images with `amlstack data pack`.")
    table = pa.concat_tables(pa.ipc.open_file(str(shard)).read_all() for shard in shards)
    images = (Image.open(io.BytesIO(data)) for data in table["image"].to_pylist())
    pixels = np.stack([image.convert("L").resize(SHAPE[:2]) for image in images])
    return pixels[..., None].astype("float32") / 255, np.array(table["label"].to_pylist())
