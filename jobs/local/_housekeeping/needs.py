"""Find what a job needs to run, run again, be compared or be downloaded, and what a model needs."""

import contextlib
import functools
import json
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from jobs.backend import Run, Status
from jobs.findings import RefusedError
from jobs.image.building import build_context
from jobs.local import _trees
from jobs.local._environments.conda import conda_file_of
from jobs.local._tracking.database import database_in
from jobs.local.store import FORMAT_VERSION, JobFolder, Record
from jobs.plan.plan import AnyPlan
from jobs.spec.job import is_remote

if TYPE_CHECKING:
    from jobs.local._tracking.removal import RunRemover

_MOST_ENTRIES = 10_000  # that are looked at in one input, for links into the home


@dataclass(frozen=True)
class StoredJob:
    """A job, a step or a trial, with as much of its record as can be read."""

    folder: JobFolder
    record: Record | None

    @classmethod
    def read(cls, folder: JobFolder) -> "StoredJob":
        """Return the job in a folder, whatever state its record is in."""
        try:
            return cls(folder, folder.read())
        except RefusedError:
            return cls(folder, None)

    @functools.cached_property
    def plan(self) -> AnyPlan | None:
        """The job's plan, or None if that is damaged."""
        try:
            return self.folder.plan()
        except RefusedError:
            return None

    @functools.cached_property
    def text(self) -> str:
        """The job's plan as text, or for a damaged job all that is left of its record."""
        if self.record:
            return json.dumps([self.record.job, self.record.steps], ensure_ascii=False)
        return self._text_of("job.json") + self._text_of("job.yml")

    @property
    def is_of_later_format(self) -> bool:
        """Whether a later release wrote the record."""
        with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
            return bool(json.loads(self._text_of("job.json"))["format_version"] > FORMAT_VERSION)
        return False

    @property
    def children(self) -> list[Run]:
        """The steps and trials that have started, at any depth, and those that were reused."""
        return list(_descendants(self.record.run)) if self.record else []

    @property
    def conda_folders(self) -> set[Path]:
        """The folders of the conda environments that the job or its children run in."""
        setups = [self.record, *self.record.setups.values()] if self.record else []
        return {setup.conda.parent for setup in setups if setup.conda}

    def _text_of(self, name: str) -> str:
        file = self.folder.path / name
        with contextlib.suppress(OSError):
            return file.read_text("utf-8", "replace") if file.is_file() else ""
        return ""


def _descendants(run: Run) -> Iterator[Run]:
    for child in run.children.values():
        if child.status is not Status.NOT_STARTED:
            yield child
            yield from _descendants(child)


def stored_jobs(home: Path) -> dict[str, StoredJob]:
    """Return all the jobs of a home by their names, with the steps and trials among them."""
    return {folder.name: StoredJob.read(folder) for folder in JobFolder.all(home)}


def open_runs(home: Path) -> "RunRemover | None":
    """Return the home's MLflow runs and models, if it has any. Loading MLflow takes a while."""
    if not database_in(home).exists():
        return None
    from jobs.local._tracking.removal import RunRemover

    return RunRemover(home)


class Needs:
    """Paths that must stay, each with who needs it."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._users: dict[Path, set[str]] = {}
        self._users_below: dict[Path, set[str]] = {}  # of anything inside each folder
        self._links_in = functools.cache(self._find_links)
        # A path in a command may be absolute or relative, but it passes through the home.
        self._mention = re.compile(rf"(?<![\w.-]){re.escape(home.name)}/([\w.-]+/[\w./-]+)")

    def add_job(self, job: StoredJob) -> None:
        """Add a job's snapshots, its inputs, and any path in the home that its plan spells out."""
        name, snapshots = job.folder.name, self._home / "snapshots"
        self._add(name, (self._home / path for path in self._mention.findall(job.text)))
        self._add(name, job.conda_folders)
        for part in job.plan.all_jobs.values() if job.plan else ():
            build, conda_file = build_context(part.job), conda_file_of(part.job)
            staged = [part.job.code, build.path if build else None]
            if isinstance(conda_file, str):
                staged.append(str(Path(conda_file).parent))
            self._add(name, (snapshots / Path(each).name for each in staged if each))
            for data in part.job.data_inputs.values():
                if not is_remote(data.path):
                    self.add_files(name, Path(data.path))

    def add_models(self, runs: "RunRemover | None") -> None:
        """Add the files of each registered model, under its NAME:VERSION."""
        for model, path in runs.model_files() if runs else ():
            self.add_files(model, path)

    def add_files(self, user: str, path: Path) -> None:
        """Add a file or a folder, and whatever its links lead to."""
        if path.is_absolute():
            self._add(user, [path, *self._links_in(path)])

    def users_of(self, folder: Path) -> list[str]:
        """Return who needs a folder, anything in it, or a folder above it within the home."""
        users = self._users.get(folder, set()) | self._users_below.get(folder, set())
        for parent in folder.parents:
            if self._home in parent.parents:
                users |= self._users.get(parent, set())
        return sorted(users)

    def _add(self, user: str, paths: Iterable[Path]) -> None:
        for path in paths:
            for each in {path, Path(os.path.realpath(path))}:
                self._users.setdefault(each, set()).add(user)
                for parent in each.parents:
                    self._users_below.setdefault(parent, set()).add(user)

    def _find_links(self, root: Path) -> list[Path]:
        """Return the links in a folder, the shallowest first, as far as they are quick to find."""
        links: list[Path] = []
        pending, seen = deque([Path(os.path.realpath(root))]), 0
        while pending and seen < _MOST_ENTRIES:
            folder = pending.popleft()
            if folder == self._home or not _trees.is_folder(folder):
                continue
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    seen += 1
                    if entry.is_symlink():
                        links.append(Path(entry.path))
                    elif entry.is_dir():
                        pending.append(Path(entry.path))
        return links[:_MOST_ENTRIES]
