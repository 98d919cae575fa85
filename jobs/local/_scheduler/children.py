"""A conductor's jobs, each on its own share of this machine."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any, NamedTuple, Self

from amlstack_runtime.hardware import usable_cores, visible_gpus
from jobs.backend import Run, child_name
from jobs.local._lifecycle import finish_if_abandoned, start_job
from jobs.local._nodes.machine import Share, divide
from jobs.local.store import JobFolder, Setup
from jobs.plan.plan import Plan


class _Running(NamedTuple):
    folder: JobFolder
    process: subprocess.Popen[bytes]
    slots: list[Share]


class Children:
    """A slot is a core, or where there are GPUs, one of them with its share of the cores."""

    def __init__(self, parent: JobFolder) -> None:
        self.runs: dict[str, Run] = {}
        self._parent, self._record = parent, parent.read()
        self._running: dict[str, _Running] = {}
        self._published: dict[str, Run] = {}
        cores, gpus = usable_cores(), visible_gpus()
        self._free = divide(len(gpus) or len(cores), cores, gpus)
        self.slots = len(self._free)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_all("The job that it is part of ended.")

    @property
    def running(self) -> list[str]:
        return list(self._running)

    @property
    def free_slots(self) -> int:
        return len(self._free)

    def slots_needed(self, plan: Plan) -> int:
        """One for each process, and all that there are for a job that has more."""
        return min(self.slots, plan.job.layout.processes * plan.job.concurrent_runs)

    def note(self, key: str, **changes: Any) -> None:
        self.runs[key] = self.runs[key].model_copy(update=changes)

    def start(
        self, key: str, plan: Plan, setup: Setup, slots: int, resumes: str | None = None
    ) -> None:
        taken, self._free = self._free[:slots], self._free[slots:]
        name = child_name(self._parent.name, key)
        is_taken = (self._parent.home / "jobs" / name).exists()  # by a job that the user named so
        folder, process = start_job(
            self._parent.home,
            plan.with_job(
                name=None if is_taken else name, experiment_name=self._record.run.experiment_name
            ),
            attached=True,
            parent=self._parent.name,
            share=Share([c for s in taken for c in s.cores], [g for s in taken for g in s.gpus]),
            preempt_after=self._record.preempt_after,
            preempt_on=self._record.preempt_on,
            resumes=resumes,
            **setup.to_record(plan),
        )
        self._running[key] = _Running(folder, process, taken)
        self._refresh(key)

    def stop(self, key: str, reason: str) -> None:
        self._running[key].folder.request_cancel(reason)

    def stop_all(self, reason: str) -> None:
        for key in self._running:
            self.stop(key, reason)
        for child in self._running.values():
            child.process.wait()
        self.poll()

    def poll(self) -> list[str]:
        """Those that have ended since it was last called. It also brings the record up to date."""
        ended = [key for key, child in self._running.items() if child.process.poll() is not None]
        for key in self._running:
            self._refresh(key)
        for key in ended:
            child = self._running.pop(key)
            assert child.process.stdin
            child.process.stdin.close()
            self._free = sorted(self._free + child.slots, key=lambda slot: (slot.cores, slot.gpus))
        if self.runs != self._published:
            self._published = dict(self.runs)
            self._parent.update(children=self._published)
        return ended

    def publish_output(self, key: str, source: Path) -> None:
        """As one of the parent's own, in hard links that outlive the child's folder."""
        if source.is_dir():
            target = self._parent.named_output(key)
            shutil.copytree(source, target, symlinks=True, copy_function=_link_or_copy)

    def _refresh(self, key: str) -> None:
        run = finish_if_abandoned(self._running[key].folder)
        self.runs[key] = self.runs.get(key, run).updated(run)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has hard links
        shutil.copy2(source, target)
