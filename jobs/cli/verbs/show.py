import argparse

from jobs.backend import Backend, Run
from jobs.cli import terminal
from jobs.cli.curves import curve, print_curves
from jobs.cli.display import print_run
from jobs.cli.stacks import open_backend
from jobs.cli.terminal import ExitStatus
from jobs.findings import Findings, RefusedError, refusal, suggest

_MOST_CURVES = 8


def run(args: argparse.Namespace) -> ExitStatus:
    backend = open_backend(args)
    job = backend.get(args.name, detailed=True)
    for name in args.metrics:
        if name not in job.metrics:
            known = f"It has: {', '.join(job.metrics) or 'none, though its steps may'}."
            raise refusal(
                "--metric", f"The job logged no '{name}'. {suggest(name, job.metrics, known)}"
            )
    print_run(job, as_json=args.json)
    if job.metrics and not args.json:
        terminal.report(_draw(backend, job.children[job.best] if job.best else job, args.metrics))
    return ExitStatus.OK


def _draw(backend: Backend, job: Run, chosen: list[str]) -> Findings:
    findings = Findings()
    names = chosen or list(job.metrics)[:_MOST_CURVES]
    try:
        curves = {name: curve(each) for name, each in backend.history(job, names).items()}
    except RefusedError as refused:  # the status is what matters, and it has been shown
        findings.warn(job.name, f"There are no curves. {refused.findings[0].message}")
        return findings
    # A value that never changes has been said in full, unless its curve was asked for.
    print_curves(
        {
            name: points
            for name, points in curves.items()
            if len(points if chosen else {value for _, value in points}) > 1
        }
    )
    if not chosen and len(job.metrics) > _MOST_CURVES:
        findings.note("", "There are more metrics. Draw one with --metric NAME.")
    return findings
