import argparse

from jobs.backend import Backend, Run
from jobs.cli import terminal
from jobs.cli.curves import curve, drawable, print_curves
from jobs.cli.display import print_run
from jobs.cli.stacks import open_backend
from jobs.cli.terminal import ExitStatus
from jobs.findings import Findings, RefusedError, refusal, suggest

_MOST_READ, _MOST_DRAWN = 24, 8


def run(args: argparse.Namespace) -> ExitStatus:
    backend = open_backend(args)
    job = backend.get(args.name, detailed=True)
    for name in args.metrics:
        if name not in job.metrics:
            raise refusal("--metric", f"The job logged no '{name}'. {_remedy(job, name)}")
    print_run(job, as_json=args.json)
    if job.metrics and not args.json:
        terminal.report(_draw(backend, job.children[job.best] if job.best else job, args.metrics))
    return ExitStatus.OK


def _remedy(job: Run, metric: str) -> str:
    if job.type == "pipeline":
        return f"Show one of its steps: {', '.join(step.name for step in job.children.values())}."
    return suggest(metric, job.metrics, f"It has: {', '.join(job.metrics) or 'none'}.")


def _draw(backend: Backend, job: Run, chosen: list[str]) -> Findings:
    findings = Findings()
    try:
        logged = backend.history(job, chosen or list(job.metrics)[:_MOST_READ])
    except RefusedError as refused:  # the status is what matters, and it has been shown
        findings.warn(job.name, f"There are no curves. {refused.findings[0].message}")
        return findings
    curves = {}
    for name, reports in logged.items():
        points = curve(reports)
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
