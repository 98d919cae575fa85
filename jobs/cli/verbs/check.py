"""`amlstack check`"""

import argparse

from jobs.cli import terminal
from jobs.cli._client import job_options, open_client
from jobs.cli.terminal import ExitStatus


def run(args: argparse.Namespace) -> ExitStatus:
    client, results = open_client(args), []
    options = job_options(args)
    for given in args.jobs or [""]:  # -m and --command come with no job.
        result = client.check(given, strict=getattr(args, "strict", False), **options)
        job = given or options["module"] or options["command"] or ""
        terminal.report(result.findings)
        if result.ok and not args.json:
            terminal.print_result(f"{terminal.as_line(job)}: ok")
        findings = terminal.findings_as_data(result.findings)
        results.append({"job": job, "ok": result.ok, "findings": findings})
    ok = all(each["ok"] for each in results)
    if args.json:
        terminal.print_json({"ok": ok, "jobs": results})
    return ExitStatus.OK if ok else ExitStatus.REFUSED
