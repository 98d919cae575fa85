"""Delete local jobs with their steps, trials and MLflow runs, unless something needs them."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from jobs._removal import Removal, RemovedItem
from jobs.backend import DamagedJobError, Status
from jobs.findings import Findings, RefusedError
from jobs.local import _trees
from jobs.local._housekeeping.folders import move_to_trash, remove, size_of
from jobs.local._housekeeping.needs import Needs, StoredJob, open_runs, stored_jobs
from jobs.local._reading import finish_if_abandoned
from jobs.local._scheduler.reuse import Entry
from jobs.local.store import JobFolder
from jobs.plan._files.tree import name_some

if TYPE_CHECKING:
    from jobs.local._tracking.removal import RunRemover, StoredRun


@dataclass(frozen=True)
class _Target:
    """A job that was named, with all that goes with it."""

    jobs: list[StoredJob]  # the job itself, and then its steps and trials
    runs: "list[StoredRun]"

    def as_item(self) -> RemovedItem:
        own, *children = (job.folder for job in self.jobs)
        folders = [job.folder.path for job in self.jobs]
        size = size_of([*folders, *(folder for run in self.runs for folder in run.folders)])
        names = tuple(child.name for child in children)
        return RemovedItem("job", own.name, size, str(own.path), names)


class LocalDeletion:
    """The deletion of some of a home's jobs."""

    def __init__(self, home: Path, names: Sequence[str]) -> None:
        self._home, self._names = home, names

    @functools.cached_property
    def _database(self) -> "RunRemover | None":
        return open_runs(self._home)

    def plan(self, findings: Findings) -> Removal:
        """Return what would go, and add an error for each job that must stay."""
        targets = self._targets(findings)
        return Removal("delete", [] if findings.refused else [each.as_item() for each in targets])

    def carry_out(self, findings: Findings) -> None:
        """Remove the jobs, after checking again, as another may have started since the plan.

        The job's own folder goes last, so that an interrupted deletion can be repeated.
        """
        again = Findings()
        targets = self._targets(again)
        again.raise_if_refused()
        _forget_reusable(self._home, {job.folder.name for each in targets for job in each.jobs})
        for target in targets:
            for run in target.runs:
                for folder in run.folders:
                    remove(folder, findings)
                assert self._database  # The runs came from it.
                self._database.remove(run)
            for job in reversed(target.jobs):
                remove(move_to_trash(job.folder.path), findings)

    def _targets(self, findings: Findings) -> list[_Target]:
        named = [job for name in self._names for job in self._ended_job(name, findings)]
        if findings.refused or not named:
            return []
        kept = stored_jobs(self._home) | {job.folder.name: job for job in named}
        families = [list(_take_family(job.folder.name, kept)) for job in _parents_first(named)]
        by_jobs, by_models = Needs(self._home), Needs(self._home)
        for job in kept.values():
            by_jobs.add_job(job)
        by_models.add_models(self._database)

        targets = []
        for family in filter(None, families):
            runs = []
            for job in family:
                own = self._runs_of(job, kept)
                _refuse_if_needed(job, own, kept, by_jobs, findings)
                _refuse_if_it_holds_a_model(job, by_models, findings)
                runs += [run for run in own if not _holds_a_model(run, job, by_models, findings)]
            targets.append(_Target(family, runs))
        return targets

    def _ended_job(self, name: str, findings: Findings) -> Iterator[StoredJob]:
        """Yield the job of this name, and add an error if it is missing, too new or running."""
        try:
            folder = JobFolder.named(self._home, name)
        except RefusedError as refused:
            findings.extend(refused.findings)
            return
        if StoredJob.read(folder).is_of_later_format:
            findings.refuse(name, "A later release ran it. Upgrade amlstack to delete it.")
            return
        with contextlib.suppress(DamagedJobError):  # Nothing runs it any more.
            status = finish_if_abandoned(folder).status
            if not status.is_final:
                findings.refuse(name, f"It is {status}. Cancel it, or wait until it ends.")
        yield StoredJob.read(folder)

    def _runs_of(self, job: StoredJob, kept: dict[str, StoredJob]) -> "list[StoredRun]":
        """Return a job's MLflow runs, less any that a kept copy of its folder has too."""
        if not self._database:
            return []
        if job.record:
            ids = [job.record.run.mlflow_run_id]
        else:
            ids = [*self._database.run_ids_of_job(job.folder.name)]
        shared = {each.record.run.mlflow_run_id for each in kept.values() if each.record}
        own = [each for each in ids if each and each not in shared]
        return [run for each in own for run in self._database.with_nested(each)]


