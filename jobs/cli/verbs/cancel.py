"""`amlstack cancel`"""

import argparse

from jobs.cli._client import open_client
from jobs.cli.display import print_run
from jobs.cli.terminal import ExitStatus


def run(args: argparse.Namespace) -> ExitStatus:
    print_run(open_client(args).cancel(args.name), as_json=args.json)
    return ExitStatus.OK
