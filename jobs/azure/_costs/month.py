"""Add up the cost of a month of jobs, with as few requests as possible."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from jobs._costs import Cost, Month, MonthlyCost
from jobs.azure._costs.estimates import Charge, Estimator
from jobs.azure._results.description import JobDescription, trial_number
from jobs.azure._results.history import RunHistory
from jobs.azure._results.job import SubmittedJob
from jobs.azure._results.listing import with_recorded_times
from jobs.azure._service.workspace import Workspace
from jobs.backend import Run, UnreachableError
from jobs.findings import Findings, RefusedError

_AT_ONCE = 10
_LONGEST_JOB = timedelta(days=31)  # Microsoft's page of limits says both 21 days and 30.
_OLD_JOBS_TO_STOP = 20
_UNKNOWN = "unknown"


def monthly_cost(
    workspace: Workspace, history: RunHistory, stack: str, month: Month, findings: Findings
) -> MonthlyCost:
    """Return what the workspace's jobs cost in a month, the archived ones too."""

    def charges_of(job: JobDescription) -> list[Charge]:
        try:
            return _JobInMonth(workspace, history, stack, month).charges(job)
        except UnreachableError:
            raise
        except RefusedError as refused:
            unread = Cost(estimated_usd=None, not_priced={job.name: refused.findings[0].message})
            return [Charge(_UNKNOWN, unread)] if job.created >= month.start else []

    listed = map(JobDescription.from_job, workspace.list_jobs(findings, archived=True))
    jobs = _without_trials(list(_within_reach(listed, month)))
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        charges = list(pool.map(charges_of, jobs))
    finally:
        pool.shutdown(cancel_futures=True)  # After an outage or Ctrl-C, the rest would only wait.
    experiments, clusters, by_job = defaultdict(list), defaultdict(list), defaultdict(list)
    for job, its_charges in zip(jobs, charges, strict=True):
        for cluster, cost in its_charges:
            experiments[job.experiment_name or _UNKNOWN].append(cost)
            clusters[cluster].append(cost)
            by_job[job.name].append(cost)
    total = Cost.sum_of(charge.cost for each in charges for charge in each)
    return MonthlyCost(
        **dict(total),
        stack=stack,
        month=month.name,
        by_experiment=_sums(experiments),
        by_cluster=_sums(clusters),
        by_job=_sums(by_job),
    )


def _within_reach(jobs: Iterable[JobDescription], month: Month) -> Iterator[JobDescription]:
    """Yield the jobs that may have run in a month, judging by when they were created.

    Azure promises no order, so the list is cut short only if it has had the newest first so far.
    """
    seen, old, previous, is_ordered = set(), 0, None, True
    for job in jobs:
        is_ordered = is_ordered and (previous is None or job.created <= previous)
        previous = job.created
        if job.created < month.start - _LONGEST_JOB:
            old += 1
            if is_ordered and old >= _OLD_JOBS_TO_STOP:
                return
        elif job.created < month.end and job.name not in seen:  # A new job shifts the pages.
            seen.add(job.name)
            yield job


def _without_trials(jobs: list[JobDescription]) -> list[JobDescription]:
    """Return the jobs less any trial that Azure lists as a job, since its sweep counts it."""
    sweeps = {job.name for job in jobs if job.has_trials}
    return [
        job
        for job in jobs
        if trial_number(job.name) is None or job.name.rpartition("_")[0] not in sweeps
    ]


class _JobInMonth:
    """Reads what is needed to price one job, without the details that take requests for each."""

    def __init__(self, workspace: Workspace, history: RunHistory, stack: str, month: Month) -> None:
        self._workspace, self._history, self._stack = workspace, history, stack
        # `RunHistory` can't serve here: it files a reused step under the name of the original.
        self._seen: dict[str, JobDescription] = {}
        self._estimator = Estimator(self._seen.__getitem__, workspace.outputs, month)

    def charges(self, description: JobDescription) -> list[Charge]:
        """Return the job's charges. Its children are read only if it ran in the month."""
        job = SubmittedJob(self._workspace, description)
        run = job.summary(self._stack)
        if not run.started or (run.status.is_final and not run.ended):
            run = with_recorded_times(self._workspace, run)
        if run.ended and not self._estimator.is_in_month(run.replace(started=None)):
            return []
        return list(self._estimator.charges(self._with_children(job, run)))

    def _with_children(self, job: SubmittedJob, run: Run) -> Run:
        if job.description.reused:
            return run.replace(reused=True)
        self._seen[job.name] = job.description
        children = self._history.steps_of(job) if run.has_children else {}
        if job.description.has_trials:
            only = next(iter(children.values())) if len(children) == 1 else None
            if job.description.step and only and trial_number(only.name) is None:
                self._seen[only.name] = only.description
                children = self._history.steps_of(only)  # A step may wrap its sweep.
            children = {key: children[key] for key in children if trial_number(key) is not None}
        runs = {
            key: self._with_children(child, child.summary(self._stack))
            for key, child in children.items()
        }
        return run.replace(children=runs)


def _sums(groups: Mapping[str, list[Cost]]) -> dict[str, Cost]:
    """Return the sum of each group, the largest first."""
    sums = {name: Cost.sum_of(costs) for name, costs in groups.items()}
    return dict(sorted(sums.items(), key=lambda item: (-(item[1].estimated_usd or 0), item[0])))
