"""Decode image files of any usual kind to RGB, and find those that can't be read."""

import contextlib
import io
import logging

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image

from training._portable.decoding import MAX_PIXELS as MAX_PIXELS
from training._portable.decoding import decode as decode
from training._portable.decoding import open_image, why_unreadable
from training._printable import printable
from training.data._scanning import scan
from training.data.images import Images, Splits, Subset
from training.errors import TrainingError

_MAX_LISTED = 50
_METADATA_MARKER = b"\xff\xe1"  # APP1, which starts both EXIF and XMP
log = logging.getLogger("training")

Pixels = NDArray[np.uint8]  # rows, columns, RGB


def decode_pixels(data: bytes) -> Pixels:
    """Return the pixels of `decode`. For speed, an ordinary JPEG goes straight to an array."""
    with contextlib.suppress(Exception):  # fall back to Pillow, which has read every image once
        _, _, colours, _ = simplejpeg.decode_jpeg_header(data)
        if colours in ("YCbCr", "Gray") and _is_upright(data):
            # Decoding only the crop would save a quarter, but needs the system's libjpeg-turbo 3
            # and couldn't fill the cache. Scaled decoding doesn't apply at the usual sizes.
            pixels: Pixels = simplejpeg.decode_jpeg(data)
            return pixels
    return np.array(decode(data))


def _is_upright(jpeg: bytes) -> bool:
    """Return whether a JPEG needs no turning or mirroring for its EXIF orientation."""
    if _METADATA_MARKER not in jpeg:  # this search is far quicker than parsing the header
        return True
    return bool(Image.open(io.BytesIO(jpeg)).getexif().get(ExifTags.Base.Orientation, 1) == 1)


def without_unreadable(splits: Splits, most_share: float) -> Splits:
    """Return the splits without their unreadable images, which may be at most `most_share`.

    Every rank calls this, reads its share of the images, and gets the same result. A bad image that
    is found now can't stop one rank mid-epoch while the others wait for it.
    """
    found = [_problems(splits.train), _problems(splits.val)]
    lines = [
        printable(f"  {images.names[index]}: {problem}")
        for images, problems in zip((splits.train, splits.val), found, strict=True)
        for index, problem in sorted(problems.items())
    ]
    if not lines:
        return splits
    total = len(splits.train.labels) + len(splits.val.labels)
    listed = f"{len(lines)} of {total} images can't be read"
    listing = "\n".join(lines[:_MAX_LISTED])
    if len(lines) > _MAX_LISTED:
        listing += "\n  ..."
    if len(lines) > most_share * total:
        raise TrainingError(
            f"These are unreadable:\n{listing}\n{listed}, which is over {most_share:.0%}. "
            "Fix or remove them, or raise max_unreadable."
        )
    log.warning(f"{listed}, and are skipped:\n{listing}")
    train, val = (
        Subset(images, [index for index in range(len(images.labels)) if index not in problems])
        for images, problems in zip((splits.train, splits.val), found, strict=True)
    )
    emptied = sorted(set(splits.classes) - set(train.labels))
    if emptied:
        raise TrainingError(
            f"No image of {', '.join(emptied)} can be read. Fix or remove the class."
        )
    return Splits(train, val)


def _problems(images: Images) -> dict[int, str]:
    """Return why each unreadable image can't be read, by index. The ranks share the reading."""
    return {index: problem for index, problem in enumerate(scan(images, _problem)) if problem}


def _problem(images: Images, index: int) -> str | None:
    """Return why the image can't be read, or None if it can."""
    try:
        with open_image(images.read(index), MAX_PIXELS) as image:
            image.draft(None, (1, 1))  # a JPEG at an eighth of its size still reads every byte
            image.load()
    except Exception as error:  # each of Pillow's decoders has errors of its own
        return why_unreadable(error)
    return None
