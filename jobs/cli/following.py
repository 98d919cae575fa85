"""Start a job and stay with it to its end."""

import argparse
import sys
import time

from jobs.backend import Backend, Run, Status
from jobs.cli import terminal
from jobs.cli.display import print_run
from jobs.cli.stacks import command_for
from jobs.cli.streaming import poll_pauses, stream_log
from jobs.cli.terminal import ExitStatus
from jobs.findings import RefusedError
from jobs.plan.plan import AnyPlan


def start(
    backend: Backend, plan: AnyPlan, args: argparse.Namespace, resume: str | None = None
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
        if run.has_children:
            terminal.say(f"Starting the {run.type} {run.name}.")
        else:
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


def cancel_and_wait(backend: Backend, name: str) -> Run:
    if not backend.get(name).status.is_final:
        backend.cancel(name)
    pauses = poll_pauses(backend)
    while not (run := backend.get(name)).status.is_final:
        time.sleep(next(pauses))
    return run
