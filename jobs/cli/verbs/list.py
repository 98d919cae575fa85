"""`amlstack list`"""

import argparse

from jobs.cli import terminal
from jobs.cli._client import open_client
from jobs.cli.display import print_runs, run_as_data
from jobs.cli.terminal import ExitStatus


def run(args: argparse.Namespace) -> ExitStatus:
    runs = open_client(args).list(max_results=args.max_results)
    if args.json:
        terminal.print_json({"jobs": [run_as_data(run) for run in runs]})
    elif runs:
        print_runs(runs)
    else:
        terminal.say("There are no jobs yet. `amlstack submit` starts the quickstart.")
    return ExitStatus.OK
