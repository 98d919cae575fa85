"""Free the snapshots, the cached data and the environments that no job needs."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import psutil

from jobs._claims import blocking_claims
from jobs._removal import Kind, Removal, RemovedItem
from jobs.findings import Findings, RefusedError
from jobs.local import _trees
from jobs.local._environments import conda
from jobs.local._housekeeping.folders import is_trash, move_to_trash, remove, size_of
from jobs.local._housekeeping.needs import Needs, StoredJob, open_runs, stored_jobs
from jobs.local.store import JobFolder
from jobs.plan._files.snapshots import VERSION_LENGTH, Role, is_intact, role_marker

_VERSION = f"[0-9a-f]{{{VERSION_LENGTH}}}"
_DOCKERFILE = re.compile("(?i).*(docker|container)file.*")


class Cleaning:
    """One cleaning of a home. The arguments say which kinds of environment may go too."""

    def __init__(self, home: Path, *, build_contexts: bool, conda: bool) -> None:
        self._home, self._with_contexts, self._with_conda = home, build_contexts, conda

    def plan(self, findings: Findings) -> Removal:
        """Return what would be removed, and add a finding for each unused folder that is kept."""
        found = dict(self._candidates(findings))
        with self._unneeded(list(found), findings) as unneeded:
            kinds = {folder: found[folder] for folder in unneeded}
        contexts = [folder for folder, kind in kinds.items() if kind == "build context"]
        if contexts and not self._with_contexts:
            kinds = {folder: kind for folder, kind in kinds.items() if folder not in contexts}
            findings.note(
                "",
                f"{len(contexts)} build context(s) that no job needs are kept, because a job file "
                "may name them. --build-contexts frees them too.",
            )
        kinds |= dict.fromkeys(self._leftovers(), "leftover")
        items = [
            RemovedItem(kind, folder.name, size_of([folder]), str(folder))
            for folder, kind in kinds.items()
            if kind not in ("snapshot", "build context") or _is_unedited(folder, findings)
        ]
        return Removal("delete", items)

    def carry_out(self, planned: Removal, findings: Findings) -> Removal:
        """Remove what was planned, less what a job has come to need since, and return that."""
        items = {Path(str(item.path)): item for item in planned.items}
        with self._unneeded(list(items), Findings()) as unneeded:
            trashed = {each: move_to_trash(each) for each in unneeded if _trees.is_folder(each)}
            for folder in trashed:
                for role in get_args(Role):
                    role_marker(folder, role).unlink(missing_ok=True)
        for folder in trashed.values():
            remove(folder, findings)
        for folder, item in items.items():
            if folder not in unneeded:
                findings.note("", f"The {item.kind} {item.name} stays, as it is now in use.")
        return Removal("delete", [items[folder] for folder in trashed], done=True)

    def _candidates(self, findings: Findings) -> Iterator[tuple[Path, Kind]]:
        """Yield the folders that amlstack has made. Anything else, and any link, is the user's."""
        for name in ("snapshots", "data"):
            if _trees.is_link(self._home / name):
                findings.note(
                    str(self._home / name),
                    "This is a link, so it isn't cleaned: other projects may use its target.",
                )
        for folder in _folders_like(self._home / "snapshots", _VERSION):
            yield folder, "build context" if _may_be_an_environment(folder) else "snapshot"
        for folder in _folders_like(self._home / "data", f".+-{_VERSION}"):
            yield folder, "data"
        if self._with_conda:
            for folder in filter(
                conda.is_environment, _folders_like(conda.cache_folder(), _VERSION)
            ):
                yield folder, "conda environment"

    def _leftovers(self) -> Iterator[Path]:
        """Yield what an interrupted `delete` or `clean` has left."""
        parents = [self._home / name for name in ("jobs", "snapshots", "data")]
        for parent in [*parents, conda.cache_folder()] if self._with_conda else parents:
            yield from filter(is_trash, _trees.entries(parent))

    @contextlib.contextmanager
    def _unneeded(self, folders: list[Path], findings: Findings) -> Iterator[list[Path]]:
        """Yield the folders that nothing needs. No command can claim one until the block ends."""
        needs = Needs(self._home)
        if folders:
            needs.add_models(open_runs(self._home))
        with contextlib.ExitStack() as stack:
            # A command ends its claims after it has written its record, so they are read first.
            parents = sorted({each.parent for each in folders if not is_trash(each)})
            busy = {each for one in parents for each in stack.enter_context(blocking_claims(one))}
            jobs = stored_jobs(self._home).values()
            unreadable = [job for job in jobs if not job.plan]
            for job in jobs:
                needs.add_job(job)
            for job in unreadable if folders else ():
                findings.warn(job.folder.name, _why_all_stays(job))
            if self._with_conda:
                busy |= _conda_in_use(folders)
            yield [
                each
                for each in folders
                if is_trash(each) or not (unreadable or each in busy or needs.users_of(each))
            ]


def _why_all_stays(job: StoredJob) -> str:
    if job.is_of_later_format:
        return (
            "A later release ran it, so amlstack can't tell what the job needs, and frees nothing. "
            "Upgrade amlstack."
        )
    return (
        "Its record can't be read, so amlstack can't tell what the job needs, and frees nothing. "
        f"Download any results that you want, and run `amlstack delete {job.folder.name}`."
    )


def _folders_like(parent: Path, pattern: str) -> list[Path]:
    named = (each for each in _trees.entries(parent) if re.fullmatch(pattern, each.name))
    return list(filter(_trees.is_folder, named))


def _may_be_an_environment(staged: Path) -> bool:
    """Return whether a staged folder may be a build context or hold a conda file.

    An earlier release didn't record what it staged a folder as, so there the files decide.
    """
    if role_marker(staged, "environment").exists():
        return True
    if role_marker(staged, "code").exists():
        return False
    files = [each for each in _trees.walk(staged, unlocking=False) if _trees.is_file(each)]
    is_conda_file = len(files) == 1 and files[0].suffix in (".yml", ".yaml")
    return is_conda_file or any(_DOCKERFILE.fullmatch(file.name) for file in files)


def _is_unedited(staged: Path, findings: Findings) -> bool:
    """Return whether a staged folder is as we made it. If not, note that it stays."""
    with contextlib.suppress(OSError, RefusedError):
        if is_intact(staged):
            return True
    findings.note(
        str(staged),
        "This has changed since it was staged, so it stays. Remove it if you don't need the edits.",
    )
    return False


def _conda_in_use(folders: list[Path]) -> set[Path]:
    """Return the environments that are being built, or that any project's job or a shell uses."""
    used = set(filter(conda.is_being_built, folders))
    for process in psutil.process_iter(["cmdline", "environ", "exe"]):
        prefix = (process.info["environ"] or {}).get("CONDA_PREFIX")
        for path in filter(None, (prefix, process.info["exe"])):
            used.update(Path(path).parents)
        match process.info["cmdline"]:
            case [_, "-m", "jobs.local._supervise" | "jobs.local._scheduler", folder, *_]:
                used |= StoredJob.read(JobFolder(Path(folder))).conda_folders
    return used
