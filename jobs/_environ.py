"""Change this process's environment for a moment, for a library that takes settings from there."""

import contextlib
import os
from collections.abc import Iterator


@contextlib.contextmanager
def restoring_variables(*names: str) -> Iterator[None]:
    """Put these variables back as they were when the block ends.

    The process may be a user's notebook, whose own code and child processes would inherit them.
    """
    before = {name: os.environ[name] for name in names if name in os.environ}
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(before)
