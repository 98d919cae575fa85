"""Start a job and follow it. If the command ends early, it names any job that may be running."""

import argparse
import contextlib
import sys
import traceback
from collections.abc import Callable

from amlstack import Client, Finding, Level, RefusedError, Run, Status, UnconfirmedJobError
from amlstack._accepting import STRICT_ERROR
from amlstack._reporting import as_refusal
from jobs.backend import OnSubmitting
from jobs.cli import terminal
from jobs.cli._following import LogPrinter, command_for, exit_status
from jobs.cli._signals import exiting_on_termination
from jobs.cli.display import print_run, run_as_data
from jobs.cli.terminal import ExitStatus
from jobs.findings import refusal

_EXPECTED_ERRORS = (OSError, RefusedError, UnconfirmedJobError)  # which need no traceback


def refuse_unless_followed(args: argparse.Namespace) -> None:
    """Refuse --detach beside a flag that works only while the command follows the job."""
    flags = _flags_that_need_us(args)
    if flags and args.detach:
        raise refusal(
            "--detach",
            f"It doesn't go with {' or '.join(flags)}, as this command itself submits the job "
            "again, and has to keep running for that. Leave out --detach, and use nohup or tmux.",
        )


def _flags_that_need_us(args: argparse.Namespace) -> list[str]:
    flags = {"--retries": "retries", "--max-wait": "max_wait"}
    return [flag for flag, key in flags.items() if getattr(args, key, None)]


def start_and_show(
    client: Client, args: argparse.Namespace, start: Callable[[OnSubmitting], Run]
) -> ExitStatus:
    """Start a job, and print rank 0's log and then the result, or with --detach only its name.

    `start` is the client's `submit` or `rerun`, and takes the value for their `on_submitting`.
    """
    run: Run | None = None  # as it was last seen, from the moment when it may exist
    is_confirmed = False
    outlives_us = args.detach or not client.is_local
    signals = contextlib.ExitStack()

    def on_submitting(new: Run) -> None:
        nonlocal run
        if is_confirmed:  # It replaces the first, and the client keeps track of such jobs.
            return
        run = new
        if outlives_us:
            signals.enter_context(exiting_on_termination())

    with signals:
        try:
            run = start(on_submitting)
            is_confirmed = True
            if args.detach:
                _print_started(run, args)
            else:
                run = _follow(client, run)
                print_run(run, as_json=args.json, followed_rank=0)
                if getattr(args, "strict", False) and run.all_warnings:
                    terminal.report([STRICT_ERROR])
                    sys.stdout.flush()
                    return ExitStatus.JOB_FAILED
            sys.stdout.flush()
            return ExitStatus.OK if args.detach else exit_status(run)
        except BaseException as error:
            if not run or (isinstance(error, RefusedError) and not is_confirmed):
                raise
            series = client._series_of(run.name) if is_confirmed else None
            if series:
                run = series.described(series.newest)
                is_confirmed = run.status is not Status.UNKNOWN
            goes_on = outlives_us and not run.status.is_final
            if isinstance(error, BrokenPipeError) and not goes_on:
                raise
            is_interrupt = isinstance(error, KeyboardInterrupt)
            if is_interrupt and not outlives_us:
                _cancel(client, run, args)
            else:
                _print_lost_job(run, error, args, _fate(run, args, goes_on, is_confirmed))
            # Never status 2, after which a script might submit the job again.
            return ExitStatus.INTERRUPTED if is_interrupt else ExitStatus.LOST_SIGHT


def _print_started(run: Run, args: argparse.Namespace) -> None:
    terminal.say(f"Started. Follow it with: {command_for(args, 'logs', run.name, '--follow')}")
    if args.json:
        print_run(run, as_json=True)
    else:
        terminal.print_result(run.name)


def _follow(client: Client, run: Run) -> Run:
    """Print rank 0's log until the job has ended, and return the job."""
    if run.has_children:
        terminal.say(f"Starting the {run.type} {run.name}.")
    else:
        terminal.say(f"Starting {run.name} on {run.nodes} node(s). The log of rank 0 follows.")
    if run.url:
        terminal.say(run.url)
    with LogPrinter(sys.stderr) as printer:
        return client.wait(run.name, on_log=printer.write)


def _cancel(client: Client, run: Run, args: argparse.Namespace) -> None:
    terminal.say("\nCanceling.")
    try:
        print_run(client.cancel(run.name), as_json=args.json)
    except RefusedError as refused:
        terminal.report(refused.findings)


def _fate(run: Run, args: argparse.Namespace, goes_on: bool, is_confirmed: bool) -> str:
    """Return what becomes of a job that this command leaves, and what the user can do next."""
    if run.status.is_final:
        return f"{run.name}: {run.status}."
    if not goes_on:
        return f"{run.name} is canceled, as this command ends."
    flags = " and ".join(_flags_that_need_us(args))
    if flags and run.status is Status.CANCEL_REQUESTED:
        lines = [
            f"{run.name} was being canceled, and no job takes its place.",
            f"  To make sure: {command_for(args, 'show', run.name)}",
        ]
    elif is_confirmed and flags:
        lines = [f"The job {run.name} goes on, and so does its cost, but without {flags}."]
    elif is_confirmed:
        lines = ["The job goes on, and so does its cost."]
    else:
        lines = [
            f"The job {run.name} may be running, and costing money.",
            f"  To find out:  {command_for(args, 'show', run.name)}",
        ]
    lines.append(f"  To follow it: {command_for(args, 'logs', run.name, '--follow')}")
    lines.append(f"  To stop it:   {command_for(args, 'cancel', run.name)}")
    return "\n".join(lines)


def _print_lost_job(run: Run, error: BaseException, args: argparse.Namespace, fate: str) -> None:
    """Print why the command ends, and the job, on whichever of the two streams still work."""
    findings = _findings_of(error)
    with terminal.unless_broken(sys.stderr):
        if isinstance(error, Exception) and not isinstance(error, _EXPECTED_ERRORS):
            traceback.print_exception(error)
        terminal.report(findings)
        terminal.say(f"\n{fate}")
    with terminal.unless_broken(sys.stdout):
        if args.json:
            data = run_as_data(run) | {"findings": terminal.findings_as_data(findings)}
            terminal.print_json(data)
        elif args.detach:
            terminal.print_result(run.name)


def _findings_of(error: BaseException) -> list[Finding]:
    """Return what went wrong as findings. An interrupt or another signal has none."""
    if isinstance(error, OSError):
        error = as_refusal(error)
    if isinstance(error, RefusedError | UnconfirmedJobError):
        return error.findings
    return [Finding(Level.ERROR, "", repr(error))] if isinstance(error, Exception) else []
