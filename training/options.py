"""The training script's arguments.

This module imports nothing but the standard library, so that a job's inputs can be checked against
it before the job is submitted.
"""

import argparse
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import MISSING, dataclass, fields
from pathlib import Path

STRATEGIES = ("ddp", "zero1", "zero2", "fsdp", "oss")
COMPRESSIONS = ("none", "fp16", "powersgd")
_AUGMENTS = ("none", "crop-flip", "randaugment")
_PRECISIONS = ("auto", "no", "fp16", "bf16")
SIZE_FROM_SCRATCH = 224  # the images' size where no trained weights bring their own
VAL_FRACTION, MAX_UNREADABLE, SEED = 0.2, 0.05, 42  # the defaults, which packing shares
BASE_BATCH = 256  # the global batch for which `base_lr` is meant


@dataclass(frozen=True)
class Options:
    """The parsed arguments. `argument_parser` has their help, and the defaults that aren't here."""

    data: Path
    model: str
    image_size: int | None  # None stands for the size that the starting weights were trained at
    augment: str
    epochs: int
    batch_size: int
    lr: float | None  # None leaves it to `base_lr`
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
    labels: Path | None = None
    weights: Path | None = None
    base_lr: float | None = None
    body_lr_scale: float = 1.0
    label_smoothing: float = 0.0
    mixup: float = 0.0
    cutmix: float = 0.0
    drop_path: float = 0.0
    ema_decay: float = 0.0
    accumulation: int = 1
    clip_grad: float = 0.0
    class_weights: str | None = None
    patience: int = 0
    deterministic: bool = False
    compress_gradients: str = "none"
    powersgd_rank: int = 4

    def peak_lr(self, global_batch: int) -> float:
        """Return the schedule's peak: `lr`, or else `base_lr` scaled to the images of one update.

        The rate follows the batch's square root, as timm has it for Adam.
        """
        if self.lr is not None:
            return self.lr
        assert self.base_lr is not None
        return self.base_lr * math.sqrt(global_batch / BASE_BATCH)


