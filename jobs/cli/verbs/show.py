"""`amlstack show`"""

import argparse

from amlstack import Client, RefusedError, Run
from amlstack._outputs import require_metrics
from jobs.cli import terminal
from jobs.cli._client import open_client
from jobs.cli.curves import curve, drawable, print_curves
from jobs.cli.display import print_run
from jobs.cli.terminal import ExitStatus
from jobs.findings import Findings

_MOST_READ, _MOST_DRAWN = 24, 8


def run(args: argparse.Namespace) -> ExitStatus:
    client = open_client(args)
    job = client.get(args.name)
    require_metrics(job, args.metrics)
    print_run(job, as_json=args.json)
    if (job.metrics or args.metrics) and not args.json:
        terminal.report(_draw(client, job, args.metrics))
    return ExitStatus.OK


def _draw(client: Client, job: Run, chosen: list[str]) -> Findings:
    """Draw the chosen metrics, or else the first that change. Return what was left out, and why."""
    findings = Findings()
    try:
        logged = client.metrics(job, chosen or list(job.metrics)[:_MOST_READ])
    except RefusedError as refused:  # the status is what matters, and it has been shown
        findings.warn(job.name, f"There are no curves. {refused.findings[0].message}")
        return findings
    curves = {}
    for name, history in logged.items():
        points = curve(history)
        values = [value for _, value in drawable(points)]
        # A value that never changes has been said in full, unless its curve was asked for.
        if len(values if chosen else set(values)) > 1:
            curves[name] = points
        elif chosen:
            findings.note("--metric", f"'{name}' has under two finite values, and so no curve.")
    print_curves(curves if chosen else dict(list(curves.items())[:_MOST_DRAWN]))
    if not chosen and (len(curves) > _MOST_DRAWN or len(job.metrics) > _MOST_READ):
        findings.note("", "There are more metrics. Draw one with --metric NAME.")
    return findings
