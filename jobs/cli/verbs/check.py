import argparse
import contextlib

from jobs.cli import terminal
from jobs.cli.request import request_of
from jobs.cli.terminal import ExitStatus
from jobs.findings import Findings, RefusedError
from jobs.plan.planner import draft_plan


def run(args: argparse.Namespace) -> ExitStatus:
    results = []
    for job in args.jobs:
        findings = Findings()
        with contextlib.suppress(RefusedError):  # it is among the findings
            draft_plan(request_of(args, job), findings)
        terminal.report(findings)
        if not args.json and not findings.refused:
            terminal.print_result(f"{terminal.as_line(job)}: ok")
        results.append(
            {
                "job": job,
                "ok": not findings.refused,
                "findings": terminal.findings_as_data(findings),
            }
        )
    ok = all(result["ok"] for result in results)
    if args.json:
        terminal.print_json({"ok": ok, "jobs": results})
    return ExitStatus.OK if ok else ExitStatus.REFUSED
