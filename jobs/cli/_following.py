"""Print a job's log as it grows, and say how the job ended."""

import argparse
from typing import TYPE_CHECKING, Self, TextIO

from amlstack import Run, Status
from amlstack._stack import address_of, command_on_stack
from jobs.cli import terminal
from jobs.cli.terminal import ExitStatus

if TYPE_CHECKING:
    from amlstack._stack import Address


def exit_status(run: Run) -> ExitStatus:
    """Return the command's exit status for a job that has ended."""
    return ExitStatus.OK if run.status is Status.COMPLETED else ExitStatus.JOB_FAILED


def address_in(args: argparse.Namespace) -> "Address | None":
    """Return the workspace that the flags name, if any. An older program's `args` lack them."""
    flags = ("resource_group", "workspace_name", "subscription")
    return address_of(*(getattr(args, flag, None) for flag in flags))


def command_for(args: argparse.Namespace, *words: str) -> str:
    """Return an `amlstack` command on the same stack as this one."""
    return command_on_stack(words, args.stack, args.stack_outputs, address_in(args))


class LogPrinter:
    """Prints a log with its control characters as text, and at the end finishes its last line."""

    def __init__(self, out: TextIO) -> None:
        self._out, self._is_mid_line = out, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self._is_mid_line and not error:  # as after a progress bar, and our own words come next
            self.write("\n")

    def write(self, text: str) -> None:
        printable = terminal.as_text(text)
        if printable:
            self._is_mid_line = not printable.endswith("\n")
            self._out.write(printable)
            self._out.flush()
