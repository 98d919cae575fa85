"""`amlstack verify`"""

import argparse
import dataclasses
import sys
from collections import Counter

from amlstack import Outcome, Verdict, Verification
from jobs.cli import terminal
from jobs.cli._client import open_client
from jobs.cli._following import command_for
from jobs.cli._signals import exiting_on_termination
from jobs.cli.terminal import ExitStatus

_INDENT = " " * 27


def run(args: argparse.Namespace) -> ExitStatus:
    with exiting_on_termination():
        found = open_client(args).verify(
            compute=args.compute,
            gpu=args.gpu,
            only=args.only,
            timeout=args.timeout,
            confirm=None if args.yes else _ask,
            on_outcome=None if args.json else lambda outcome: _print_outcome(outcome, args),
        )
    with terminal.unless_broken(sys.stdout):  # The status matters more, and the report is written.
        if args.json:
            more = {"ok": found.ok, "report": str(found.report)}
            terminal.print_json(dataclasses.asdict(found) | more)
        else:
            _print_summary(found)
    if found.left_running:
        return ExitStatus.LOST_SIGHT
    return ExitStatus.OK if found.ok else ExitStatus.JOB_FAILED


def _ask(cost: str) -> bool:
    terminal.say(cost)
    return terminal.ask_to_go_on("accept the cost")


def _print_outcome(outcome: Outcome, args: argparse.Namespace) -> None:
    terminal.print_result(f"{outcome.verdict:<10} {outcome.name:<15} {outcome.statement}")
    show = f"See: {command_for(args, 'show', outcome.job)}" if outcome.job else ""
    for line in filter(None, (outcome.detail, outcome.evidence, outcome.remedy, show)):
        terminal.print_result(_INDENT + terminal.as_line(line))
    sys.stdout.flush()


def _print_summary(found: Verification) -> None:
    counts = Counter(outcome.verdict for outcome in found.outcomes)
    terminal.print_result("\n" + ", ".join(f"{counts[each]} {each}" for each in Verdict) + ".")
    terminal.print_result(f"The report, which has no names, ids or tokens: {found.report}")
