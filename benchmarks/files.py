"""Made-up projects and images."""

import json
import os
import random
from pathlib import Path

from PIL import Image

ENVIRONMENT = "environment: {image: python}\n"


def write_code(folder: Path, count: int) -> None:
    for number in range(count):
        file = folder / f"package_{number // 100}" / f"module_{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"VALUE = {number}\n" * 150)


def write_chain(folder: Path, count: int) -> None:
    """Write job.yml as a pipeline whose steps do nothing, each after the one before it."""
    step = {"command": "ls", "environment": {"image": "python"}, "outputs": {"o": None}}
    inputs = [{}, *({"i": f"${{{{parent.jobs.s{n}.outputs.o}}}}"} for n in range(count - 1))]
    steps = {f"s{n}": step | {"inputs": inputs[n]} for n in range(count)}
    (folder / "job.yml").write_text(json.dumps({"jobs": steps}))


def write_images(folder: Path, count: int, side: int) -> None:
    """Write ten classes of JPEGs. Most are hard links, so that gigabytes take no time to make."""
    for number in range(count):
        file = folder / f"class_{number % 10}" / f"{number}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        if number >= 10:
            os.link(file.with_stem(str(number % 10)), file)
            continue
        noise = Image.frombytes("RGB", (side, side), random.Random(number).randbytes(3 * side**2))
        noise.save(file, "JPEG", quality=90)