def argument_parser() -> argparse.ArgumentParser:
    """Return the parser of the training script. Each flag is also an input of the built-in jobs."""
    parser = argparse.ArgumentParser(
        description="Train an image classifier.", allow_abbrev=False, formatter_class=_WithDefaults
    )
    at_least_0, share, count = number(float, 0), number(float, 0, 1), number(int, 1)

    add = parser.add_argument_group("the data").add_argument
    add("--data", type=Path, required=True, help="class folders, packed shards or an archive")
    add("--labels", type=Path, help="a CSV file of paths and classes, in place of class folders")
    add(
        "--val-fraction",
        type=share,
        default=VAL_FRACTION,
        help="the share of the images to validate on, if the data has no split",
    )
    add("--max-unreadable", type=share, default=MAX_UNREADABLE, help="the largest share to skip")
    add("--augment", choices=_AUGMENTS, default="randaugment", help="how to vary training images")

    add = parser.add_argument_group("the model").add_argument
    add("--model", default="resnetrs50", help="a timm name, or a saved model to start from")
    add("--weights", type=Path, help="a file or folder with the weights for a timm name")
    add("--image-size", type=number(int, 8), help="in pixels; by default the weights' own, or 224")

    add = parser.add_argument_group("the recipe").add_argument
    add("--epochs", type=count, default=30, help="the passes over the training images")
    add("--batch-size", type=count, default=64, help="the images in each process's batch")
    add("--accumulation", type=count, help="the batches that make one update")
    add("--lr", type=at_least_0, help="the schedule's peak learning rate; by default 0.001")
    add("--base-lr", type=at_least_0, help=f"without --lr, the peak for a batch of {BASE_BATCH}")
    add("--body-lr-scale", type=at_least_0, help="scales the pretrained layers' rate; 0 freezes")
    add("--weight-decay", type=at_least_0, default=0.05, help="AdamW's weight decay")
    add("--label-smoothing", type=share, help="spread this share of each label over all classes")
    add("--mixup", type=at_least_0, metavar="ALPHA", help="use mixup, with an alpha such as 0.2")
    add("--cutmix", type=at_least_0, metavar="ALPHA", help="use CutMix, with an alpha such as 1.0")
    add("--drop-path", type=share, metavar="RATE", help="stochastic depth's rate, such as 0.1")
    add("--ema-decay", type=share, help="average the weights over time, with a decay like 0.999")
    add("--clip-grad", type=at_least_0, metavar="NORM", help="clip the gradients to this norm")
    add("--class-weights", help="weigh the loss by class: balanced, or pairs such as cat=2,dog=0.5")
    add("--patience", type=number(int, 0), help="stop after this many epochs with no better model")
    add("--seed", type=number(int, 0, 2**31), default=SEED, help="seeds every random choice")

    add = parser.add_argument_group("the hardware").add_argument
    add("--precision", choices=_PRECISIONS, default="auto", help="no is fp32; auto suits the GPU")
    add("--strategy", choices=STRATEGIES, default="ddp", help="how the ranks share the work")
    add("--compress-gradients", choices=COMPRESSIONS, help="send less over a slow network")
    # Below rank 3, torch's hook never recovers from a gradient that is all zeros.
    add("--powersgd-rank", type=number(int, 3), help="a higher rank is more exact, and sends more")
    add("--workers", type=number(int, 0), help="loader processes; by default the spare cores")
    add("--cache-gb", type=at_least_0, help="the room for decoded images; by default what fits")
    add("--compile", metavar="BACKEND", help="torch.compile's back end, such as inductor")
    add("--deterministic", type=_boolean, nargs="?", const=True, help="repeatable GPU kernels only")

    add = parser.add_argument_group("the results").add_argument
    add("--checkpoints", type=Path, help="a folder to resume from and save to")
    add("--checkpoint-seconds", type=at_least_0, default=300, help="the time between checkpoints")
    add("--export", choices=["onnx"], help="also save the model in this format")
    add("--output", type=Path, default=Path("outputs"), help="the folder for the results")
    parser.set_defaults(**options_when_off())
    return parser


class _WithDefaults(argparse.ArgumentDefaultsHelpFormatter):
    """Ends a flag's help with its default, unless that is None, False or 0."""

    def _get_help_string(self, action: argparse.Action) -> str | None:
        return super()._get_help_string(action) if action.default else action.help


def options_when_off() -> dict[str, object]:
    """Return the defaults that Options has itself. Each of them turns its option off."""
    return {field.name: field.default for field in fields(Options) if field.default is not MISSING}


def parse_options(argv: Sequence[str] | None = None) -> Options:
    """Parse `argv`, which defaults to the process's own arguments."""
    parser = argument_parser()
    args = parser.parse_args(argv)
    conflict = why_not_compressed(args.compress_gradients, args.strategy)
    if conflict:
        parser.error(conflict)
    if args.lr is None and args.base_lr is None:
        args.lr = 1e-3
    is_from_scratch = args.weights is None and is_architecture(args.model)
    if args.image_size is None and is_from_scratch and not Path(args.model).exists():
        args.image_size = SIZE_FROM_SCRATCH
    return Options(**vars(args))


def why_not_compressed(compression: str, strategy: str) -> str | None:
    """Return the reason why a strategy can't compress its gradients so, or None if it can."""
    if compression == "none" or strategy == "ddp":
        return None
    return (
        f"The strategy {strategy} can't compress gradients. Use the strategy ddp, or set "
        "compress_gradients to none."
    )


def is_architecture(model: str) -> bool:
    """Return whether `model` is a bare timm name such as resnet18, rather than a tag or a path."""
    return re.fullmatch(r"\w+", model) is not None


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


def _boolean(text: str) -> bool:
    """Parse a boolean as YAML or Azure spells it."""
    if text.lower() in ("true", "yes", "on", "1"):
        return True
    if text.lower() in ("false", "no", "off", "0"):
        return False
    raise argparse.ArgumentTypeError(f"{text} must be true or false")
