"""How often a job is retried and how long it may be queued, and which jobs can be given either."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from amlstack._options import as_number, as_seconds
from jobs.findings import Findings, refusal
from jobs.plan.plan import AnyPlan
from jobs.plan.planner import AnyDraft


@dataclass(frozen=True)
class RetryPolicy:
    """The values of `--retries` and `--max-wait`."""

    retries: int = 0
    max_wait: float | None = None

    @classmethod
    def given(
        cls, retries: int | None, max_wait: float | None = None, clusters: Sequence[str] = ()
    ) -> Self:
        """Return the policy for a job that may run on these clusters, or refuse its values."""
        retries = 0 if retries is None else as_number(int, "--retries", retries)
        if retries < 0:
            raise refusal("--retries", f"It is {retries}. Give 0 or more.")
        if max_wait is None:
            return cls(retries)
        max_wait = as_seconds("--max-wait", max_wait)
        if len(clusters) < 2:
            raise refusal(
                "--max-wait",
                "This flag moves a queued job to the next cluster, and there is none. List two or "
                "more, as in --compute FIRST,SECOND, or remove --max-wait.",
            )
        return cls(retries, max_wait)

    @property
    def may_submit_again(self) -> bool:
        return bool(self.retries or self.max_wait)

    def check(self, planned: AnyDraft | AnyPlan, findings: Findings) -> None:
        """Refuse what can't be done for this kind of job."""
        if not planned.job.has_children:
            return
        if self.retries and not planned.steps:
            findings.refuse(
                "--retries",
                "A sweep can't be retried. It carries on when a trial loses its node, and a new "
                "sweep would start all its trials again. Remove --retries.",
            )
        if self.max_wait:
            kind, children = ("pipeline", "steps") if planned.steps else ("sweep", "trials")
            findings.refuse(
                "--max-wait",
                f"A {kind}'s {children} queue one by one, and can't be moved alone. Remove "
                "--max-wait. --compute will still choose the first cluster that suits the job.",
            )
