"""`amlstack show`"""

import argparse
import re
from collections.abc import Mapping, Sequence

from rich.text import Text

from amlstack import Client, MetricPoint, RefusedError, Run
from jobs.backend import is_finite
from jobs.cli import terminal
from jobs.cli._client import open_client
from jobs.cli.curves import curve, drawable, print_curves
from jobs.cli.display import print_run
from jobs.cli.rendering import console, number, text
from jobs.cli.terminal import ExitStatus
from jobs.comparison import metrics_of
from jobs.findings import Findings

_MOST_READ, _MOST_DRAWN = 24, 8
_HEADLINE = re.compile("loss|acc", re.IGNORECASE)
Histories = Mapping[str, Sequence[MetricPoint]]


def run(args: argparse.Namespace) -> ExitStatus:
    client = open_client(args)
    job = client.get(args.name)
    # These come first, so that a name which the job has nowhere is refused before anything else.
    not_in_mlflow = [name for name in args.metrics if name not in metrics_of(job)]
    scalars = client.metrics(job, not_in_mlflow) if not_in_mlflow else {}
    print_run(job, as_json=args.json)
    if not args.json:
        terminal.report(_show_curves(client, job, args.metrics, scalars))
    return ExitStatus.OK


def _show_curves(client: Client, job: Run, chosen: list[str], scalars: Histories) -> Findings:
    """Draw the chosen metrics, or else the first that change. Return what was left out, and why.

    `scalars` are the chosen ones that come from TensorBoard's files.
    """
    findings = Findings()
    names = [name for name in chosen or _worth_reading(job) if name not in scalars]
    try:
        logged = client.metrics(job, names) if names else {}
        if not (chosen or job.metrics or job.has_children):
            scalars = client.scalars(job)
    except RefusedError as refused:  # the status is what matters, and it has been shown
        if names:  # A job with no MLflow metrics may have no curves at all, so it gets a note.
            findings.warn(job.name, f"There are no curves. {refused.findings[0].message}")
        else:
            findings.note(job.name, f"No event files were read. {refused.findings[0].message}")
        return findings
    _print_last_values(dict(list(scalars.items())[: None if chosen else _MOST_READ]))
    histories = {**logged, **scalars}
    curves = {}
    for name in chosen or histories:
        points = curve(histories[name])
        values = [value for _, value in drawable(points)]
        # A value that never changes needs no curve, unless the user asked for one.
        if len(values if chosen else set(values)) > 1:
            curves[name] = points
        elif chosen:
            findings.note("--metric", f"'{name}' has under two finite values, so it has no curve.")
    print_curves(curves if chosen else dict(list(curves.items())[:_MOST_DRAWN]))
    if not chosen and (len(curves) > _MOST_DRAWN or len(job.metrics or scalars) > _MOST_READ):
        findings.note("", "There are more metrics. Draw one with --metric NAME.")
    return findings


def _worth_reading(job: Run) -> list[str]:
    """Return the metrics whose curves to read, with losses and accuracies first."""
    return sorted(job.metrics, key=lambda name: not _HEADLINE.search(name))[:_MOST_READ]


def _print_last_values(scalars: Histories) -> None:
    """Print the last value of each of TensorBoard's scalars, which the job's own rows lack."""
    if not scalars:
        return
    out, width = console(), max(map(len, scalars))
    out.print()
    out.print(text("From TensorBoard's event files:"))
    for name, points in scalars.items():
        value = number(points[-1].value if is_finite(points[-1].value) else None)
        last = f"{value} at step {points[-1].step}"
        out.print(Text.assemble("  ", text(name.ljust(width), "dim"), "  ", text(last)))
