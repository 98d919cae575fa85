"""What `--retries`, `--max-wait` and lists of clusters need of a back end, beyond `Backend`."""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

from jobs.backend import Run, Status
from jobs.findings import RefusedError
from jobs.logs import lacked_gpus, lost_a_peer
from jobs.plan.plan import AnyPlan

STOPPED_AS_IDLE = "It was stopped by --max-idle"  # the start of such a job's `reason`


class OutputsNotFoundError(RefusedError):
    """A job can't be resumed, as it is unknown where its mounted outputs are."""


@runtime_checkable
class LosesNodes(Protocol):
    """A back end that can tell a lost node from a fault of the job's own."""

    def how_node_was_lost(self, run: Run) -> str | None:
        """Return the evidence that a failed job or step lost a node, or None if there is none."""


@runtime_checkable
class HasQueues(Protocol):
    """A back end on whose clusters a job may have to wait."""

    def why_quota_is_short(self, plan: AnyPlan) -> str | None:
        """Return why a plan that has passed the preflight may get no nodes for now."""

    def uploaded(self, plans: Sequence[AnyPlan]) -> list[AnyPlan]:
        """Send the plans' files, and return plans that no longer depend on this machine."""

    def has_run(self, name: str) -> bool:
        """Return whether a job that has ended ever got its nodes."""


def find_lost_node(run: Run, evidence_of: Callable[[Run], str | None]) -> str | None:
    """Return the evidence that a job failed for a lost node, and for nothing else.

    Each failed step of a pipeline must have lost one, since any other would only fail again.
    """
    if run.status is not Status.FAILED or run.is_sweep or run.build_failure:
        return None
    if not run.has_children:
        return evidence_of(run)
    failed = {key: step for key, step in run.steps.items() if step.status is Status.FAILED}
    found = {key: find_lost_node(step, evidence_of) for key, step in failed.items()}
    if not found or not all(found.values()):
        return None
    return " ".join(f"Step {key}: {evidence}" for key, evidence in found.items())


def why_not_retried(run: Run) -> str:
    """Return the end of a sentence on why a failed job that shows no lost node isn't retried."""
    causes = [_known_cause(each) for each in (run, *run.steps.values())]
    return next(filter(None, causes), "nothing shows that a lost node ended it.")


def _known_cause(run: Run) -> str | None:
    failure, who = run.failure, f"its step {run.name}" if run.parent else "it"
    if run.build_failure:
        return "its image's build failed."
    if not failure:
        return None
    if run.reason and run.reason.startswith(STOPPED_AS_IDLE):
        return f"--max-idle stopped {who}, and it would likely get stuck again."
    if lacked_gpus(failure.log_tail):
        return (
            f"node {failure.node} lacks its GPUs. That node stays in the cluster for now, so a "
            "retry would likely get it again."
        )
    if failure.diagnosis or (failure.likely_cause and not lost_a_peer(failure.log_tail)):
        return f"{who} seems to have failed for a cause of its own. {failure.likely_cause}"
    return None
