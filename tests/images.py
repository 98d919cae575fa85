"""Small folders of JPEGs whose classes can be told apart."""

import random

from PIL import Image

COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}


def write_images(folder, count, classes=tuple(COLOURS), size=(40, 32)):
    """`count` images in all, dealt out to a folder for each class."""
    for number in range(count):
        name = classes[number % len(classes)]
        noise = random.Random(f"{folder.name}{number}").randbytes(3 * size[0] * size[1])
        image = Image.blend(
            Image.new("RGB", size, COLOURS.get(name, "grey")),
            Image.frombytes("RGB", size, noise),
            0.3,
        )
        (folder / name).mkdir(parents=True, exist_ok=True)
        image.save(folder / name / f"{number}.JPEG")
