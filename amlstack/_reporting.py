"""Send a client's progress and findings to the logger, and turn file errors into refusals."""

import contextlib
import logging
from collections.abc import Callable, Iterator

from jobs.findings import Finding, Level, RefusedError, refusal
from jobs.progress import Progress

_LOG_LEVELS = {Level.ERROR: logging.ERROR, Level.WARNING: logging.WARNING, Level.NOTE: logging.INFO}

_logger = logging.getLogger("amlstack")
_logger.addHandler(logging.NullHandler())  # or Python would print warnings itself


class ProgressMessages(Progress):
    """Hands each message, and the start of each long piece of work, to a function."""

    def __init__(self, on_message: Callable[[str], object]) -> None:
        self._on_message = on_message

    def say(self, text: str) -> None:
        self._on_message(text)

    @contextlib.contextmanager
    def waiting(self, label: str) -> Iterator[None]:
        self.say(label)
        yield

    @contextlib.contextmanager
    def transfer(self, label: str, total_bytes: int | None) -> Iterator[Callable[[int], None]]:
        self.say(label)
        yield lambda count: None


def log_message(text: str) -> None:
    _logger.info("%s", text)


def log_finding(finding: Finding) -> None:
    _logger.log(_LOG_LEVELS[finding.level], "%s", finding)


def as_refusal(error: OSError) -> RefusedError:
    """Return a file's or a folder's error as a refusal, with its path and a remedy."""
    return refusal(
        str(error.filename or ""),
        f"{error.strerror or error}. Check the path, its permissions and the free space.",
    )


@contextlib.contextmanager
def refusing_file_errors() -> Iterator[None]:
    """Turn an OSError into a refusal, so that a caller has one kind of error to catch."""
    try:
        yield
    except (BrokenPipeError, TimeoutError):  # the caller's closed output, and the caller's timeout
        raise
    except OSError as error:
        raise as_refusal(error) from error
