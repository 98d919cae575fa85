"""Look up jobs with their steps and trials, which Azure reports only in its run history."""

import dataclasses

from jobs.azure._results.description import (
    JobDescription,
    OutputLocation,
    drawn_parameters,
    trial_number,
)
from jobs.azure._results.job import SubmittedJob
from jobs.azure._service import job_replies
from jobs.azure._service.session import is_denial
from jobs.azure._service.workspace import Workspace
from jobs.azure._submit.creation import EARLIER_PLAN_PROPERTY, PLAN_PROPERTY
from jobs.azure._submit.links import RESUMES_PROPERTY
from jobs.azure._submit.plans import DATASTORE_PROPERTY, Plans, StoredPlan
from jobs.backend import Run, Status, blame_steps
from jobs.findings import RefusedError, refusal
from jobs.plan.plan import AnyPlan, PipelinePlan
from jobs.plan.signatures import changes, planned_signatures, why_never_reused
from jobs.spec.sweep import SweepJob

_MOST_ANCESTORS = 4  # how far above a step or a trial we look for a stored plan


class RunHistory:
    """The jobs of a workspace, each with its plan and its children.

    It remembers what it has seen, so an instance serves only one operation.
    """

    def __init__(self, workspace: Workspace, stack: str, flags: str = "") -> None:
        self._workspace, self._stack = workspace, stack
        self._flags = flags or f"--stack {stack}"  # that choose the stack
        self.plans = Plans(workspace)
        self._last_seen: dict[str, SubmittedJob] = {}
        self._ended_children: dict[str, Run] = {}  # so that their details are read only once
        self._closed_plans: set[tuple[str | None, str | None]] = set()

    def job(self, name: str, *, fresh: bool = True) -> SubmittedJob:
        """Return a job, a step or a trial. Unless `fresh`, it may be as it was last seen."""
        job = None if fresh else self._last_seen.get(name)
        job = job or self._look_up(name, _MOST_ANCESTORS)
        if not job:
            raise refusal(name[:256], f"There is no such job. See `amlstack list {self._flags}`.")
        return job

    def _look_up(self, name: str, ancestors_left: int) -> SubmittedJob | None:
        if not name.strip("."):  # A name that is only dots would lead to another route.
            return None
        found, run = self._workspace.find_job(name), None
        if not isinstance(found, job_replies.Job) or self._may_be_a_trial(name):
            run = self._workspace.runs.find_run(name)
        if run and run.parent_run_id:
            parent = self._last_seen.get(run.parent_run_id)
            if not parent and ancestors_left:
                parent = self._look_up(run.parent_run_id, ancestors_left - 1)
            return self._child(run, parent)
        if isinstance(found, job_replies.Job):
            self._last_seen[name] = SubmittedJob(self._workspace, JobDescription.from_job(found))
            return self._last_seen[name]
        return self._child(run, None) if found and run else None

    def _may_be_a_trial(self, name: str) -> bool:
        """Return whether a job is named like another's trial, which may be reported as a job."""
        if name in self._last_seen:
            return bool(self._last_seen[name].description.parent)
        stem = name.rpartition("_")[0]
        return bool(stem and trial_number(name) is not None and self._workspace.find_job(stem))

    def stored(self, job: SubmittedJob) -> StoredPlan | None:
        """Return the plan that was stored when the job was submitted, if amlstack submitted it."""
        if job.description.parent:  # A trial inherits the property that names its sweep's plan.
            return None
        recorded = job.description.recorded
        return self.plans.read(recorded.get(PLAN_PROPERTY), recorded.get(DATASTORE_PROPERTY))

    def _plan_if_open(self, job: SubmittedJob, label: str) -> AnyPlan | None:
        """Return the plan that a label names, or None where a team's storage is closed to the user.

        A user without access to storage can still submit a job and see its status, as with `az ml`.
        """
        recorded = job.description.recorded
        plan = recorded.get(label), recorded.get(DATASTORE_PROPERTY)
        if job.description.parent or plan in self._closed_plans:
            return None
        try:
            stored = self.plans.read(*plan)
        except RefusedError as refused:
            if not is_denial(refused) or self._workspace.outputs.made_by_pulumi:
                raise
            self._closed_plans.add(plan)
            return None
        return stored.plan if stored else None

    def plan_of(self, job: SubmittedJob) -> AnyPlan | None:
        """Return a job's stored plan, or a child's part of its parent's plan."""
        return self._plan_if_open(job, PLAN_PROPERTY) or job.description.plan

    def describe(self, job: SubmittedJob, *, detailed: bool) -> Run:
        """Return the job with its children. `detailed` adds the metrics, and why it failed."""
        run = job.summary(self._stack).replace(reason=job.why_it_waits())
        if job.description.has_steps:
            run = self._with_steps(run, job, detailed)
        elif job.description.has_trials:
            run = self._with_trials(run, job, detailed)
        if not detailed:
            return run
        run = job.with_details(run)
        if run.best_trial:
            run = run.replace(metrics=run.best_trial.metrics | run.metrics)
        if run.status is Status.FAILED:
            run = run.replace(reason=blame_steps(run.steps) or run.reason)
        return run

    def steps_of(self, job: SubmittedJob) -> dict[str, SubmittedJob]:
        """Return the steps that have started. A reused one is the earlier run, with the files."""
        steps = [self._child(run, job) for run in self._workspace.runs.list_child_runs(job.name)]
        return {step.description.step or step.name: step for step in steps}

    def writer_of(self, job: SubmittedJob, key: str) -> tuple[SubmittedJob, str]:
        """Return the run that wrote one of a job's named outputs, and the output's key there."""
        pipeline = _as_pipeline(self.plan_of(job))
        source = job.description.source_of(key)
        if pipeline and key in pipeline.job.outputs:
            source = pipeline.job.outputs[key].step, pipeline.job.outputs[key].output
        if source:
            step = self.steps_of(job).get(source[0])
            if step:
                return self.writer_of(step, source[1])
        elif job.description.has_trials:
            best = self.describe(job, detailed=False).best_trial
            if best:
                return self.job(best.name, fresh=False), key
        return job, key

    def _child(self, run: job_replies.HistoryRun, parent: SubmittedJob | None) -> SubmittedJob:
        """Return a step or a trial, and remember it under both names that a reused step has."""
        description = JobDescription.from_run(run, None)
        if parent:
            describe = _describe_step if parent.description.has_steps else _describe_in_sweep
            description = describe(run, parent.description, self.plan_of(parent))
        child = SubmittedJob(self._workspace, description)
        self._last_seen[run.run_id] = self._last_seen[child.name] = child
        return child

    def _describe_child(self, child: SubmittedJob, parent: SubmittedJob, detailed: bool) -> Run:
        run = self._ended_children.get(child.name)
        if not run:
            run = self.describe(child, detailed=detailed or child.status.is_final)
        if child.status.is_final:
            self._ended_children[child.name] = run
        return run.replace(parent=parent.name, reused=child.description.reused)

    def _with_steps(self, run: Run, job: SubmittedJob, detailed: bool) -> Run:
        """Return a pipeline's run with its steps, including those that haven't started."""
        started, plan = self.steps_of(job), _as_pipeline(self.plan_of(job))
        planned = plan.steps if plan else {}
        why_they_ran = self._why_steps_ran(job, plan) if plan else {}
        steps = {}
        for name in dict.fromkeys([*planned, *started]):
            if name in started:
                step = self._describe_child(started[name], job, detailed)
                reuse = f"reused from {step.name}" if step.reused else why_they_ran.get(name)
                steps[name] = step.replace(reuse=reuse)
            else:
                steps[name] = run.waiting_child(name, planned[name])
        return run.replace(children=steps)

    def _why_steps_ran(self, job: SubmittedJob, plan: PipelinePlan) -> dict[str, str]:
        """Return why each step would not be reused.

        Azure doesn't say, so each is compared with the experiment's pipeline before this one.
        """
        earlier_plan = _as_pipeline(self._plan_if_open(job, EARLIER_PLAN_PROPERTY))
        earlier = planned_signatures(earlier_plan) if earlier_plan else {}
        reasons, resumed = {}, job.description.recorded.get(RESUMES_PROPERTY)
        for name, signature in planned_signatures(plan).items():
            changed: str | None = "no earlier run"
            if name in earlier:
                changed = changes(earlier[name], signature, plan.steps[name])
            # The stored plan lacks the paths that a step was given to resume from.
            own_paths = {output.path for output in plan.steps[name].job.outputs.values()}
            if resumed and set(job.description.step_outputs.get(name, {}).values()) - own_paths:
                changed = f"it resumes from the outputs of {resumed}"
            reason = why_never_reused(plan, name) or changed
            reasons[name] = f"ran: {reason or 'it is unchanged, but Azure had no run to reuse'}"
        return reasons

    def _with_trials(self, run: Run, job: SubmittedJob, detailed: bool) -> Run:
        """Return a sweep's run with its trials, and with the best one once Azure names it."""
        sweep, children = self._sweep_within(job)
        numbers = {child.run_id: trial_number(child.run_id) for child in children}
        trials, best = {}, None
        for child in sorted(children, key=lambda each: numbers[each.run_id] or 0):
            if numbers[child.run_id] is None:
                continue
            key, trial = f"trial_{numbers[child.run_id]}", self._child(child, sweep)
            described = self._describe_child(trial, job, detailed)
            trials[key] = described.replace(parameters=dict(trial.description.parameters))
            if child.run_id == sweep.description.recorded.get("best_child_run_id"):
                best = key
        return run.replace(children=trials, best=best)

    def _sweep_within(self, job: SubmittedJob) -> tuple[SubmittedJob, list[job_replies.HistoryRun]]:
        """Return the run that records a sweep's parameters and best trial, and its children.

        For a step, that may be the earlier run that it reuses, or its only child.
        """
        runs = self._workspace.runs
        children = runs.list_child_runs(job.name)
        is_step = bool(job.description.step)
        if is_step and len(children) == 1 and trial_number(children[0].run_id) is None:
            return self._child(children[0], job), runs.list_child_runs(children[0].run_id)
        reused = runs.find_run(job.name) if job.description.reused else None
        if reused:
            description = dataclasses.replace(job.description, recorded=reused.recorded)
            return SubmittedJob(self._workspace, description), children
        return job, children


