"""Run each of a pipeline's steps once those that it needs have completed."""

import contextlib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from jobs.backend import Run, Status, blame_steps
from jobs.findings import RefusedError
from jobs.local._eviction import pattern_for
from jobs.local._lifecycle import Cancellation, Outcome
from jobs.local._reading import finish_if_abandoned
from jobs.local._scheduler.children import Children
from jobs.local._scheduler.reuse import Reuse, with_unversioned_data
from jobs.local.store import JobFolder
from jobs.plan._files.snapshots import data_version, version_of
from jobs.plan.plan import PipelinePlan, Plan
from jobs.plan.signatures import Signature, planned_signatures, signature, why_never_reused
from jobs.spec import expressions
from jobs.spec.job import CommandJob, is_remote
from jobs.spec.pipeline import Source, sources_of

# An output of this name that the command doesn't use stands for the step's ./outputs and its logs.
_ARTIFACTS = expressions.Slot("outputs", "artifacts")


class PipelineRun:
    """One run of a pipeline.

    A step waits for the steps that it needs. Then it is reused, or skipped because one of those
    didn't complete, or it is ready, and starts as soon as enough slots are free.
    """

    def __init__(self, plan: PipelinePlan, folder: JobFolder, children: Children) -> None:
        self._plan, self._folder, self._children = plan, folder, children
        self._record = record = folder.read()
        self._reuse = Reuse(folder.home, plan.job.experiment_name)
        self._needs = {
            name: {source.step for source in sources_of(step.job).values()}
            for name, step in plan.steps.items()
        }
        self._waiting = dict.fromkeys(plan.steps)  # the steps that wait for others, in order
        self._ready: dict[str, None] = {}  # the steps that wait for free slots, in order
        self._signatures: dict[str, Signature] = {}
        planned = {name: version_of(each) for name, each in planned_signatures(plan).items()}
        counts = Counter(planned.values())
        self._identical_steps = {name for name in planned if counts[planned[name]] > 1}
        self._resumed: dict[str, str] = {}  # the earlier job that each step resumes from
        if record.resumes:
            earlier = finish_if_abandoned(JobFolder.named(folder.home, record.resumes)).steps
            self._resumed = {name: earlier[name].name for name in _failed_or_canceled(earlier)}
        children.runs = {
            name: record.run.waiting_child(name, step) for name, step in plan.steps.items()
        }

    def run(self, cancellation: Cancellation) -> Outcome:
        """Run the steps, publish the pipeline's outputs, and return how it ended."""
        children, runs = self._children, self._children.runs
        while True:
            canceled = cancellation.reason()
            if canceled:
                break
            for name in children.poll():
                self._offer_for_reuse(name)
            failed = _failed_or_canceled(runs)
            if failed and not self._plan.job.settings.continue_on_step_failure:
                self._stop(f"{failed[0]} didn't complete, and continue_on_step_failure is false.")
            self._settle_waiting_steps()
            self._start_what_fits()
            if not (children.running or self._ready or self._waiting):
                break
            children.wait()
        blamed = blame_steps(runs)
        self._stop("Its pipeline was canceled.")
        for key, source in self._plan.job.outputs.items():
            if runs[source.step].status is Status.COMPLETED:
                children.publish_output(key, self._output_folder(source))
        if canceled:
            return Outcome(Status.CANCELED, canceled)
        return Outcome(Status.FAILED, blamed) if blamed else Outcome(Status.COMPLETED)

    def _stop(self, reason: str) -> None:
        """Skip the steps that haven't started, and cancel those that are running."""
        for name in self._waiting | self._ready:
            self._children.note(name, reason=reason, reuse=None)
        self._waiting, self._ready = {}, {}
        running = self._children.running
        self._children.stop_all(reason)
        for name in running:
            self._offer_for_reuse(name)

    def _settle_waiting_steps(self) -> None:
        """Skip, reuse or make ready each step that no longer waits for another.

        They are taken in order, so that a chain of reused or skipped steps is settled in one pass.
        """
        runs, running = self._children.runs, set(self._children.running)
        for name in list(self._waiting):
            needs = self._needs[name]
            if any(n in self._waiting or n in self._ready or n in running for n in needs):
                continue
            del self._waiting[name]
            incomplete = sorted(n for n in needs if runs[n].status is not Status.COMPLETED)
            if incomplete:
                reason = f"It needs {incomplete[0]}, which didn't complete."
                self._children.note(name, reason=reason)
                continue
            found = self._find_reusable(name)
            if isinstance(found, Run):
                runs[name] = found.replace(reused=True, reuse=f"reused from {found.name}")
            else:
                self._children.note(name, reuse=f"ran: {found}")
                self._ready[name] = None

    def _find_reusable(self, name: str) -> Run | str:
        """Work out a step's signature, and return the run to reuse or else why there is none."""
        own = self._signatures[name] = self._signature(name)
        return self._why_not_reusable(name) or self._reuse.find(name, own, self._plan.steps[name])

    def _signature(self, name: str) -> Signature:
        step, runs = self._plan.steps[name], self._children.runs
        setup = self._record.setups[name].model_dump(mode="json", include={"container", "conda"})
        own = with_unversioned_data(signature(step, lambda needed: runs[needed].name), step)
        own["--env"] = version_of(setup)
        isolation = self._record.setups[name].isolation
        if isolation:  # Without it there is no such key, so that earlier entries still match.
            own["--isolate"] = version_of(isolation.model_dump())
        if name in self._identical_steps:  # In an ensemble, one run mustn't stand for two.
            own["name"] = name
        return own

    def _why_not_reusable(self, name: str) -> str | None:
        """Return why a step can neither reuse a run nor be reused later, or None if it can."""
        step = self._plan.steps[name]
        unversioned = [key for key, version in step.versions.data.items() if not version]
        if unversioned:
            return f"input {unversioned[0]} is too large to tell whether it changed"
        if self._record.preempt_after or pattern_for(step.job, self._record.preempt_on):
            return "an eviction is being rehearsed"
        return why_never_reused(self._plan, name)

    def _offer_for_reuse(self, name: str) -> None:
        """Record a step that has just ended, if later pipelines may reuse its run."""
        run, step = self._children.runs[name], self._plan.steps[name]
        if (
            run.status is Status.COMPLETED
            and not self._why_not_reusable(name)
            and _data_is_as_planned(step)
            and self._signature(name) == self._signatures[name]
        ):
            # If its outputs can't be listed or the disk is full, that only costs a rerun.
            with contextlib.suppress(OSError, RecursionError, RefusedError):
                self._reuse.completed(self._signatures[name], run.name)

    def _start_what_fits(self) -> None:
        """Start each ready step that has room, and divide the spare slots among them."""
        children, starting = self._children, {}
        spare = children.free_slots
        for name in self._ready:
            needed = children.slots_needed(self._plan.steps[name])
            if needed <= spare:
                starting[name] = needed
                spare -= needed
        for name, needed in starting.items():
            del self._ready[name]
            plan, setup = self._plan_with_input_paths(name), self._record.setups[name]
            slots = needed + spare // len(starting)
            children.start(name, plan, setup, slots, resumes=self._resumed.get(name))
            self._reuse.started(name, self._signatures[name], children.runs[name].name)

    def _plan_with_input_paths(self, name: str) -> Plan:
        """Return a step's plan with the path of each input that an earlier step wrote."""
        step = self._plan.steps[name]
        inputs = dict(step.job.inputs)
        for key, source in sources_of(step.job).items():
            path = self._output_folder(source)
            if self._plan.steps[source.step].job.outputs[source.output].type == "uri_file":
                path /= source.output
            inputs[key] = step.job.data_inputs[key].replace(path=str(path))
        return step.with_job(inputs=inputs, display_name=step.job.display_name or name)

    def _output_folder(self, source: Source) -> Path:
        """Return the folder of an output of a step that has run, or was reused."""
        writer = JobFolder(self._folder.home / "jobs" / self._children.runs[source.step].name)
        job = self._plan.steps[source.step].job
        assert isinstance(job, CommandJob)
        if source.output == _ARTIFACTS.name and _ARTIFACTS not in expressions.slots(job.command):
            return writer.path
        return writer.named_output(source.output)


def _failed_or_canceled(steps: Mapping[str, Run]) -> list[str]:
    return [name for name, run in steps.items() if run.status in (Status.FAILED, Status.CANCELED)]


def _data_is_as_planned(step: Plan) -> bool:
    """Return whether a step's local data still has the versions in its plan.

    Data is read in place, so it may have been edited while earlier steps ran.
    """
    return all(
        is_remote(version or "") or data_version(Path(step.job.data_inputs[key].path)) == version
        for key, version in step.versions.data.items()
    )
