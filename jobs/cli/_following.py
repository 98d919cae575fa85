"""Show a started job to its end, and answer Ctrl-C."""

import argparse
import sys
from typing import Self, TextIO

from amlstack import Client, RefusedError, Run, Status
from amlstack._stack import command_on_stack
from jobs.cli import terminal
from jobs.cli.display import print_run
from jobs.cli.terminal import ExitStatus


def show_started_job(client: Client, run: Run, args: argparse.Namespace) -> ExitStatus:
    """Print rank 0's log and then the result, or with --detach only the job's name."""
    if args.detach:
        terminal.say(f"Started. Follow it with: {command_for(args, 'logs', run.name, '--follow')}")
        if args.json:
            print_run(run, as_json=True)
        else:
            terminal.print_result(run.name)
        return ExitStatus.OK
    try:
        if run.has_children:
            terminal.say(f"Starting the {run.type} {run.name}.")
        else:
            terminal.say(f"Starting {run.name} on {run.nodes} node(s). The log of rank 0 follows.")
        if run.url:
            terminal.say(run.url)
        with LogPrinter(sys.stderr) as printer:
            run = client.wait(run.name, on_log=printer.write)
    except KeyboardInterrupt:
        if client.is_local:
            terminal.say("\nCanceling.")
            print_run(client.cancel(run.name), as_json=args.json)
        else:
            _say_that_it_goes_on(run, args)
        return ExitStatus.INTERRUPTED
    except RefusedError as refused:  # not status 2, after which a script might submit it again
        terminal.report(refused.findings)
        _say_that_it_goes_on(run, args)
        return ExitStatus.LOST_SIGHT
    print_run(run, as_json=args.json, followed_rank=0)
    return exit_status(run)


def exit_status(run: Run) -> ExitStatus:
    """Return the command's exit status for a job that has ended."""
    return ExitStatus.OK if run.status is Status.COMPLETED else ExitStatus.JOB_FAILED


def command_for(args: argparse.Namespace, *words: str) -> str:
    """Return an `amlstack` command on the same stack as this one."""
    return command_on_stack(words, args.stack, args.stack_outputs)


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


def _say_that_it_goes_on(run: Run, args: argparse.Namespace) -> None:
    terminal.say("\nThe job goes on, and so does its cost.")
    terminal.say(f"  To follow it: {command_for(args, 'logs', run.name, '--follow')}")
    terminal.say(f"  To stop it:   {command_for(args, 'cancel', run.name)}")
    if args.json:
        print_run(run, as_json=True)
