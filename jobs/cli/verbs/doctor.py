"""`amlstack doctor`"""

import argparse

from jobs.cli import terminal
from jobs.cli._client import open_client
from jobs.cli.terminal import ExitStatus


def run(args: argparse.Namespace) -> ExitStatus:
    found = open_client(args).doctor(
        on_passed=None if args.json else lambda line: terminal.print_result(f"ok: {line}")
    )
    terminal.report(found.findings)
    if args.json:
        findings = terminal.findings_as_data(found.findings)
        terminal.print_json({"ok": found.ok, "passed": found.passed, "findings": findings})
    return ExitStatus.OK if found.ok else ExitStatus.REFUSED
