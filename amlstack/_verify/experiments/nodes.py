"""What a running job is given and gives back: variables, logs, metrics, files and a network."""

import functools
import json
from typing import Any

from amlstack._verify import assumptions
from amlstack._verify.experiments.evidence import (
    expect_completed,
    explain,
    holds,
    is_recorded,
    logged_report,
    require_a_start,
)
from amlstack._verify.outcomes import Judge, NotTriedError, expect
from amlstack._verify.runner import Runner
from amlstack._verify.scope import nodes_on
from amlstack_runtime._monitor.reports import FOLDER_ON_AZURE
from jobs._monitoring.reading import read_paths
from jobs.azure._preflight.clusters import Target
from jobs.backend import Run, Status, unless_refused

_POINTS = 5
Report = dict[str, Any]  # what one process of the probe saw


def describe(runner: Runner, judge: Judge, target: Target) -> None:
    """Have each process report what it was given, and read that back in each way."""
    # With two on a node, a process's rank differs from its node's and from its local one.
    nodes, per_node = nodes_on(target), min(2, target.cluster.size.gpus or 2)
    changes = {
        "distribution.process_count_per_instance": per_node,
        "environment_variables.OWN_VARIABLE": runner.marker,
        "inputs.points": _POINTS,
    }
    run, ranks = runner.run("describe", target, changes, nodes), nodes * per_node

    def check_variables() -> str:
        return _check_variables(_all_reports(runner, run, ranks), ranks, per_node, runner.marker)

    if run.status is Status.CANCELED:
        require_a_start(runner, run)
    # The job before this one ran, and this differs from it mainly in having an output.
    is_completed, ending = run.status is Status.COMPLETED, f"The job ended as {run.status}."
    judge.check(assumptions.MOUNTS, lambda: expect(is_completed, ending, explain(run)))
    judge.check(assumptions.VARIABLES, check_variables)
    judge.check(assumptions.LOGS, lambda: _check_logs(runner, run, ranks))
    judge.check(assumptions.METRICS, lambda: _check_metrics(runner, run))
    judge.check(assumptions.OUTPUTS, lambda: _check_outputs(runner, run, ranks))
    judge.check(assumptions.CODE, lambda: _check_code(runner, run))


def all_reduce(runner: Runner, judge: Judge, target: Target) -> None:
    """Run the built-in job `allreduce` on two nodes, and see whether their monitors met."""
    if nodes_on(target) < 2:
        for assumption in (assumptions.ALL_REDUCE, assumptions.MONITORS):
            judge.skip(assumption, "The cluster has only one node.")
        return
    completed = functools.cache(lambda: _all_reduce(runner, target))
    judge.check(assumptions.ALL_REDUCE, lambda: _speed_of(completed()))
    judge.check(assumptions.MONITORS, lambda: _check_monitors(runner, completed()))


def all_reduce_on_gpus(runner: Runner, judge: Judge, target: Target) -> None:
    """Run the built-in job `allreduce` on all the GPUs of up to two nodes."""

    def check() -> str | None:
        run = _all_reduce(runner, target)
        used_gpus = "backend nccl" in "".join(runner.client.logs(run))
        expect(used_gpus, "The job found no GPU, and ran on CPUs.")
        return _speed_of(run)

    if nodes_on(target) * target.cluster.size.gpus < 2:
        judge.skip(assumptions.GPU_ALL_REDUCE, "The cluster has only one GPU.")
    else:
        judge.check(assumptions.GPU_ALL_REDUCE, check)


def _all_reduce(runner: Runner, target: Target) -> Run:
    """Return the completed job, which itself fails on a wrong sum or on too few ranks."""
    run = runner.run("allreduce", target, {"inputs.megabytes": 10}, nodes_on(target))
    expect_completed(runner, run)
    return run


def _speed_of(run: Run) -> str | None:
    speed = run.metrics.get("bus_gb_per_second")
    return f"With 10 MB, the bus carried {speed:.2f} GB/s." if speed else None


