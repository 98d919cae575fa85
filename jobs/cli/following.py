"""Start a job and stay with it to its end."""

import argparse
import codecs
import sys
import time
from typing import TextIO

from jobs.backend import Backend, Run, Status
from jobs.cli import terminal
from jobs.cli.display import print_run
from jobs.cli.terminal import ExitStatus
from jobs.plan.plan import Plan

_POLL_SECONDS = 0.1


def start(backend: Backend, plan: Plan, args: argparse.Namespace) -> ExitStatus:
    run = backend.submit(plan, detach=args.detach)
    if args.detach:
        terminal.say(f"Started. Follow it with: amlstack logs {run.name} --follow")
        if args.json:
            print_run(run, as_json=True)
        else:
            terminal.print_result(run.name)
        return ExitStatus.OK
    try:
        terminal.say(f"Starting {run.name} on {run.nodes} node(s). The log of rank 0 follows.")
        run = stream_log(backend, run.name, 0, sys.stderr, follow=True)
    except KeyboardInterrupt:
        terminal.say("\nCanceling.")
        print_run(cancel_and_wait(backend, run.name), as_json=args.json)
        return ExitStatus.INTERRUPTED
    print_run(run, as_json=args.json, followed_rank=0)
    return exit_status(run)


def exit_status(run: Run) -> ExitStatus:
    return ExitStatus.OK if run.status is Status.COMPLETED else ExitStatus.JOB_FAILED


def stream_log(backend: Backend, name: str, rank: int, out: TextIO, *, follow: bool) -> Run:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    offset = 0
    while True:
        # The status is read first, so that a job seen to have ended has no more to write.
        run = backend.get(name)
        while chunk := backend.read_log(name, rank, offset):
            offset += len(chunk)
            out.write(terminal.as_text(decoder.decode(chunk)))
            out.flush()
        if run.status.is_final or not follow:
            out.write(decoder.decode(b"", final=True))
            return run
        time.sleep(_POLL_SECONDS)


def cancel_and_wait(backend: Backend, name: str) -> Run:
    if not backend.get(name).status.is_final:
        backend.cancel(name)
    while not (run := backend.get(name)).status.is_final:
        time.sleep(_POLL_SECONDS)
    return run
