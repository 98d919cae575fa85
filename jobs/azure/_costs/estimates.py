"""Add up what a job costs, with its steps and trials, without asking Azure anything more."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from infra.outputs import StackOutputs
from jobs._costs import Cost, Month
from jobs._statuses import WAITING
from jobs.azure._costs.prices import price_of
from jobs.azure._results.description import JobDescription, Nodes
from jobs.backend import Run, Status, unless_refused

_ON_NODES = (Status.RUNNING, Status.FINALIZING, Status.CANCEL_REQUESTED)
# Other kinds, such as Spark and AutoML, use a varying number of nodes or have prices of their own.
_PRICED_KINDS = ("command", "parallel")


class Charge(NamedTuple):
    """What one command job, step or trial costs, and on which cluster."""

    cluster: str
    cost: Cost


class Estimator:
    """Prices runs. `describe` looks a run up by name, and `month` limits the time that counts."""

    def __init__(
        self,
        describe: Callable[[str], JobDescription],
        outputs: StackOutputs,
        month: Month | None = None,
    ) -> None:
        self._describe, self._outputs, self._month = describe, outputs, month
        self._now = datetime.now(UTC)

    def with_cost(self, run: Run) -> Run:
        """Return the run with its cost, and each of its steps and trials with its own."""
        if run.reused:  # Its trials, if it has any, are the earlier run's.
            return run.replace(cost=Cost())
        children = {key: self.with_cost(child) for key, child in run.children.items()}
        parts = [charge.cost for charge in self.charges(run)]
        cost = Cost.sum_of([*parts, Cost(is_final=run.status.is_final)])
        return run.replace(children=children, cost=cost)

    def charges(self, run: Run) -> Iterator[Charge]:
        """Yield a charge for each part of a run that has used nodes, or may have."""
        if run.reused or _has_not_started(run):
            return
        if run.has_children:
            for child in run.children.values():
                yield from self.charges(child)
        elif self.is_in_month(run):
            yield self._charge(run)

    def is_in_month(self, run: Run) -> bool:
        """Return whether a run may have had nodes in the month.

        A run with no known start is taken to have started when it was created.
        """
        if not self._month:
            return True
        start = run.started or run.created
        end = self._end_of(run) or (start if run.status.is_final else self._now)
        return start < self._month.end and end >= self._month.start

    def _charge(self, run: Run) -> Charge:
        nodes = self._nodes_of(self._describe(run.name))
        price, hours = price_of(nodes, self._outputs), self._hours(run)
        is_final = run.status.is_final or bool(self._month and self._month.end <= self._now)
        if run.type not in _PRICED_KINDS:
            why = f"Jobs of the type {run.type} aren't priced."
        elif price.usd_per_hour is None:
            why = price.why_unknown
        elif nodes.count is None:
            why = "Azure doesn't say how many nodes it had."
        elif hours is None:
            why = "Azure doesn't say how long it has run."
        else:
            usd = nodes.count * hours * price.usd_per_hour
            cost = Cost(
                estimated_usd=usd,
                spot_usd=usd if price.is_spot else 0.0,
                node_hours=nodes.count * hours,
                is_final=is_final,
            )
            return Charge(price.cluster, cost)
        unknown = Cost(estimated_usd=None, is_final=is_final, not_priced={run.name: why})
        return Charge(price.cluster, unknown)

    def _end_of(self, run: Run) -> datetime | None:
        """Return the end of a run's time on nodes. A restarted run may still show an older end."""
        if run.status in _ON_NODES:
            return self._now
        return None if run.status in WAITING else run.ended

    def _hours(self, run: Run) -> float | None:
        start, end = run.started, self._end_of(run)
        if not start or not end:
            return None
        if self._month:
            start, end = max(start, self._month.start), min(end, self._month.end)
        return max(0.0, (end - start).total_seconds()) / 3600

    def _nodes_of(self, job: JobDescription) -> Nodes:
        """Return a job's nodes. Another tool's step or trial takes the rest from its parent."""
        name = None if job.has_known_layout else job.parent
        parent = unless_refused(lambda: self._describe(name)) if name else None
        if not parent:
            return job.nodes
        above = self._nodes_of(parent)
        if parent.has_steps:
            above = parent.nodes_of_step(job.step).or_else(Nodes(above.cluster))
        return job.nodes.or_else(above)


def _has_not_started(run: Run) -> bool:
    """Return whether a run has surely had no node yet, or was stopped before it got one."""
    if run.started or run.has_children:
        return False
    if run.status in WAITING:
        return run.attempts <= 1
    return run.status in (Status.CANCELED, Status.FAILED) and bool(run.ended) and not run.failure