def _as_pipeline(plan: AnyPlan | None) -> PipelinePlan | None:
    return plan if isinstance(plan, PipelinePlan) else None


def _describe_step(
    run: job_replies.HistoryRun, pipeline: JobDescription, plan: AnyPlan | None
) -> JobDescription:
    """Describe a pipeline's step, with its part of the plan and the paths that it was given.

    The history knows a step by its display name, which is its key unless it was given another.
    """
    steps, shown = plan.steps if plan else {}, run.display_name or run.run_id
    key = next((key for key in steps if shown == (steps[key].job.display_name or key)), shown)
    step = JobDescription.from_run(run, steps.get(key))
    if not steps:
        key, step = _as_sent(step, shown, pipeline)
    given = {name: OutputLocation(uri) for name, uri in pipeline.step_outputs.get(key, {}).items()}
    return dataclasses.replace(
        step,
        step=key,
        outputs={**step.outputs, **given},
        default_datastore=pipeline.default_datastore,
    )


def _as_sent(
    step: JobDescription, shown: str, pipeline: JobDescription
) -> tuple[str, JobDescription]:
    """Return the key of a step that has no plan, and the step with what its pipeline says of it."""
    keys = [key for key, each in pipeline.sent_steps.items() if shown == (each.display_name or key)]
    if len(keys) != 1:  # Steps that share a display name can't be told apart, but each is listed.
        return (f"{shown}_{step.name[:8]}" if keys else shown), step
    sent = pipeline.sent_steps[keys[0]]
    metric = sent.objective.primary_metric if sent.objective else None
    kind = (sent.type or step.kind).lower()
    return keys[0], dataclasses.replace(step, kind=kind, primary_metric=metric)


def _describe_in_sweep(
    run: job_replies.HistoryRun, parent: JobDescription, plan: AnyPlan | None
) -> JobDescription:
    """Describe a trial, or the sweep that a step wraps. Any other child has no plan."""
    sweep, parameters = plan.all_jobs.get(None) if plan else None, drawn_parameters(run, parent)
    if not sweep or not isinstance(sweep.job, SweepJob):
        own = None
    elif trial_number(run.run_id) is None:
        own = sweep if parent.step else None
    else:
        shown = ", ".join(f"{name}={value}" for name, value in parameters.items())
        trial = sweep.job.trial(parameters).replace(display_name=shown[:256] or None)
        own = dataclasses.replace(sweep, job=trial)
    child = JobDescription.from_run(run, own)
    return dataclasses.replace(
        child,
        parameters=parameters,
        layout=parent.layout if parent.has_trials else child.layout,
        default_datastore=parent.default_datastore,
    )
