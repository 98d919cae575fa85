"""`amlstack init`"""

import argparse
import shlex

from jobs.cli import terminal
from jobs.cli._client import open_client
from jobs.cli.terminal import ExitStatus


def run(args: argparse.Namespace) -> ExitStatus:
    written = open_client(args).init(args.folder, github=args.github)
    if args.json:
        terminal.print_json({"dir": str(args.folder.resolve()), "files": written})
        return ExitStatus.OK
    for name in written:
        terminal.print_result(terminal.as_line(str(args.folder / name)))
    go_there = "" if args.folder.samefile(".") else f"cd {shlex.quote(str(args.folder))} && "
    terminal.say(f"\nTry it: {go_there}amlstack submit job.yml")
    return ExitStatus.OK
