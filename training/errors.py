"""Failures that the user can mend, reported without a traceback."""

import contextlib
from collections.abc import Iterator

from amlstack_runtime import TopologyError


class TrainingError(Exception):
    """Its message names the cause and the remedy."""


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except (TrainingError, TopologyError) as error:
        raise SystemExit(f"error: {error}") from None
