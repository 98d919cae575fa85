"""Show what `delete` or `clean` would remove, ask whether to go on, and print the result."""

import argparse
import dataclasses

from rich.filesize import decimal

from amlstack import Removal, RemovedItem
from jobs.cli import terminal
from jobs.cli.terminal import ExitStatus

_PAST = {"delete": "Deleted", "archive": "Archived"}


def ask(planned: Removal) -> bool:
    """List what would go on standard error, and return whether the user agrees."""
    terminal.say(_describe(planned, f"This will {planned.action}"))
    warning = "This can't be undone."
    if planned.action == "archive":
        warning = "An archived job keeps its files, and `show` still finds it."
    return terminal.ask_to_go_on("go on", warning)


def print_removal(removal: Removal, args: argparse.Namespace) -> ExitStatus:
    """Print what was removed, or in a dry run what would be. Answering no is a refusal."""
    is_dry_run = getattr(args, "dry_run", False)
    was_declined = not removal.done and not is_dry_run
    if args.json:
        terminal.print_json(dataclasses.asdict(removal) | {"size_bytes": removal.size_bytes})
    elif was_declined:
        terminal.say(f"Nothing was {_PAST[removal.action].lower()}.")
    elif not removal.items:
        terminal.say("There is nothing to remove.")
    elif is_dry_run:
        terminal.print_result(_describe(removal, f"This would {removal.action}"))
    elif args.yes:
        terminal.print_result(_describe(removal, _PAST[removal.action]))
    else:  # The question has listed them.
        terminal.print_result(f"{_PAST[removal.action]} {_total(removal)}.")
    return ExitStatus.REFUSED if was_declined else ExitStatus.OK


def _describe(removal: Removal, opening: str) -> str:
    return "\n".join([f"{opening} {_total(removal)}:", *map(_line, removal.items)])


def _total(removal: Removal) -> str:
    count = len(removal.items)
    noun = "job" if removal.items[0].kind == "job" else "folder"
    total = f"{count} {noun}{'s' * (count != 1)}"
    return total if removal.action == "archive" else f"{total} ({decimal(removal.size_bytes)})"


def _line(item: RemovedItem) -> str:
    size = "" if item.size_bytes is None else f"{decimal(item.size_bytes):>9}  "
    what = item.name if item.kind == "job" else f"{item.kind} {item.name}"
    if item.children:
        what += f", with {len(item.children)} step(s) or trial(s)"
    return terminal.as_line(f"  {size}{what}")