def _check_monitors(runner: Runner, run: Run) -> None:
    """Expect all nodes in the first monitor's file. Each node's own file would prove nothing."""
    first = runner.download(run) / FOLDER_ON_AZURE / "rank_0.jsonl"
    state = read_paths([first]).state
    if not state:
        raise NotTriedError("The job left no report of its first monitor.")
    heard = len({report.node for report in state.reports})
    expect(heard == run.nodes, f"The first monitor knew of {heard} of the {run.nodes} nodes.")


def _logged(runner: Runner, run: Run, rank: int) -> Report | None:
    return logged_report(runner, "".join(runner.client.logs(run, rank=rank)))


def _stored(runner: Runner, run: Run) -> list[Report]:
    files = runner.download(run).glob("named-outputs/results/*.json")
    return [json.loads(file.read_bytes()) for file in files if file.stat().st_size]


def _all_reports(runner: Runner, run: Run, ranks: int) -> list[Report]:
    """Return the processes' reports, from the output or from the logs, whichever has more.

    If Azure refuses either, the check of the outputs or of the logs will report that.
    """
    stored = unless_refused(lambda: _stored(runner, run)) or []
    if len(stored) >= ranks:
        return stored
    logged = unless_refused(lambda: [_logged(runner, run, rank) for rank in range(ranks)]) or []
    return max(stored, [report for report in logged if report], key=len)


def _check_variables(reports: list[Report], ranks: int, per_node: int, marker: str) -> str:
    if not reports:
        raise NotTriedError("Neither the logs nor the outputs could be read.")
    given = [report["variables"] for report in reports]
    missing = sorted({name for each in given for name, value in each.items() if value is None})
    expect(not missing, f"A process lacks {', '.join(missing)}.")
    names = ("RANK", "NODE_RANK", "LOCAL_RANK", "WORLD_SIZE")
    seen = sorted(tuple(_number(each[name]) for name in names) for each in given)
    wanted = [(rank, rank // per_node, rank % per_node, ranks) for rank in range(ranks)]
    expect(seen == wanted, f"The processes' {', '.join(names)} are {seen}, and not {wanted}.")
    meeting_points = {(each["MASTER_ADDR"], each["MASTER_PORT"]) for each in given}
    expect(len(meeting_points) == 1, "The processes differ in MASTER_ADDR or MASTER_PORT.")
    expect(
        all(each["OWN_VARIABLE"] == marker for each in given),
        "One of the job's own variables was changed.",
    )
    mode = "keeps" if reports[0]["is_executable"] else "loses"
    return f"All {ranks} agree. An executable script {mode} its mode."


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else -1


def _check_logs(runner: Runner, run: Run, ranks: int) -> None:
    for rank in range(ranks):
        report = _logged(runner, run, rank) or {}
        expect(report, f"The log of rank {rank} wasn't found, or lacks what the rank printed.")
        owner = _number(report["variables"]["RANK"] or "")
        expect(owner == rank, f"The log that was taken for rank {rank}'s is rank {owner}'s.")


def _check_metrics(runner: Runner, run: Run) -> None:
    def points() -> list[tuple[int, float]]:
        logged = runner.client.metrics(run.name).get("square", [])
        return [(point.step, point.value) for point in logged]

    wanted = [(step, step**2) for step in range(_POINTS)]
    if not is_recorded(runner, lambda: points() == wanted):
        came = points()
        said = runner.client.get(run).warnings
        expect(came == wanted, f"The job logged {wanted}, and {came} came back.", " ".join(said))


def _check_outputs(runner: Runner, run: Run, ranks: int) -> None:
    expect(
        holds(runner.download(run) / "outputs/marker.txt", runner.marker), "./outputs is missing."
    )
    count = len(_stored(runner, run))
    expect(count == ranks, f"The named output has {count} of the {ranks} ranks' files.")


def _check_code(runner: Runner, run: Run) -> None:
    backend = runner.stack.backend()
    plan = backend.plan_of(run.name)
    expect(plan, "The job's plan wasn't found in the workspace's storage.")
    files = backend.files_of(plan.all_jobs[None], "code") if plan else None
    expect("probe.py" in (files or {}), "The code's files couldn't be listed.")
