"""Measure the shared memory that each node uses, and warn if a node in Azure has less."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import psutil

from jobs.local._nodes.machine import AZURE_SHM_SIZE
from jobs.local._nodes.site._amlstack_watcher.events import Kind
from jobs.local._watch.evidence import Concern, Evidence
from jobs.spec.job import CommandJob

SHARED_MEMORY = "/dev/shm"
_SECONDS_BETWEEN_LOOKS = 0.5


class SharedMemory:
    """The most shared memory that one node of a job has been seen to hold."""

    def __init__(self, job: CommandJob) -> None:
        self._setting = job.resources.shm_size
        size = (self._setting or AZURE_SHM_SIZE).lower()
        self._limit: int = int(size[:-1]) * 1024 ** "bkmg".index(size[-1])
        self._peak, self._next_look = 0, 0.0

    def look(self, parents: Mapping[int, Iterable[int]]) -> None:
        """Measure each node, given the processes from which all of its own descend.

        That takes milliseconds, so it is done only while the whole machine is above the limit.
        """
        if time.monotonic() < self._next_look or not Path(SHARED_MEMORY).is_dir():
            return
        if shutil.disk_usage(SHARED_MEMORY).used > max(self._limit, self._peak):
            self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
            self._peak = max([self._peak, *map(_held_below, parents.values())])

    def concerns(self, evidence: Evidence) -> Iterator[Concern]:
        """Yield a warning if a node has needed more than the job's `shm_size`."""
        blocks = {int(event.subject): event.place for event in evidence.of(Kind.SHARE_MEMORY)}
        largest = max(blocks, default=0)
        peak = max(self._peak, largest, _left_in_files(evidence))
        if peak > self._limit:
            limit = self._setting or f"{AZURE_SHM_SIZE}, by default"
            yield Concern(
                "shared memory",
                blocks.get(largest, ""),
                f"A node used {peak / 2**20:.0f} MiB of shared memory, and on Azure the job's "
                f"shm_size is {limit}. Raise resources.shm_size, or use fewer DataLoader workers.",
            )


def _held_below(parents: Iterable[int]) -> int:
    """Return the bytes of the shared memory files that these processes' descendants have open."""
    sizes = {}
    for parent in parents:
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(parent).children(recursive=True):
                for path in _open_files(process.pid):
                    with contextlib.suppress(OSError):
                        status = path.stat()
                        sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def _open_files(pid: int) -> list[Path]:
    """Return a path to each shared memory file of a process, even to one that it has deleted."""
    found: list[Path] = []
    with contextlib.suppress(OSError):
        maps = Path(f"/proc/{pid}/maps").read_text(errors="replace")
        found += map(Path, set(re.findall(rf"(?m) ({SHARED_MEMORY}/.*)$", maps)))
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if descriptor.readlink().is_relative_to(SHARED_MEMORY):
                    found.append(descriptor)
    return found


def _left_in_files(evidence: Evidence) -> int:
    """Return the most bytes that one node has written to shared memory as plain files."""
    by_node: dict[int, dict[Path, int]] = {}
    for event in evidence.of(Kind.WRITE, Kind.PASS):
        path = Path(event.subject)
        if Path(SHARED_MEMORY) in path.parents and not evidence.is_older_than_the_job(str(path)):
            below = (Path(top, name) for top, _, names in os.walk(path) for name in names)
            for file in (path, *below):
                with contextlib.suppress(OSError):
                    by_node.setdefault(event.node, {})[file] = file.stat().st_blocks * 512
    return max((sum(sizes.values()) for sizes in by_node.values()), default=0)
