"""Pack class folders into shards, as mounts crawl on small files."""

import tempfile
from pathlib import Path

from jobs.findings import refusal
from jobs.progress import Progress
from training.data import archives
from training.errors import TrainingError


def unpack(archive: Path, target: Path, where: str) -> None:
    try:
        archives.unpack(archive, target)
    except TrainingError as error:
        raise refusal(where, str(error)) from None


def pack_images(source: Path, target: Path, where: str, progress: Progress) -> int:
    """From a folder or an archive of one. `target` appears only when whole. Returns the count."""
    # Imported here, as pyarrow takes a while.
    from training.data.folders import read_folders
    from training.data.shards import write_shards

    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".packing-", dir=target.parent) as scratch:
        folder = source
        if source.is_file():
            with progress.waiting(f"Unpacking {where}"):
                unpack(source, folder := Path(scratch, "unpacked"), where)
        try:
            splits = read_folders(folder)
        except TrainingError as error:
            raise refusal(
                where, str(error).replace(str(Path(scratch, "unpacked")), where)
            ) from None
        count = len(splits.train.labels) + len(splits.val.labels)
        label = f"Packing {count} images of {len(splits.classes)} classes"
        with progress.transfer(label, None) as advance:
            write_shards(splits, Path(scratch, "packed"), advance=advance)
        Path(scratch, "packed").rename(target)
    return count
