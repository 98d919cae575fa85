"""Runs, for people and as JSON."""

import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from jobs.backend import Run, Status
from jobs.cli import terminal
from jobs.findings import Finding, Level

_STYLES = {Status.COMPLETED: "green", Status.FAILED: "red", Status.CANCELED: "yellow"}


def run_as_data(run: Run) -> dict[str, Any]:
    return run.model_dump(mode="json")


def print_failure(run: Run, followed_rank: int | None) -> None:
    """The end of the failed rank's log, unless the user has just watched it."""
    if run.failure and run.failure.log_tail and run.failure.rank != followed_rank:
        tail = "\n".join(f"  | {line}" for line in run.failure.log_tail.split("\n"))
        terminal.say(f"\nThe end of {run.failure.log}:\n{tail}\n")
    if run.failure and run.failure.likely_cause:
        terminal.say(f"Likely cause: {run.failure.likely_cause}")


def print_run(run: Run, *, as_json: bool, followed_rank: int | None = None) -> None:
    terminal.report(Finding(Level.WARNING, run.name, warning) for warning in run.warnings)
    print_failure(run, followed_rank)
    if as_json:
        if run.reason:
            terminal.say(run.reason)
        terminal.print_json(run_as_data(run))
        return
    console = _console()
    console.print(Text.assemble(_text(run.name, "bold"), ": ", _status(run), " ", _duration(run)))
    if run.reason:
        console.print(_text(run.reason))
    rows = list(_details(run))
    width = max((len(label) for label, _ in rows), default=0)
    for label, value in rows:
        console.print(Text.assemble("  ", _text(label.ljust(width), "dim"), "  ", _text(value)))


def print_runs(runs: Sequence[Run]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in ("NAME", "STATUS", "NODES", "CREATED", "TIME", "DISPLAY NAME"):
        table.add_column(heading, no_wrap=True)
    for run in runs:
        table.add_row(
            _text(run.name),
            _status(run),
            str(run.nodes),
            f"{run.created.astimezone():%Y-%m-%d %H:%M}",
            _duration(run).strip("()"),
            _text(run.display_name or ""),
        )
    _console().print(table)


def _console() -> Console:
    # Wide, so that a name or a path is never cut or folded and can be copied.
    return Console(file=sys.stdout, width=10_000, soft_wrap=True, highlight=False)


def _text(text: str, style: str = "") -> Text:
    return Text(terminal.as_line(text), style)


def _status(run: Run) -> Text:
    return Text(run.status, _STYLES.get(run.status, ""))


def _duration(run: Run) -> str:
    if run.status.is_final and not run.ended:
        return ""
    elapsed = (run.ended or datetime.now(UTC)) - run.created
    return f"({timedelta(seconds=round(elapsed.total_seconds()))})"


def _details(run: Run) -> Iterator[tuple[str, str]]:
    if run.attempts > 1:
        yield "attempts", str(run.attempts)
    for name, value in run.metrics.items():
        yield name, "not finite" if value is None else f"{value:.6g}"
    if run.versions.code:
        yield "code", run.versions.code
    if run.versions.environment:
        yield "environment", run.versions.environment
    for name, version in run.versions.data.items():
        yield f"inputs.{name}", version or "not versioned"
    if run.dir:
        folder = Path(run.dir)
        for model in sorted(folder.glob("outputs/*.safetensors"))[:1]:
            yield "model", _short(model)
        for label, name in (("outputs", "outputs"), ("named outputs", "named-outputs")):
            if any(folder.glob(f"{name}/*")):
                yield label, _short(folder / name)
        yield "logs", _short(folder / "user_logs")
    if run.url:
        yield "studio", run.url
    if run.tracking_uri:
        yield "metrics", f"MLflow run {run.mlflow_run_id} in {run.tracking_uri}"


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
