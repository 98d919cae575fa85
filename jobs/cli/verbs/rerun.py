import argparse

from jobs.cli import terminal
from jobs.cli.following import start
from jobs.cli.stacks import open_backend
from jobs.cli.terminal import ExitStatus
from jobs.findings import Findings


def run(args: argparse.Namespace) -> ExitStatus:
    backend = open_backend(args)
    findings = Findings(force=args.force)
    plan = backend.plan_to_repeat(args.name, findings)
    findings.raise_if_refused()
    terminal.report(findings)
    return start(backend, plan, args)
