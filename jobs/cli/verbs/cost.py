"""`amlstack cost`"""

import argparse

from jobs.cli import terminal
from jobs.cli._client import open_client
from jobs.cli._costs import print_month
from jobs.cli.terminal import ExitStatus


def run(args: argparse.Namespace) -> ExitStatus:
    client = open_client(args)
    cost = client.cost(args.month)
    if args.json:
        terminal.print_json(cost.model_dump(mode="json"))
    elif not client.is_local:  # For local jobs, the client has noted that they are free.
        print_month(cost)
    return ExitStatus.OK
