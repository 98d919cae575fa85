"""Archive jobs, which is as near as Azure ML's SDK comes to deleting one."""

from collections.abc import Callable, Sequence

from jobs._removal import Removal, RemovedItem
from jobs.azure._results.description import JobDescription
from jobs.azure._results.job import SubmittedJob
from jobs.azure._service.session import is_denial
from jobs.azure._service.workspace import Workspace
from jobs.backend import UnreachableError
from jobs.findings import Findings, RefusedError

_UNNAMED_EXPERIMENT = "Default"  # as Azure's schema has it


class Archiving:
    """The archiving of some jobs. `look_up` returns a job by its name, or refuses."""

    def __init__(
        self, workspace: Workspace, look_up: Callable[[str], SubmittedJob], names: Sequence[str]
    ) -> None:
        self._workspace, self._look_up, self._names = workspace, look_up, names
        self._jobs: list[JobDescription] = []

    def plan(self, findings: Findings) -> Removal:
        """Return what would be archived, and add an error for each job that can't be."""
        for name in self._names:
            try:
                job = self._look_up(name).description
            except UnreachableError:
                raise
            except RefusedError as refused:
                findings.extend(refused.findings)
                continue
            if job.parent:
                findings.refuse(name, f"It is part of {job.parent}. Name that job instead.")
            elif not job.status.is_final:
                findings.refuse(name, f"It is {job.status}. Cancel it, or wait until it ends.")
            self._jobs.append(job)
        return Removal("archive", [RemovedItem("job", job.name) for job in self._jobs])

    def carry_out(self, findings: Findings) -> None:
        """Archive the planned jobs in turn. If one fails, the error says which are done."""
        for index, job in enumerate(self._jobs):
            try:
                self._archive(job)
            except RefusedError as refused:
                if not index:
                    raise
                done = ", ".join(each.name for each in self._jobs[:index])
                findings.note("", f"Before the error, these were archived: {done}.")
                raise type(refused)([*refused.findings, *findings]) from refused

    def _archive(self, job: JobDescription) -> None:
        """Hide the job's run as the SDK does, and like it, update a pipeline if that is refused."""
        try:
            self._workspace.runs.hide(job.name, job.experiment_name or _UNNAMED_EXPERIMENT)
        except UnreachableError:
            raise
        except RefusedError as refused:
            if not job.has_steps or is_denial(refused):
                raise
            self._workspace.mark_archived(job.name)
