"""The training script's arguments."""

import argparse
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

STRATEGIES = ("ddp", "zero1", "zero2", "fsdp", "oss")


@dataclass(frozen=True)
class Options:
    """The parsed arguments. `parse_options` has their defaults and their help."""

    data: Path
    model: str
    image_size: int
    augment: str
    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    val_fraction: float
    precision: str
    strategy: str
    seed: int
    workers: int | None
    cache_gb: float | None
    compile: str | None
    max_unreadable: float
    checkpoints: Path | None
    checkpoint_seconds: float
    export: str | None
    output: Path


def parse_options(argv: Sequence[str] | None = None) -> Options:
    """Parse `argv`, which defaults to the process's own arguments."""
    parser = argparse.ArgumentParser(description="Train an image classifier.", allow_abbrev=False)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="class folders, packed shards or an archive")
    add("--model", default="resnetrs50", help="a timm architecture")
    add("--image-size", type=number(int, 8), default=224, help="in pixels")
    add("--augment", choices=["none", "crop-flip", "randaugment"], default="randaugment")
    add("--epochs", type=number(int, 1), default=30)
    add("--batch-size", type=number(int, 1), default=64, help="for each process")
    add("--lr", type=number(float, 0), default=1e-3, help="the peak of the one-cycle schedule")
    add("--weight-decay", type=number(float, 0), default=0.05)
    add("--val-fraction", type=number(float, 0, 1), default=0.2, help="if the data has no split")
    add("--precision", choices=["auto", "no", "fp16", "bf16"], default="auto")
    add("--strategy", choices=STRATEGIES, default="ddp", help="how the ranks share the work")
    add("--seed", type=number(int, 0, 2**31), default=42)
    add("--workers", type=number(int, 0), help="loader processes; by default the spare cores")
    add("--cache-gb", type=number(float, 0), help="for decoded images; by default what fits")
    add("--compile", metavar="BACKEND", help="torch.compile's back end, such as inductor")
    add("--max-unreadable", type=number(float, 0, 1), default=0.05, help="the share to skip")
    add("--checkpoints", type=Path, help="a folder to resume from and save to")
    add("--checkpoint-seconds", type=number(float, 0), default=300)
    add("--export", choices=["onnx"], help="also save the model in this format")
    add("--output", type=Path, default=Path("outputs"))
    return Options(**vars(parser.parse_args(argv)))


def number(kind: type[float], least: float, below: float = math.inf) -> Callable[[str], float]:
    """Return an argparse type for a number that is at least `least` and less than `below`."""

    def parse(text: str) -> float:
        value = kind(text)
        if not least <= value < below:
            upper = "" if below == math.inf else f" and below {below}"
            raise argparse.ArgumentTypeError(f"{text} must be at least {least}{upper}")
        return value

    parse.__name__ = kind.__name__  # argparse names it in "invalid int value"
    return parse
