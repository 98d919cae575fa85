import argparse

from jobs.cli import terminal
from jobs.cli.display import print_run
from jobs.cli.following import cancel_and_wait
from jobs.cli.stacks import open_backend
from jobs.cli.terminal import ExitStatus


def run(args: argparse.Namespace) -> ExitStatus:
    backend = open_backend(args)
    if backend.get(args.name).status.is_final:
        terminal.say("The job had already ended.")
    print_run(cancel_and_wait(backend, args.name), as_json=args.json)
    return ExitStatus.OK
