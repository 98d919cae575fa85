"""Start a job and stay with it to its end."""

import argparse
import codecs
import sys
import time
from collections.abc import Iterator
from typing import TextIO

from jobs.backend import Backend, LogReplacedError, Run, Status, UnreachableError
from jobs.cli import terminal
from jobs.cli.display import print_run
from jobs.cli.stacks import command_for
from jobs.cli.terminal import ExitStatus
from jobs.findings import RefusedError
from jobs.plan.plan import Plan

_FIRST_POLL_SECONDS = 0.1


def start(
    backend: Backend, plan: Plan, args: argparse.Namespace, resume: str | None = None
) -> ExitStatus:
    run = backend.submit(plan, detach=args.detach, resume=resume)
    if args.detach:
        follow = command_for(args, "logs", run.name, "--follow")
        terminal.say(f"Started. Follow it with: {follow}")
        if args.json:
            print_run(run, as_json=True)
        else:
            terminal.print_result(run.name)
        return ExitStatus.OK
    try:
        terminal.say(f"Starting {run.name} on {run.nodes} node(s). The log of rank 0 follows.")
        if run.url:
            terminal.say(run.url)
        run = stream_log(backend, run.name, 0, sys.stderr, follow=True)
    except KeyboardInterrupt:
        if backend.cancels_on_interrupt:
            terminal.say("\nCanceling.")
            print_run(cancel_and_wait(backend, run.name), as_json=args.json)
        else:
            _leave_running(run, args)
        return ExitStatus.INTERRUPTED
    except RefusedError as refused:  # not a refusal of the job, which a script might submit again
        terminal.report(refused.findings)
        _leave_running(run, args)
        return ExitStatus.LOST_SIGHT
    print_run(run, as_json=args.json, followed_rank=0)
    return exit_status(run)


def _leave_running(run: Run, args: argparse.Namespace) -> None:
    terminal.say("\nThe job goes on, and so does its cost.")
    terminal.say(f"  To follow it: {command_for(args, 'logs', run.name, '--follow')}")
    terminal.say(f"  To stop it:   {command_for(args, 'cancel', run.name)}")
    if args.json:
        print_run(run, as_json=True)


def exit_status(run: Run) -> ExitStatus:
    return ExitStatus.OK if run.status is Status.COMPLETED else ExitStatus.JOB_FAILED


def stream_log(backend: Backend, name: str, rank: int, out: TextIO, *, follow: bool) -> Run:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    offset, attempt, last_said, pauses = 0, 1, "", _pauses(backend)
    while True:
        try:
            # The status is read first, so that a job seen to have ended has no more to write.
            run = backend.get(name)
            if run.attempts > attempt:  # each has a log of its own
                offset, attempt = 0, run.attempts
                terminal.say(f"The job was evicted and restarted. This is attempt {attempt}.")
            while chunk := backend.read_log(name, rank, offset):
                offset += len(chunk)
                out.write(terminal.as_text(decoder.decode(chunk)))
                out.flush()
                pauses = _pauses(backend)
            if run.status.is_final or not follow:
                out.write(decoder.decode(b"", final=True))
                return backend.get(name, detailed=True) if follow else run
            news = f"{run.status}: {run.reason}" if run.reason else ""
        except LogReplacedError:
            offset, news = 0, "The log has started over, as after an eviction."
        except UnreachableError:
            if not follow:
                raise
            news = "Azure isn't answering. The job goes on, and we keep trying."
        if news and news != last_said:
            terminal.say(news)
        last_said = news
        time.sleep(next(pauses))


def cancel_and_wait(backend: Backend, name: str) -> Run:
    if not backend.get(name).status.is_final:
        backend.cancel(name)
    pauses = _pauses(backend)
    while not (run := backend.get(name)).status.is_final:
        time.sleep(next(pauses))
    return run


def _pauses(backend: Backend) -> Iterator[float]:
    """Ever longer while nothing happens, so that a long job isn't throttled for asking."""
    pause = max(_FIRST_POLL_SECONDS, backend.longest_poll_seconds / 10)
    while True:
        yield pause
        pause = min(backend.longest_poll_seconds, pause * 1.3)
