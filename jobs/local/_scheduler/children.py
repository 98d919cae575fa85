"""Start and watch a scheduler's steps or trials, each on its own cores and GPUs."""

import contextlib
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple, Self

from amlstack_runtime.hardware import usable_cores, visible_gpus
from jobs.backend import Run, child_name
from jobs.local import _trees
from jobs.local._eviction import pattern_for
from jobs.local._lifecycle import POLL_SECONDS, JobProcess, cancel_job, in_new_python, start_job
from jobs.local._nodes.machine import Share, divide
from jobs.local._reading import current_child
from jobs.local._scheduler.forking import ForkedSupervisor
from jobs.local.store import JobFolder, Setup
from jobs.plan.plan import Plan


class _Running(NamedTuple):
    """A child that hasn't ended, with its supervisor and the slots that it holds."""

    folder: JobFolder
    process: JobProcess
    slots: list[Share]


class Children:
    """The steps of a pipeline or the trials of a sweep. Leaving the block stops them all.

    The machine is divided into slots. A slot is one core, or where there are GPUs, one GPU with an
    equal part of the cores. A child holds its slots while it runs. `runs` has each child's latest
    state by its key, which is a step's name or `trial_N`.
    """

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
        """The keys of the children that were running at the last poll, or have started since."""
        return list(self._running)

    @property
    def free_slots(self) -> int:
        return len(self._free)

    def slots_needed(self, plan: Plan) -> int:
        """Return how many slots a job needs: one for each process, but no more than there are."""
        return min(self.slots, plan.job.layout.processes * plan.job.concurrent_runs)

    def note(self, key: str, **changes: Any) -> None:
        """Change fields of a child's run. A field that `Run` lacks is a TypeError."""
        self.runs[key] = self.runs[key].replace(**changes)

    def start(
        self, key: str, plan: Plan, setup: Setup, slots: int, resumes: str | None = None
    ) -> None:
        """Start a child as a local job, on this many of the free slots."""
        taken, self._free = self._free[:slots], self._free[slots:]
        name = child_name(self._parent.name, key)
        is_taken = (self._parent.home / "jobs" / name).exists()  # The user may have named a job so.
        share = Share(
            cores=[core for slot in taken for core in slot.cores],
            gpus=[gpu for slot in taken for gpu in slot.gpus],
        )
        # A step that is a sweep needs a scheduler of its own, and not a supervisor.
        can_fork = sys.platform == "linux" and not plan.job.has_children
        folder, process = start_job(
            self._parent.home,
            plan.with_job(
                name=None if is_taken else name, experiment_name=self._record.run.experiment_name
            ),
            attached=True,
            start=ForkedSupervisor if can_fork else in_new_python,
            parent=self._parent.name,
            share=share,
            preempt_after=self._record.preempt_after,
            preempt_on=pattern_for(plan.job, self._record.preempt_on),
            resumes=resumes,
            **setup.to_record(plan),
        )
        self._running[key] = _Running(folder, process, taken)
        run = folder.read().run.located(folder.path)
        self.runs[key] = self.runs.get(key, run).updated(run)

    def stop(self, key: str, reason: str) -> None:
        """Ask a child to stop, without waiting for it."""
        with contextlib.suppress(OSError):  # It has ended, and its folder can't be written.
            cancel_job(self._running[key].folder, reason)

    def stop_all(self, reason: str) -> None:
        """Stop every running child, and wait until they have ended."""
        for key in self._running:
            self.stop(key, reason)
        for child in self._running.values():
            child.process.wait()
        self.poll()

    def wait(self) -> None:
        """Wait until a child has ended, or for `POLL_SECONDS` at most."""
        deadline = time.monotonic() + POLL_SECONDS
        while time.monotonic() < deadline:
            if any(child.process.poll() is not None for child in self._running.values()):
                return
            time.sleep(POLL_SECONDS / 20)

    def poll(self) -> list[str]:
        """Bring the parent's record up to date, and return the keys of the newly ended children."""
        ended = [key for key, child in self._running.items() if child.process.poll() is not None]
        for key in self._running:
            self.runs[key] = current_child(self._parent.home, self.runs[key])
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
        """Make a child's folder an output of the parent, in hard links that outlive the child."""
        if source.is_dir():
            _trees.copy_whole_tree(source, self._parent.named_output(key), hard_links=True)
