"""Failures that the user can mend, reported without a traceback."""

import contextlib
import errno
from collections.abc import Iterator

from amlstack_runtime import TopologyError
from amlstack_runtime.checkpoint_files import CheckpointError


class TrainingError(Exception):
    """Its message names the cause and the remedy."""


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except (CheckpointError, TopologyError, TrainingError) as error:
        raise SystemExit(f"error: {error}") from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise SystemExit(
            f"error: {error}. Checkpoints are intact: make room, and resume."
        ) from None
