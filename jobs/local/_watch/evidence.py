"""What is known of one attempt at a job, once it has ended."""

import functools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jobs.local._nodes.site._amlstack_watcher.events import Event, Kind, Settings
from jobs.local._nodes.site._amlstack_watcher.zones import Zone, Zones, is_within
from jobs.local.store import Record
from jobs.plan._files.tree import all_files
from jobs.spec.job import CommandJob

_TEXT_SUFFIXES = (".cfg", ".gin", ".ini", ".json", ".py", ".sh", ".toml", ".yaml", ".yml")
_LARGEST_TEXT = 256 * 1024


@dataclass(frozen=True)
class Concern:
    """One warning. Of several with the same `cause`, as from two attempts, one is shown."""

    cause: str
    place: str
    message: str

    def __str__(self) -> str:
        is_a_line = re.search(r":\d+$", self.place)
        text = f"{self.place}: {self.message}" if is_a_line else self.message
        # A file's name may have a line break, or bytes that aren't UTF-8 and so can't be printed.
        return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


@dataclass(frozen=True)
class Evidence:
    """The events of an attempt, with the job that they belong to."""

    job: CommandJob
    record: Record
    settings: Settings
    events: Sequence[Event]

    def of(self, *kinds: Kind) -> list[Event]:
        """Return the events of these kinds, in the order in which they happened."""
        return [event for event in self.events if event.kind in kinds]

    @functools.cached_property
    def zones(self) -> Zones:
        """The zones of paths, as no node in particular sees them."""
        return Zones(self.settings, -1, os.environ | self.job.environment_variables)

    def zone_of(self, path: str) -> Zone:
        return self.zones.of(path)[0]

    def is_older_than_the_job(self, path: str) -> bool:
        """Return whether something is at a path, and has been there unchanged since the start."""
        try:
            return Path(path).stat().st_ctime < self.settings.started
        except (OSError, ValueError):
            return False

    def is_from_the_job(self, imported: Event) -> bool:
        """Return whether the job has brought a module with it, or has written or installed it."""
        module = os.path.realpath(Path(imported.detail, imported.subject))
        files = filter(os.path.exists, (f"{module}.py", f"{module}/__init__.py"))
        is_new = not all(map(self.is_older_than_the_job, files))
        return is_new or is_within(os.path.realpath(imported.detail), self.settings.job)

    def input_holding(self, real: str) -> str | None:
        """Return the name of the data input that a real path is part of, if any."""
        for key, data in self.job.data_inputs.items():
            if is_within(real, os.path.realpath(data.path)):
                return key
        return None

    def in_snapshot(self, name: str) -> bool:
        return bool(self.job.code) and os.path.lexists(f"{self.job.code}/{name}")

    def is_spelt_out(self, text: str) -> bool:
        """Return whether the job's command, variables, code or settings files have this text."""
        return any(text in each for each in self._texts)

    @functools.cached_property
    def _texts(self) -> list[str]:
        job = self.job
        literals = (value for value in job.inputs.values() if isinstance(value, str))
        files = all_files(Path(job.code)).values() if job.code else ()
        small = (
            file
            for file in files
            if file.suffix in _TEXT_SUFFIXES and file.stat().st_size <= _LARGEST_TEXT
        )
        contents = (file.read_text(encoding="utf-8", errors="replace") for file in small)
        return [job.command, *job.environment_variables.values(), *literals, *contents]
