import argparse

from jobs.cli.display import print_run
from jobs.cli.stacks import open_backend
from jobs.cli.terminal import ExitStatus


def run(args: argparse.Namespace) -> ExitStatus:
    print_run(open_backend(args).get(args.name, detailed=True), as_json=args.json)
    return ExitStatus.OK
