import argparse
import sys

from jobs.cli import terminal
from jobs.cli.display import print_failure
from jobs.cli.following import exit_status
from jobs.cli.stacks import open_backend
from jobs.cli.streaming import stream_log
from jobs.cli.terminal import ExitStatus


def run(args: argparse.Namespace) -> ExitStatus:
    run = stream_log(open_backend(args), args.name, args.rank, sys.stdout, follow=args.follow)
    if not args.follow:
        return ExitStatus.OK
    print_failure(run, followed_rank=args.rank)
    terminal.say(f"{run.name}: {run.status}. {run.reason or ''}".strip())
    return exit_status(run)
