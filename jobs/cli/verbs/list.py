import argparse
import itertools

from jobs.cli import terminal
from jobs.cli.display import print_runs, run_as_data
from jobs.cli.stacks import open_backend
from jobs.cli.terminal import ExitStatus
from jobs.findings import Findings


def run(args: argparse.Namespace) -> ExitStatus:
    findings = Findings()
    found = open_backend(args).runs(findings)
    runs = list(itertools.islice(found, max(0, args.max_results)))
    if next(found, None):
        findings.note("", f"These are the newest {len(runs)}. Raise --max-results for more.")
    terminal.report(findings)
    if args.json:
        terminal.print_json({"jobs": [run_as_data(run) for run in runs]})
    elif runs:
        print_runs(runs)
    else:
        terminal.say("There are no jobs yet. `amlstack submit` starts the quickstart.")
    return ExitStatus.OK
