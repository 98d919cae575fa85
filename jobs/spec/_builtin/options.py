"""The trainer's options, as its own parser knows them."""

import argparse
import functools
import importlib.util
import sys
from types import ModuleType

from jobs.shipped import PACKAGES_FOLDER

_OUTPUTS = ("checkpoints", "output")  # A job file connects these options to its outputs.
_REQUIRED = ("--data", ".")


@functools.cache
def option_names() -> tuple[str, ...]:
    """Return the names of the inputs that the trainer takes, in the order of its help."""
    return tuple(name for name in vars(_parser().parse_args(_REQUIRED)) if name not in _OUTPUTS)


def flag_of(name: str) -> str:
    """Return the trainer's flag for an input, such as `--batch-size` for `batch_size`."""
    return "--" + name.replace("_", "-")


def why_rejected(name: str, value: str) -> str | None:
    """Return the reason why the trainer would reject an input's value, or None if it wouldn't."""
    try:
        _parser().parse_args([*_REQUIRED, f"{flag_of(name)}={value}"])
    except argparse.ArgumentError as error:
        return error.message
    return None


def why_not_compressed(compression: str, strategy: str) -> str | None:
    """Return the reason why the trainer would reject two valid values together, or None."""
    reason: str | None = _module().why_not_compressed(compression, strategy)
    return reason


@functools.cache
def _parser() -> argparse.ArgumentParser:
    """Return the trainer's parser, which raises on a mistake rather than exiting."""
    parser: argparse.ArgumentParser = _module().argument_parser()
    parser.exit_on_error = False
    return parser


@functools.cache
def _module() -> ModuleType:
    """Load `training.options` by its path, since a user's own package `training` may hide ours."""
    file = PACKAGES_FOLDER / "training" / "options.py"
    spec = importlib.util.spec_from_file_location(f"{__name__}_of_training", file)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
