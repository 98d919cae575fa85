"""Print results to standard output and all else to standard error, with no control characters."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any, TextIO

from jobs.findings import Finding, Level, refusal

_STYLING = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COLOURS = {Level.ERROR: "31", Level.WARNING: "33", Level.NOTE: "2"}


class ExitStatus(IntEnum):
    """How a command ends. Scripts rely on these numbers."""

    OK = 0
    JOB_FAILED = 1
    REFUSED = 2
    LOST_SIGHT = 3  # a job was or may have been submitted, and its end wasn't reported
    INTERRUPTED = 130
    OUTPUT_CLOSED = 141  # as a shell reports SIGPIPE


def as_text(text: str) -> str:
    """Return text without the sequences that could restyle, retitle or rewrite a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], _STYLING.sub("", text))


def as_line(text: str) -> str:
    """Return text that is safe for a terminal and has no line break."""
    return as_text(text).replace("\r", r"\r").replace("\n", r"\n")


def say(text: str) -> None:
    """Print a message that isn't the command's result to standard error."""
    sys.stderr.write(as_text(text) + "\n")
    sys.stderr.flush()


def ask_to_go_on(purpose: str, warning: str = "") -> bool:
    """Ask a yes-or-no question, after any `warning`. Without a terminal, refuse and name --yes.

    `purpose` says what --yes would do, as in "accept the cost".
    """
    if not (sys.stdin and sys.stdin.isatty()):
        raise refusal("--yes", f"There is no terminal to ask on. Add this flag to {purpose}.")
    if warning:
        say(warning)
    sys.stderr.write("Go on? [y/N] ")
    sys.stderr.flush()
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def report(findings: Iterable[Finding]) -> None:
    """Print a line for each finding to standard error, in colour on a terminal."""
    colour = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    for finding in findings:
        line = as_line(str(finding))
        sys.stderr.write(
            f"\x1b[{_COLOURS[finding.level]}m{line}\x1b[0m\n" if colour else f"{line}\n"
        )


def findings_as_data(findings: Iterable[Finding]) -> list[dict[str, str]]:
    return [{"level": f.level, "where": f.where, "message": f.message} for f in findings]


def print_result(text: str) -> None:
    sys.stdout.write(as_text(text) + "\n")


def print_json(data: dict[str, Any]) -> None:
    sys.stdout.write(json.dumps(data, indent=2) + "\n")


def discard(stream: TextIO) -> None:
    """Send a broken stream's output nowhere, or flushing it at exit would fail again."""
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


@contextlib.contextmanager
def unless_broken(stream: TextIO) -> Iterator[None]:
    """Surround writes to a stream, and give up on it if it is closed or its disk is full."""
    try:
        yield
        stream.flush()
    except OSError:
        discard(stream)
