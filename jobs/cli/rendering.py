"""The pieces that tables and trees are made of. Text from a job is never read as markup."""

import sys
from datetime import UTC, datetime, timedelta

from rich.console import Console
from rich.text import Text

from jobs.backend import Run, Status
from jobs.cli import terminal

_STYLES = {Status.COMPLETED: "green", Status.FAILED: "red", Status.CANCELED: "yellow"}


def console() -> Console:
    """Return a console so wide that a name or a path is never folded, and can be copied."""
    return Console(file=sys.stdout, width=10_000, soft_wrap=True, highlight=False)


def text(words: str, style: str = "") -> Text:
    """Return a user's words as one line of plain text."""
    return Text(terminal.as_line(words), style)


def number(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.6g}"


def status(run: Run) -> Text:
    return Text(run.status, _STYLES.get(run.status, ""))


def duration(run: Run) -> str:
    """Return the time from a job's creation to its end or to now, in parentheses."""
    if run.status.is_final and not run.ended:
        return ""
    elapsed = (run.ended or datetime.now(UTC)) - run.created
    return f"({timedelta(seconds=round(elapsed.total_seconds()))})"
