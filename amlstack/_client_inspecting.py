"""The client's method for what a job's monitors have seen."""

import platform
from pathlib import Path
from typing import TYPE_CHECKING, cast

from amlstack._client_base import ClientBase
from amlstack._options import name_of
from amlstack._reporting import refusing_file_errors
from amlstack_runtime._monitor import settings
from jobs._monitoring.inspection import Inspection, inspection_of
from jobs._monitoring.reading import Reading, read_folder
from jobs._statuses import WAITING
from jobs.backend import Backend, Run, Status, unless_refused
from jobs.spec._monitor import is_monitored_on_azure

if TYPE_CHECKING:
    from jobs.azure.backend import AzureBackend

_MOST_CHILDREN = 16


class InspectMethods(ClientBase):
    """Shows where a job's ranks are, and what its nodes use."""

    @refusing_file_errors()
    def inspect(self, name: str | Run) -> Inspection:
        """Return each rank's Python stack, what each node uses, and the cause if the job is stuck.

        For a job that has ended, this is what was last seen. For a pipeline or a sweep, `children`
        has the running steps or trials, or after its end those that didn't complete. If there is
        nothing to show, `notes` says why.
        """
        backend = self._stack.backend()
        return self._inspect(backend, backend.get(name_of(name)))

    def _inspect(self, backend: Backend, run: Run) -> Inspection:
        if run.has_children:
            return self._inspect_children(backend, run)
        if run.status in WAITING:
            return _nothing(run, f"The job isn't running yet. {run.reason or ''}".rstrip())
        reading = self._read_reports(backend, run)
        if reading.state:
            return inspection_of(run, reading.state)
        return _nothing(run, reading.problem or self._why_no_report(backend, run))

    def _inspect_children(self, backend: Backend, run: Run) -> Inspection:
        kind, has_ended = "trial" if run.is_sweep else "step", run.status.is_final
        skipped = (*WAITING, Status.COMPLETED)
        keys = [
            key
            for key, child in run.children.items()
            if child.status not in skipped and (has_ended or not child.status.is_final)
        ]
        # A stuck child has a warning, where that is known by now.
        keys.sort(key=lambda key: not run.children[key].all_warnings)
        found = {key: self._inspect(backend, run.children[key]) for key in keys[:_MOST_CHILDREN]}
        how = f"To inspect any {kind}, use its name from: {self._stack.command('show', run.name)}"
        notes = []
        if not keys:
            notes = [f"No {kind} {'failed or was canceled' if has_ended else 'is running'}. {how}"]
        elif len(keys) > len(found):
            notes = [f"These are {len(found)} of {len(keys)} {kind}s. {how}"]
        stuck_first = dict(sorted(found.items(), key=lambda pair: not pair[1].is_stuck))
        return Inspection(name=run.name, status=run.status, children=stuck_first, notes=notes)

    def _read_reports(self, backend: Backend, run: Run) -> Reading:
        if not self.is_local:
            return cast("AzureBackend", backend).submitted(run.name).read_reports()
        from jobs.local.store import JobFolder  # it doesn't load on Windows

        if not run.dir:
            return Reading(problem="The job's folder was deleted.")
        return read_folder(JobFolder(Path(run.dir)).monitor_reports)

    def _why_no_report(self, backend: Backend, run: Run) -> str:
        """Return why a job that isn't waiting has no report, and what to do about that."""
        if run.status in (Status.CANCELED, Status.FAILED) and not run.started:
            ended = "was canceled" if run.status is Status.CANCELED else "failed"
            if self.is_local:
                return f"The job {ended} before it started, so there is nothing to see."
            if not cast("AzureBackend", backend).has_run(run.name):  # Azure may leave out the time.
                return f"The job left no log or report, so it probably {ended} before it started."
        plan = unless_refused(lambda: backend.plan_of(run.name))
        job = plan.all_jobs[None].job if plan else None
        if job and job.environment_variables.get(settings.SWITCH) == "off":
            return "The job has no monitor, as that was turned off. Submit it with --monitor."
        if not self.is_local and not (job and is_monitored_on_azure(job)):
            return "The job has no monitor. Submit it with `amlstack submit --monitor`."
        if self.is_local and platform.system() != "Linux":
            return "The job has no monitor, as that runs only on Linux."
        if run.status.is_final and not self.is_local:
            return "The job left no report. It may have ended before Azure uploaded the first one."
        if run.status.is_final:
            return (
                "The job left no report. It may have ended before the first one, or have been "
                "submitted by a release that had no monitor."
            )
        if self.is_local:
            return "The job's monitor hasn't reported yet. Try again in a few seconds."
        return "Azure hasn't uploaded a report of the job's monitor yet. Try again in a minute."


def _nothing(run: Run, why: str) -> Inspection:
    return Inspection(name=run.name, status=run.status, notes=[why])
