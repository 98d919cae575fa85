"""The trainer on two isolated nodes with a slow link: what sending fewer gradients gains.

Each side is a whole job. Its cost comes from the trainer's own `samples_per_second`, as the median
over all epochs but the first, so starting, validating and saving don't count.
"""

import functools
import json
import math
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.bench_training import DATA
from benchmarks.harness import Sides, benchmark
from tools.measure_finetuning import run_python, write_class_folders
from training.data.shards import read_shards
from training.model import create_model

MODEL, CLASSES, SIZE, BATCH = "resnet18", 10, 28, 32  # enough weights for several of DDP's buckets
NODES, MEGABITS = 2, 150
BATCHES_IN_AN_EPOCH, EPOCHS = 4, 3
INPUTS = {
    "data": "data",
    "model": MODEL,
    "image_size": SIZE,
    "batch_size": BATCH,
    "epochs": EPOCHS,
    "checkpoint_seconds": 3600,
}


def write_images(folder: Path) -> None:
    """Write as many of the quickstart's images as one epoch needs, and a few to validate on."""
    splits = read_shards(DATA)
    per_class = math.ceil(BATCHES_IN_AN_EPOCH * BATCH * NODES / CLASSES)
    write_class_folders(splits.train, folder / "train", per_class)
    write_class_folders(splits.val, folder / "val", per_class=2)


def batch_seconds(folder: Path, nodes: int, **inputs: object) -> float:
    """Run the job in `folder`, and return the seconds in which a node gets through one batch."""
    flags = [
        *(f"--nodes={nodes}", "--isolate", f"--link={MEGABITS}mbit", "--json"),
        "--set=environment_variables.OMP_NUM_THREADS=1",  # so that a lone node computes no faster
        *(f"--set=inputs.{name}={value}" for name, value in (INPUTS | inputs).items()),
    ]
    run = json.loads(run_python(folder, "-m", "jobs", "submit", "quickstart", *flags))
    lines = Path(run["dir"], "outputs/metrics.jsonl").read_text().splitlines()[1:]
    speed: float = statistics.median(json.loads(line)["samples_per_second"] for line in lines)
    return BATCH * nodes / speed


@functools.cache
def compute_seconds() -> float:
    """Return the time of a step on one node, which sends nothing. All rows share this figure."""
    with tempfile.TemporaryDirectory() as folder:
        write_images(Path(folder, "data"))
        return batch_seconds(Path(folder), nodes=1)


def predicted_efficiency(step: float, gradient_bytes: float) -> str:
    """Return the range that the formula in docs/performance.md gives."""
    sending = 2 * (NODES - 1) / NODES * gradient_bytes / (MEGABITS * 1e6 / 8)
    least, most = step / (step + sending), step / (step / 3 + max(2 * step / 3, sending))
    return f"{least:.1%} to {most:.1%}"


def against_plain_ddp(folder: Path, bytes_a_weight: int | None, **inputs: Any) -> Iterator[Sides]:
    """Yield the job without these inputs and with them. PowerSGD has no `bytes_a_weight`."""
    write_images(folder / "data")
    weights = sum(each.numel() for each in create_model(MODEL, CLASSES, SIZE).parameters())
    compute = compute_seconds()
    facts = {
        "job": f"{MODEL}, {weights * 4 / 1e6:.1f} MB of gradients, batches of {BATCH} at "
        f"{SIZE} px, {NODES} nodes of one thread, {MEGABITS} Mbit/s",
        "step_on_one_node_s": round(compute, 3),
        "baseline_efficiency_predicted": predicted_efficiency(compute, weights * 4),
    }
    if bytes_a_weight:
        step = compute * inputs.get("accumulation", 1)
        facts["our_efficiency_predicted"] = predicted_efficiency(step, weights * bytes_a_weight)

    def cost(side: str, **inputs: object) -> float:
        seconds = batch_seconds(folder, NODES, **inputs)
        facts[f"{side}_efficiency_measured"] = f"{compute / seconds:.1%}"
        return 1000 * seconds / (BATCH * NODES)

    yield Sides(lambda: cost("baseline"), lambda: cost("our", **inputs), facts)


@benchmark("gradients-fp16", unit="ms a sample", target=1.7, rounds=1)
def fp16(folder: Path) -> Iterator[Sides]:
    yield from against_plain_ddp(folder, 2, compress_gradients="fp16")


@benchmark("gradients-powersgd", unit="ms a sample", target=3, rounds=1)
def powersgd(folder: Path) -> Iterator[Sides]:
    yield from against_plain_ddp(folder, None, compress_gradients="powersgd")


@benchmark("gradients-accumulation", unit="ms a sample", target=2.5, rounds=1)
def accumulation(folder: Path) -> Iterator[Sides]:
    yield from against_plain_ddp(folder, 4, accumulation=4)
