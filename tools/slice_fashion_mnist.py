"""Pack the first images of Fashion-MNIST as the quickstart's data.

apt-get install dataset-fashion-mnist
python -m tools.slice_fashion_mnist /usr/share/datasets/fashion-mnist
"""

import gzip
import io
import sys
from pathlib import Path

from PIL import Image

from training.data.images import Splits
from training.data.shards import write_shards

TARGET = Path(__file__).parents[1] / "jobs" / "builtin" / "fashion-mnist"
CLASSES = (
    *("t-shirt", "trouser", "pullover", "dress", "coat"),
    *("sandal", "shirt", "sneaker", "bag", "ankle-boot"),
)
SIDE = 28
IMAGE_HEADER_BYTES, LABEL_HEADER_BYTES = 16, 8


class IdxImages:
    def __init__(self, folder: Path, part: str, count: int) -> None:
        images = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
        labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
        self._pixels = images[IMAGE_HEADER_BYTES:]
        self.labels = [CLASSES[number] for number in labels[LABEL_HEADER_BYTES:][:count]]
        self.names = [f"{part}/{index:05d}.png" for index in range(count)]

    def read(self, index: int) -> bytes:
        pixels = self._pixels[index * SIDE**2 : (index + 1) * SIDE**2]
        png = io.BytesIO()
        Image.frombytes("L", (SIDE, SIDE), pixels).save(png, "PNG", optimize=True)
        return png.getvalue()


if __name__ == "__main__":
    source = Path(sys.argv[1])
    write_shards(Splits(IdxImages(source, "train", 6000), IdxImages(source, "t10k", 1000)), TARGET)
