"""Print jobs, for people and as JSON."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from jobs.backend import Run, Status, Usage
from jobs.cli import terminal
from jobs.cli._costs import cost_rows
from jobs.cli.rendering import console, duration, number, status, text
from jobs.findings import Finding, Level

_MOST_ROWS_OF_A_FAMILY = 4


def run_as_data(run: Run) -> dict[str, Any]:
    """Return the object that `--json` prints for a job."""
    return run.model_dump(mode="json")


def print_failure(run: Run, followed_rank: int | None) -> None:
    """Print a failure's likely cause, and the end of its log unless that was just followed."""
    for step in _failed(run.steps):
        print_failure(step, followed_rank)
    for trial in _failed(run.trials)[:1]:  # trials tend to fail alike, and none is followed
        print_failure(trial, None)
    failure = run.failure or run.build_failure
    was_followed = run.failure and run.failure.rank == followed_rank
    if failure and failure.log_tail and not was_followed:
        tail = "\n".join(f"  | {line}" for line in failure.log_tail.split("\n"))
        whose = f" of {run.name}" if run.parent else ""
        terminal.say(f"\nThe end of {failure.log}{whose}:\n{tail}\n")
    if failure and failure.likely_cause:
        terminal.say(f"Likely cause: {failure.likely_cause}")


def print_run(run: Run, *, as_json: bool, followed_rank: int | None = None) -> None:
    """Print a job's warnings, its failure, and then its status, children and details."""
    terminal.report(_warnings(run))
    print_failure(run, followed_rank)
    if as_json:
        if run.reason:
            terminal.say(run.reason)
        terminal.print_json(run_as_data(run))
        return
    out = console()
    out.print(Text.assemble(text(run.name, "bold"), ": ", status(run), " ", duration(run)))
    if run.reason:
        out.print(text(run.reason))
    if run.children:
        out.print(_children(run))
    rows = list(_details(run))
    width = max((len(label) for label, _ in rows), default=0)
    for label, value in rows:
        out.print(Text.assemble("  ", text(label.ljust(width), "dim"), "  ", text(value)))


def part_of_memory(used_bytes: int, total_bytes: int | None) -> str:
    """Return words such as "310 MiB of 15.6 GiB"."""
    sizes = [used_bytes, total_bytes] if total_bytes else [used_bytes]
    return " of ".join(
        f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB" for size in sizes
    )


def _failed(children: dict[str, Run]) -> list[Run]:
    return [child for child in children.values() if child.status is Status.FAILED]


def _warnings(run: Run) -> list[Finding]:
    """Return the warnings of a job and its children, each under the first job that has it."""
    cause = run.failure.diagnosis if run.failure else None  # It is printed with the failure.
    own = [warning for warning in run.warnings if not (cause and warning.endswith(cause))]
    found = {warning: Finding(Level.WARNING, run.name, warning) for warning in own}
    for child in run.children.values():
        for finding in _warnings(child):
            found.setdefault(finding.message, finding)
    return list(found.values())


def _children(run: Run) -> Tree | Table:
    return _steps(run) if run.steps else _trials(run)


def _steps(run: Run) -> Tree:
    tree = Tree("", hide_root=True)
    for key, step in run.steps.items():
        has_run = step.status is not Status.NOT_STARTED and not step.reused
        notes = [duration(step) if has_run else "", step.reuse or "", step.reason or ""]
        branch = tree.add(
            Text.assemble(
                text(key, "bold"), ": ", status(step), *(text(f"  {n}") for n in notes if n)
            )
        )
        if has_run:
            branch.add(text(f"{step.name} on {step.nodes} node(s)", "dim"))
        if step.last_seen:
            branch.add(text(f"last seen: {step.last_seen}"))
        if step.metrics:
            branch.add(text(", ".join(" ".join(row) for row in _metric_rows(step.metrics))))
        if step.children:
            branch.add(_children(step))
    return tree


def _trials(run: Run) -> Table:
    names = list(
        dict.fromkeys(name for trial in run.children.values() for name in trial.parameters)
    )
    table = Table(box=None, pad_edge=False)
    for heading in ("TRIAL", "STATUS", run.primary_metric or "", *names, ""):
        table.add_column(text(heading), no_wrap=True)
    for key, trial in run.children.items():
        has_value = run.primary_metric in trial.metrics
        table.add_row(
            text(key),
            status(trial),
            number(trial.metrics[str(run.primary_metric)]) if has_value else "",
            *(text(trial.parameters.get(name, "")) for name in names),
            text("best" if key == run.best else trial.reason or ""),
            style="bold" if key == run.best else "",
        )
    return table


def _details(run: Run) -> Iterator[tuple[str, str]]:
    """Yield the label and the value of each row below a job's status."""
    if run.parent:
        yield "part of", run.parent
    if run.earlier_jobs:
        yield "earlier jobs", ", ".join(run.earlier_jobs)
    if run.later_jobs:
        yield "replaced by", ", then ".join(run.later_jobs)
    if run.best_trial:
        yield "best trial", run.best_trial.name
    if run.attempts > 1:
        yield "attempts", str(run.attempts)
    if run.last_seen:
        yield "last seen", f"{run.last_seen}. `amlstack inspect` has the Python stacks."
    yield from _metric_rows(run.metrics)
    if run.usage:
        yield from _usage(run.usage, run.nodes)
    yield from cost_rows(run)
    if run.cost and run.earlier_jobs:
        yield "", "That is for this job alone. `amlstack show` has each earlier job's cost."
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
        if not run.has_children:
            yield "logs", _short(folder / "user_logs")
    if run.url:
        yield "studio", run.url
    if run.tracking_uri:
        yield "metrics", f"MLflow run {run.mlflow_run_id}, in `amlstack ui`"


def _metric_rows(metrics: Mapping[str, float | None]) -> Iterator[tuple[str, str]]:
    """Yield a row for each metric, but only one for a large family such as recall/CLASS."""
    families = defaultdict(list)
    for name in metrics:
        families["".join(name.partition("/")[:2])].append(name)
    for prefix, names in families.items():
        if len(names) > _MOST_ROWS_OF_A_FAMILY:
            values = (f"{name.removeprefix(prefix)} {number(metrics[name])}" for name in names)
            yield prefix, ", ".join(values)
        else:
            yield from ((name, number(metrics[name])) for name in names)


def _usage(usage: Usage, nodes: int) -> Iterator[tuple[str, str]]:
    memory = part_of_memory(usage.peak_memory_bytes, usage.total_memory_bytes)
    yield "peak memory", f"{memory}, on the fullest node" if nodes > 1 else memory
    cores = f"{usage.mean_cores:.1f} of {usage.total_cores} cores"
    yield "mean CPU use", f"{cores} on each node" if nodes > 1 else cores
    if usage.mean_gpu_percent is not None:
        yield "mean GPU use", f"{usage.mean_gpu_percent:.0f}%"
    if usage.peak_gpu_memory_bytes is not None:
        yield (
            "peak GPU memory",
            part_of_memory(usage.peak_gpu_memory_bytes, usage.total_gpu_memory_bytes),
        )


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
