"""Plan a job for each cluster in a list, and choose among those that pass the preflight."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from amlstack._accepting import Accepted, refuse_warnings
from amlstack._submitting import Report
from jobs._outlasting import HasQueues
from jobs.backend import Backend, UnreachableError
from jobs.findings import Finding, Findings, Level, RefusedError, refusal, suggest
from jobs.plan.plan import AnyPlan
from jobs.plan.planner import AnyDraft
from jobs.spec.load import Request

if TYPE_CHECKING:
    from jobs.azure.backend import AzureBackend

_FLAG = "--compute"
PlanOn = Callable[[str | None, Report], tuple[AnyDraft, AnyPlan]]


@dataclass(frozen=True)
class Choice:
    """A job as it would run on one cluster, with the process counts that suit its GPUs."""

    cluster: str | None
    plan: AnyPlan
    asked: AnyDraft | None = None  # as it was before the preflight; a rerun has none
    findings: Sequence[Finding] = ()


def choose_clusters(
    backend: Backend,
    clusters: Sequence[str],
    plan_on: PlanOn,
    report: Report,
    *,
    needs_all: bool,
    strict: bool,
    dry_run: bool,
) -> list[Choice]:
    """Return the job's plan on each cluster that can take it, the best first.

    The best is the first in the list that has quota to spare, and its findings are reported. The
    later clusters are planned only with `needs_all`, which is for a job that may move to them.
    They are planned now, so that a move runs today's code.
    """
    if len(clusters) < 2 or not isinstance(backend, HasQueues):
        cluster = next(iter(clusters), None)
        asked, plan = plan_on(cluster, report)
        return [Choice(cluster, plan, asked)]
    ready: list[Choice] = []
    short: list[Choice] = []  # These lack quota for now, which is no reason to refuse them.
    refused: dict[str, list[Finding]] = {}
    passed_over: dict[str, str] = {}
    for cluster in clusters:
        try:
            choice = _try(cluster, plan_on, strict=strict)
        except UnreachableError:
            raise
        except RefusedError as error:
            refused[cluster] = error.findings
            passed_over[cluster] = _reasons(error.findings)
            continue
        shortage = None if dry_run else backend.why_quota_is_short(choice.plan)
        if shortage and not ready:
            passed_over[cluster] = shortage
        (short if shortage else ready).append(choice)
        if ready and not needs_all:
            break
    if not ready and not short:
        raise RefusedError(_why_none_passes(refused))
    choices, findings = [*ready, *short], Findings()
    if not needs_all:
        choices = choices[:1]
    taken = {choice.cluster for choice in choices}
    unknown = _unknown_names(backend, [each for each in clusters if each not in taken])
    for message in unknown.values():
        findings.warn(_FLAG, message)
    for cluster, reason in passed_over.items():
        if (ready or cluster in refused) and cluster not in unknown:
            findings.note(_FLAG, f"{cluster} is passed over. {reason}")
    findings.note(_FLAG, _describe(choices, needs_all=needs_all, dry_run=dry_run))
    findings.extend(choices[0].findings)
    report(findings)
    return choices


def refuse_pipes(request: Request) -> None:
    """Refuse a file that can be read only once, as it would be empty for the second cluster."""
    for file in filter(None, (request.job, request.requirements, *request.variable_files)):
        with contextlib.suppress(OSError):  # Loading it says what is wrong.
            if Path(file).is_fifo():
                raise refusal(
                    str(file),
                    "This is a pipe, and the job is read once for each cluster of --compute. Save "
                    "it to a file, or name one cluster.",
                )


def _try(cluster: str, plan_on: PlanOn, *, strict: bool) -> Choice:
    """Plan the job for one cluster, and hold its findings back unless they refuse it."""
    held: list[Finding] = []

    def hold(findings: Findings) -> None:
        held.extend(Accepted.of_project().left_of(findings))
        if findings.refused:
            raise RefusedError(held)
        if strict:
            refuse_warnings(held)

    asked, plan = plan_on(cluster, hold)
    return Choice(cluster, plan, asked, held)


def _unknown_names(backend: Backend, clusters: Sequence[str]) -> dict[str, str]:
    """Return a warning for each name that is no cluster here, also if an earlier one was taken.

    Such a name isn't refused, as one list may serve stacks that have different clusters.
    """
    from jobs.azure._preflight.own_computes import compute_names, find_compute

    outputs = cast("AzureBackend", backend).outputs
    names = compute_names(outputs)
    others = f"There are: {', '.join(names) or 'none'}."
    known = {*names, *(cluster.name for cluster in outputs.clusters.values()), "serverless"}

    def is_known(name: str) -> bool:
        if name in known:
            return True
        return not outputs.made_by_pulumi and bool("/" in name or find_compute(name, outputs))

    return {
        name: f"{name} is passed over, as no such cluster is known. {suggest(name, names, others)}"
        for name in clusters
        if not is_known(name)
    }


def _describe(choices: Sequence[Choice], *, needs_all: bool, dry_run: bool) -> str:
    first, *others = (str(choice.cluster) for choice in choices)
    sentences = [f"The job goes to {first}."]
    if needs_all and others:
        sentences.append(f"If it stays queued, it moves to {', then to '.join(others)}.")
    elif needs_all:
        sentences.append("No other cluster can take it, so it stays there however long it waits.")
    if dry_run:
        sentences.append("A dry run doesn't read the quota, so a real run may go elsewhere.")
    return " ".join(sentences)


def _objections(findings: Sequence[Finding]) -> list[Finding]:
    """Return the findings that refused a job, which under --strict may be its warnings."""
    errors = [each for each in findings if each.level is Level.ERROR and each.where != "--strict"]
    return errors or [each for each in findings if each.level is Level.WARNING]


def _reasons(findings: Sequence[Finding]) -> str:
    return " ".join(each.message for each in _objections(findings))


def _why_none_passes(refused: Mapping[str, Sequence[Finding]]) -> list[Finding]:
    """Return the findings that hold on any cluster once, and then each cluster's own reasons."""
    first, *others = refused.values()
    common = [each for each in first if all(each in findings for findings in others)]
    own = [
        dataclasses.replace(each, level=Level.ERROR, message=f"Not on {cluster}: {each.message}")
        for cluster, findings in refused.items()
        for each in _objections(findings)
        if each not in common
    ]
    return [*common, *own]