def _parents_first(jobs: list[StoredJob]) -> list[StoredJob]:
    """Return the jobs so that a step which is named beside its pipeline goes as part of that."""
    return sorted(jobs, key=lambda job: not job.record or bool(job.record.run.parent))


def _take_family(name: str, kept: dict[str, StoredJob]) -> Iterator[StoredJob]:
    """Take a job and its own steps or trials out of `kept`. A reused step is another job's."""
    job = kept.pop(name, None)
    if not job:
        return
    yield job
    started = {child.name for child in job.children if child.parent == name and not child.reused}
    for key, other in list(kept.items()):
        if other.record.run.parent == name if other.record else key in started:
            yield from _take_family(key, kept)


def _refuse_if_needed(
    job: StoredJob,
    runs: "list[StoredRun]",
    kept: dict[str, StoredJob],
    needs: Needs,
    findings: Findings,
) -> None:
    """Add an error if a job, a step or a trial is still running, or one that stays needs it."""
    name, parent = job.folder.name, job.record.run.parent if job.record else None
    if parent in kept:
        findings.refuse(name, f"It is part of {parent}. Name that job instead.")
        return
    with contextlib.suppress(DamagedJobError):  # A step can outlive a scheduler that was killed.
        if not finish_if_abandoned(job.folder).status.is_final:
            findings.refuse(name, "It is still running. Cancel it, or wait until it ends.")
    folders = [job.folder.path, *(folder for run in runs for folder in run.folders)]
    readers = {user for folder in folders for user in needs.users_of(folder)}
    users: dict[str, list[str]] = {}  # by why each needs it
    for key, other in kept.items():
        reads = key in readers or any(run.run_id in other.text for run in runs)
        why = _why_needed(job, other) or ("Its files are an input of" if reads else None)
        if why:
            users.setdefault(why, []).append(_topmost(key, kept))
    for why, names in users.items():
        listed = name_some(sorted(set(names)), 5)
        findings.refuse(name, f"{why} {listed}. Delete them together, or keep both.")


def _why_needed(job: StoredJob, other: StoredJob) -> str | None:
    """Return why another job needs this one other than as an input, as the start of a sentence."""
    name = job.folder.name
    if not other.record:
        is_named = re.search(rf'(?:"|jobs/){re.escape(name)}(?![\w-])', other.text)
        return "It is named in the unreadable record of" if is_named else None
    for child in other.children:
        if child.name == name:
            return "It is a reused step of" if child.reused else "It is part of"
    if other.record.run.status.is_final:
        return None
    if other.record.resumes == name:
        return "It is being resumed by"
    return "It may yet be reused by the running" if _may_reuse(other, job) else None


def _may_reuse(pipeline: StoredJob, step: StoredJob) -> bool:
    """Return whether a running pipeline has yet to start a step with this code and command."""
    assert pipeline.record
    ran, started = step.record, pipeline.record.run.children
    if not ran or not ran.run.parent or ran.run.status is not Status.COMPLETED:
        return False
    return any(
        (key not in started or started[key].status is Status.NOT_STARTED)
        and each.versions.code == ran.run.versions.code
        and each.job.to_data().get("command") == ran.job.get("command")
        for key, each in (pipeline.plan.steps if pipeline.plan else {}).items()
    )


def _topmost(name: str, kept: dict[str, StoredJob]) -> str:
    """Return the name under which `list` shows a job, which for a step is its pipeline's."""
    for _ in kept:  # A damaged record may be its own ancestor.
        record = kept[name].record
        if not record or record.run.parent not in kept:
            break
        name = record.run.parent
    return name


def _refuse_if_it_holds_a_model(job: StoredJob, models: Needs, findings: Findings) -> None:
    held = models.users_of(job.folder.path)
    if held:
        findings.refuse(
            job.folder.name,
            f"Its folder has the files of the registered model {name_some(held, 5)}. Keep the "
            "job, or first delete that version in `amlstack ui`.",
        )


def _holds_a_model(run: "StoredRun", job: StoredJob, models: Needs, findings: Findings) -> bool:
    """Return whether a registered model's files are a run's, and if so note that the run stays."""
    held = sorted({model for folder in run.folders for model in models.users_of(folder)})
    if held:
        findings.note(
            job.folder.name,
            f"Its MLflow run stays, as the run has the files of the model {name_some(held, 5)}.",
        )
    return bool(held)


def _forget_reusable(home: Path, names: set[str]) -> None:
    """Remove the entries of reuse that point at these jobs, whose names a later job may take."""
    for file in _trees.entries(home / "reuse"):
        with contextlib.suppress(OSError, ValueError):
            if _trees.is_file(file) and Entry.model_validate_json(file.read_bytes()).job in names:
                file.unlink()
