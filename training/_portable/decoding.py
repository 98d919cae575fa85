"""Decode an image file of any usual kind to RGB, in the same way for training and predicting."""

import contextlib
import io

from PIL import Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 80_000_000


def open_image(data: bytes, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Read the header of an unchecked file, and raise ValueError if it is too large to decode."""
    with contextlib.suppress(Image.DecompressionBombError):  # Pillow's own limit is higher
        image = Image.open(io.BytesIO(data))
        if image.width * image.height <= max_pixels:
            return image
    raise ValueError(f"it is over the limit of {max_pixels:,} pixels")


def decode(data: bytes) -> Image.Image:
    """Return an image file as upright 8-bit RGB, with any transparency laid over white."""
    return upright_rgb(Image.open(io.BytesIO(data)))


def upright_rgb(image: Image.Image) -> Image.Image:
    """Return an opened image as `decode` does."""
    image.load()  # Pillow reports damage only once, and the next block would hide that
    with contextlib.suppress(Exception):  # a camera's broken EXIF is no reason to lose the image
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # converting would clip 16 bits to white
        image = image.convert("I").point(lambda value: value / 257).convert("L")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def why_unreadable(error: Exception) -> str:
    """Return the reason to give for an image whose reading raised `error`."""
    if isinstance(error, UnidentifiedImageError):
        return "it isn't an image"
    if isinstance(error, OSError) and error.strerror:  # its whole text has the node's own path
        return error.strerror
    return str(error) or type(error).__name__
