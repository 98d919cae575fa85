import argparse
import contextlib

from jobs.cli import terminal
from jobs.cli.terminal import ExitStatus
from jobs.findings import Findings, RefusedError
from jobs.plan.planner import draft_plan
from jobs.spec.load import Request


def run(args: argparse.Namespace) -> ExitStatus:
    results = []
    for job in args.jobs:
        findings = Findings()
        with contextlib.suppress(RefusedError):  # it is among the findings
            request = Request(
                job, args.overrides, args.nodes, args.compute, None, args.pipeline, args.params
            )
            draft_plan(request, findings)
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
