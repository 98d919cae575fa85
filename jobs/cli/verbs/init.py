import argparse
import shlex

from jobs.cli import terminal
from jobs.cli.terminal import ExitStatus
from jobs.findings import Findings
from jobs.starter import write_project


def run(args: argparse.Namespace) -> ExitStatus:
    findings = Findings()
    written = write_project(args.folder, findings, github=args.github)
    terminal.report(findings)
    if args.json:
        terminal.print_json({"dir": str(args.folder.resolve()), "files": written})
        return ExitStatus.OK
    for name in written:
        terminal.print_result(terminal.as_line(str(args.folder / name)))
    go_there = "" if args.folder.samefile(".") else f"cd {shlex.quote(str(args.folder))} && "
    terminal.say(f"\nTry it: {go_there}amlstack submit job.yml")
    return ExitStatus.OK
