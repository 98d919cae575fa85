"""Verify a stack: ask, run the experiments in order, clean up, and write the report."""

import tempfile
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from amlstack._options import as_seconds
from amlstack._stack import ChosenStack
from amlstack._submitting import UnconfirmedJobError
from amlstack._verify.assumptions import BY_HAND
from amlstack._verify.experiments import EXPERIMENTS, START, Experiment
from amlstack._verify.outcomes import Judge, Outcome, StoppedError, Verification
from amlstack._verify.report import write_report
from amlstack._verify.runner import Runner
from amlstack._verify.scope import Scope
from jobs.azure._preflight.clusters import Target
from jobs.azure._service.shapes import ReplyShapes
from jobs.backend import UnreachableError
from jobs.findings import RefusedError, refusal, suggest

if TYPE_CHECKING:
    from amlstack._client import Client

_TRIED_BY_JOBS = [each for experiment in EXPERIMENTS for each in experiment.judges]


def verify(
    client: "Client",
    stack: ChosenStack,
    *,
    compute: str | None,
    gpu: bool | str,
    only: Sequence[str],
    timeout: float,
    confirm: Callable[[str], bool] | None,
    on_outcome: Callable[[Outcome], object] | None,
) -> Verification:
    """Run the chosen experiments on a stack, write the report, and return the verdicts.

    `Client.verify` describes the arguments. Bad ones are refused before the user is asked.
    """
    timeout = as_seconds("--timeout", timeout)
    chosen = _choose_experiments(only, with_gpu=gpu is not False)
    workspace = stack.azure_backend().workspace
    scope = Scope.choose(workspace.outputs, compute, gpu)
    folder = stack.home / "verify"
    folder.mkdir(parents=True, exist_ok=True)

    if any(each.jobs for each in chosen):
        jobs = sum(each.jobs for each in chosen if not each.on_gpu)
        cost = scope.describe_cost(jobs, sum(each.jobs for each in chosen if each.on_gpu), timeout)
        if not confirm:
            stack.progress.say(cost)
        elif not confirm(cost):
            raise refusal("", "Nothing was started.")

    report = folder / f"report-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.json"
    shapes = ReplyShapes(workspace.outputs)
    with tempfile.TemporaryDirectory() as scratch, shapes.recording(workspace.session):
        runner = Runner(client, stack, Path(scratch), timeout)
        judge = Judge(lambda: runner.last_job, on_outcome)
        stopped: str | None = "An interrupt or an error ended it."
        try:
            stopped = _run_until_stopped(chosen, scope, runner, judge)
        finally:
            runner.cancel_the_rest()
            outcomes = judge.close(_TRIED_BY_JOBS, stopped or "")
            for assumption, how in BY_HAND.items():
                if assumption.name != "pulumi" or workspace.outputs.made_by_pulumi:
                    outcomes += judge.close([assumption], how)
            try:
                write_report(report, outcomes, stopped, shapes)
                ending = f"{stopped} The report so far is in {report}"
            except OSError as error:  # Raising it would be a refusal, which says that nothing ran.
                ending = stopped = f"The report couldn't be written: {error.strerror}."
            if stopped:
                runner.say(ending)
    return Verification(outcomes, report, stopped, runner.unfinished)


def _choose_experiments(only: Sequence[str], *, with_gpu: bool) -> list[Experiment]:
    """Return the experiments that judge the named assumptions, or with no names all of them."""
    by_name = {each.name: experiment for experiment in EXPERIMENTS for each in experiment.judges}
    for name in only:
        if name not in by_name:
            remedy = suggest(name, by_name, f"Name some of: {', '.join(by_name)}.")
            raise refusal("--only", f"There is no assumption '{name}'. {remedy}")
        if by_name[name].on_gpu and not with_gpu:
            raise refusal("--only", f"{name} needs a GPU cluster. Add --gpu.")
    wanted = [by_name[name] for name in only or by_name if with_gpu or not by_name[name].on_gpu]
    if any(each.jobs for each in wanted):
        wanted.append(START)
    return [each for each in EXPERIMENTS if each in wanted]


def _run_until_stopped(
    chosen: Sequence[Experiment], scope: Scope, runner: Runner, judge: Judge
) -> str | None:
    """Run the chosen experiments. If that ends early, return why."""
    try:
        for experiment in EXPERIMENTS:
            target = scope.gpu if experiment.on_gpu else scope.target
            why_not = "--only leaves it out." if target else "It needs --gpu."
            if target and experiment in chosen:
                why_not = "Its job didn't run."
                _run(experiment, target, runner, judge)
            for assumption in experiment.judges:
                obstacle = judge.obstacle(assumption) if experiment in chosen else None
                judge.skip(assumption, obstacle or why_not)
    except StoppedError as error:
        runner.say(error.evidence)
        return error.why
    except (UnreachableError, UnconfirmedJobError) as error:
        runner.say(" ".join(map(str, error.findings)))
        return "Azure stopped answering."
    except TimeoutError:
        return "The time was up. Raise --timeout."
    except BrokenPipeError:
        raise
    except OSError as error:
        return f"A file or the output couldn't be written: {error.strerror}."
    return None


def _run(experiment: Experiment, target: Target, runner: Runner, judge: Judge) -> None:
    """Run an experiment, unless all that it judges needs something that is broken."""
    runner.last_job = None
    try:
        if not all(map(judge.obstacle, experiment.judges)):
            experiment.run(runner, judge, target)
    except UnreachableError:
        raise
    except RefusedError as refused:
        judge.fail(judge.first_open(experiment.judges), refused)
