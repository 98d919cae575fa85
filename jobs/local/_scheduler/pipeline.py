"""Run each of a pipeline's steps once those that it needs have completed."""

import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from jobs.backend import Run, Status, blame_steps
from jobs.local._lifecycle import POLL_SECONDS, Cancellation, Outcome, finish_if_abandoned
from jobs.local._scheduler.children import Children
from jobs.local._scheduler.reuse import Reuse
from jobs.local.store import JobFolder
from jobs.plan._files.snapshots import data_version, version_of
from jobs.plan.plan import PipelinePlan, Plan
from jobs.plan.signatures import Signature, planned_signatures, signature, why_never_reused
from jobs.spec import expressions
from jobs.spec.job import CommandJob, is_remote
from jobs.spec.pipeline import Source, sources_of

# Declared and not written to, it stands for the step's ./outputs and its logs.
_ARTIFACTS = expressions.Slot("outputs", "artifacts")


class PipelineRun:
    def __init__(self, plan: PipelinePlan, folder: JobFolder, children: Children) -> None:
        self._plan, self._folder, self._children = plan, folder, children
        self._record = record = folder.read()
        self._reuse = Reuse(folder.home, plan.job.experiment_name)
        self._needs = {
            name: {source.step for source in sources_of(part.job).values()}
            for name, part in plan.steps.items()
        }
        self._waiting = dict.fromkeys(plan.steps)  # for other steps; an ordered set
        self._ready: dict[str, None] = {}  # waiting for cores
        self._signatures: dict[str, Signature] = {}
        planned = {name: version_of(each) for name, each in planned_signatures(plan).items()}
        counts = Counter(planned.values())
        self._twins = {name for name in planned if counts[planned[name]] > 1}
        self._resumed: dict[str, str] = {}  # the job that each step goes on from
        if record.resumes:
            earlier = finish_if_abandoned(JobFolder.named(folder.home, record.resumes)).children
            self._resumed = {name: earlier[name].name for name in _cut_short(earlier)}
        children.runs = {
            name: record.run.waiting_child(name, part) for name, part in plan.steps.items()
        }

    def run(self, cancellation: Cancellation) -> Outcome:
        children, runs = self._children, self._children.runs
        while not (canceled := cancellation.reason()):
            for name in children.poll():
                self._remember(name)
            if (
                failed := _cut_short(runs)
            ) and not self._plan.job.settings.continue_on_step_failure:
                self._stop(f"{failed[0]} didn't complete, and continue_on_step_failure is false.")
            self._advance()
            self._start_what_fits()
            if not (children.running or self._ready or self._waiting):
                break
            time.sleep(POLL_SECONDS)
        blamed = blame_steps(runs)
        self._stop("Its pipeline was canceled.")
        for key, source in self._plan.job.outputs.items():
            if runs[source.step].status is Status.COMPLETED:
                children.publish_output(key, self._folder_of(source))
        if canceled:
            return Outcome(Status.CANCELED, canceled)
        return Outcome(Status.FAILED, blamed) if blamed else Outcome(Status.COMPLETED)

    def _stop(self, reason: str) -> None:
        for name in self._waiting | self._ready:
            self._children.note(name, reason=reason, reuse=None)
        self._waiting, self._ready = {}, {}
        running = self._children.running
        self._children.stop_all(reason)
        for name in running:
            self._remember(name)

    def _advance(self) -> None:
        """In order, so that a chain of reused or given-up steps is settled in one pass."""
        runs, running = self._children.runs, set(self._children.running)
        for name in list(self._waiting):
            needs = self._needs[name]
            if any(n in self._waiting or n in self._ready or n in running for n in needs):
                continue
            del self._waiting[name]
            if lacking := sorted(n for n in needs if runs[n].status is not Status.COMPLETED):
                self._children.note(name, reason=f"It needs {lacking[0]}, which didn't complete.")
            elif isinstance(found := self._reusable(name), Run):
                runs[name] = found.model_copy(
                    update={"reused": True, "reuse": f"reused from {found.name}"}
                )
            else:
                self._children.note(name, reuse=f"ran: {found}")
                self._ready[name] = None

    def _reusable(self, name: str) -> Run | str:
        part, runs = self._plan.steps[name], self._children.runs
        setup = self._record.setups[name].model_dump(mode="json", include={"container", "conda"})
        own = self._signatures[name] = signature(part, lambda step: runs[step].name)
        own["--env"] = version_of(setup)
        if name in self._twins:  # as in an ensemble, where one run mustn't stand for both
            own["name"] = name
        return self._why_not_reusable(name) or self._reuse.find(name, own, part)

    def _why_not_reusable(self, name: str) -> str | None:
        data = self._plan.steps[name].versions.data
        if unversioned := [key for key, version in data.items() if not version]:
            return f"input {unversioned[0]} is too large to tell whether it changed"
        if self._record.preempt_after or self._record.preempt_on:
            return "an eviction is being rehearsed"
        return why_never_reused(self._plan, name)

    def _remember(self, name: str) -> None:
        run, part = self._children.runs[name], self._plan.steps[name]
        if (
            run.status is Status.COMPLETED
            and not self._why_not_reusable(name)
            and _data_is_as_planned(part)
        ):
            self._reuse.completed(self._signatures[name], run.name)

    def _start_what_fits(self) -> None:
        children, starting = self._children, {}
        spare = children.free_slots
        for name in self._ready:
            if (needed := children.slots_needed(self._plan.steps[name])) <= spare:
                starting[name], spare = needed, spare - needed
        for name, needed in starting.items():
            del self._ready[name]
            plan, setup = self._with_its_inputs(name), self._record.setups[name]
            slots = needed + spare // len(starting)
            children.start(name, plan, setup, slots, resumes=self._resumed.get(name))
            self._reuse.started(name, self._signatures[name], children.runs[name].name)

    def _with_its_inputs(self, name: str) -> Plan:
        part = self._plan.steps[name]
        inputs = dict(part.job.inputs)
        for key, source in sources_of(part.job).items():
            path = self._folder_of(source)
            if self._plan.steps[source.step].job.outputs[source.output].type == "uri_file":
                path /= source.output
            inputs[key] = part.job.data_inputs[key].replace(path=str(path))
        return part.with_job(inputs=inputs, display_name=part.job.display_name or name)

    def _folder_of(self, source: Source) -> Path:
        writer = JobFolder(self._folder.home / "jobs" / self._children.runs[source.step].name)
        job = self._plan.steps[source.step].job
        assert isinstance(job, CommandJob)
        slots = expressions.slots(job.command)
        if source.output == _ARTIFACTS.name and _ARTIFACTS not in slots:
            return writer.path
        return writer.named_output(source.output)


def _cut_short(steps: Mapping[str, Run]) -> list[str]:
    return [name for name, run in steps.items() if run.status in (Status.FAILED, Status.CANCELED)]


def _data_is_as_planned(part: Plan) -> bool:
    """It is read where it lies, and may have been edited while earlier steps ran."""
    return all(
        is_remote(version or "") or data_version(Path(part.job.data_inputs[key].path)) == version
        for key, version in part.versions.data.items()
    )
