"""Run a pipeline or a sweep, whichever a job's folder holds."""

from jobs.backend import Status
from jobs.local._lifecycle import Cancellation, Outcome
from jobs.local._scheduler.children import Children
from jobs.local._scheduler.pipeline import PipelineRun
from jobs.local.store import JobFolder, now
from jobs.plan.plan import PipelinePlan


def schedule(folder: JobFolder, cancellation: Cancellation) -> Outcome:
    """Run the pipeline or the sweep that is recorded in a folder, and return how it ended."""
    plan = folder.plan()
    folder.update(status=Status.RUNNING, started=now(), attempts=1)
    with Children(folder) as children:
        if isinstance(plan, PipelinePlan):
            return PipelineRun(plan, folder, children).run(cancellation)
        from jobs.local._scheduler.sweep import SweepRun  # This loads Optuna.

        return SweepRun(plan, folder, children).run(cancellation)
