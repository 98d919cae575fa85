"""Images packed into a few large Arrow IPC files, which a mounted datastore reads quickly.

A packed folder holds `SPLIT-NNNNN.arrow` files and, written last, `shards.json` that lists them.
Each row has `name`, `label` and `image`: the original file's bytes, never re-encoded. Data with no
split of its own is all in `train`, and is split when it is read, as its folders would be.
"""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from training.data.images import SHARD_INDEX, Images, Splits
from training.errors import TrainingError

FORMAT_VERSION = 1
SHARD_BYTES = 128 * 2**20
_BATCH_BYTES = 16 * 2**20  # what is in memory at a time while packing
_SCHEMA = pa.schema([("name", pa.string()), ("label", pa.string()), ("image", pa.large_binary())])


class ShardImages:
    """Labelled images that are rows of memory-mapped Arrow files."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files
        table = pa.concat_tables(
            [_SCHEMA.empty_table()]
            + [pa.ipc.open_file(pa.memory_map(str(file))).read_all() for file in files]
        )
        self.names: list[str] = table["name"].to_pylist()
        self.labels: list[str] = table["label"].to_pylist()
        self._images = table["image"]

    def read(self, index: int) -> bytes:
        image: bytes = self._images[index].as_py()
        return image

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned loader maps the files again instead of receiving a copy of them.
        return ShardImages, (self._files,)


def is_packed(folder: Path) -> bool:
    """Return whether `folder` holds a finished set of shards."""
    return (folder / SHARD_INDEX).is_file()


def read_shards(folder: Path) -> Splits:
    """Open a packed folder. Raise TrainingError if it is damaged or of a later format."""
    try:
        index = json.loads((folder / SHARD_INDEX).read_bytes())
        if index["format_version"] > FORMAT_VERSION:
            raise TrainingError(
                f"{folder} is packed in format {index['format_version']}, and this release reads "
                f"up to {FORMAT_VERSION}. Upgrade amlstack."
            )
        train, val = ([folder / name for name in index["splits"][key]] for key in ("train", "val"))
        return Splits(ShardImages(train), ShardImages(val))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise TrainingError(
            f"The packed data in {folder} is damaged ({error}). Pack or copy it again."
        ) from None


def write_shards(
    splits: Splits,
    folder: Path,
    shard_bytes: int = SHARD_BYTES,
    advance: Callable[[int], None] = lambda count: None,
) -> None:
    """Pack the images into `folder`, in files of about `shard_bytes` each.

    `advance` is called with the size in bytes of each batch that has been written.
    """
    folder.mkdir(parents=True, exist_ok=True)
    files: dict[str, list[str]] = {"train": [], "val": []}
    for split, images in (("train", splits.train), ("val", splits.val)):
        batches = _batches(images, min(shard_bytes, _BATCH_BYTES))
        for number, first in enumerate(batches):
            files[split].append(f"{split}-{number:05d}.arrow")
            with pa.ipc.new_file(str(folder / files[split][-1]), _SCHEMA) as writer:
                rest = itertools.islice(batches, max(0, shard_bytes // _BATCH_BYTES - 1))
                for batch in itertools.chain([first], rest):
                    writer.write_batch(batch)
                    advance(batch.nbytes)
    index = {"format_version": FORMAT_VERSION, "splits": files}
    (folder / SHARD_INDEX).write_text(json.dumps(index, indent=2) + "\n")


def _batches(images: Images, limit: int) -> Iterator[pa.RecordBatch]:
    """Yield the images in order, as record batches of about `limit` bytes."""
    rows: list[dict[str, str | bytes]] = []
    size = 0
    for index, (name, label) in enumerate(zip(images.names, images.labels, strict=True)):
        image = images.read(index)
        rows.append({"name": name, "label": label, "image": image})
        size += len(image)
        if size >= limit or index == len(images.labels) - 1:
            yield pa.RecordBatch.from_pylist(rows, _SCHEMA)
            rows, size = [], 0
