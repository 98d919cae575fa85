"""Jobs with their steps and trials, which Azure reports only in its run history."""

import contextlib
import dataclasses
import json
import re
from typing import Any

from jobs.azure._results.job import AzureJob
from jobs.azure._service.workspace import Workspace
from jobs.azure._submit.creation import EARLIER_PLAN_PROPERTY, PLAN_PROPERTY
from jobs.azure._submit.plans import Plans, StoredPlan
from jobs.backend import Run, Status, blame_steps
from jobs.findings import refusal
from jobs.plan.plan import AnyPlan, PipelinePlan, Plan
from jobs.plan.signatures import changes, planned_signatures, why_never_reused
from jobs.spec.sweep import SweepJob

_MOST_ANCESTORS = 4


class RunHistory:
    def __init__(self, workspace: Workspace, stack: str) -> None:
        self._workspace, self._stack = workspace, stack
        self.plans = Plans(workspace)
        self._last_seen: dict[str, AzureJob] = {}
        self._ended: dict[str, Run] = {}  # children, whose details are asked for once

    def job(self, name: str, *, fresh: bool = True) -> AzureJob:
        if fresh or name not in self._last_seen:
            found = self._workspace.job(name) if name.strip(".") else None
            if found and found.get("properties"):
                self._last_seen[name] = AzureJob(self._workspace, found)
            elif found and (run := self._workspace.history_run(name)):  # a step or a trial
                self._child(run, self._plan_of_child(run, _MOST_ANCESTORS))
            else:
                raise refusal(
                    name[:256], f"There is no such job. See `amlstack list --stack {self._stack}`."
                )
        return self._last_seen[name]

    def stored(self, job: AzureJob) -> StoredPlan | None:
        return self.plans.read(job.recorded.get(PLAN_PROPERTY))

    def describe(self, job: AzureJob, *, detailed: bool) -> Run:
        run = job.summary(self._stack).model_copy(update={"reason": job.why_it_waits()})
        if job.kind == "pipeline":
            run = run.model_copy(update={"children": self._steps(job, detailed)})
        elif job.kind == "sweep":
            run = self._with_trials(run, job, detailed)
        if not detailed:
            return run
        metrics = run.children[run.best].metrics if run.best else {}
        run = job.with_details(run)
        failed = job.kind == "pipeline" and run.status is Status.FAILED
        reason = (failed and blame_steps(run.children)) or run.reason
        return run.model_copy(update={"metrics": metrics | run.metrics, "reason": reason})

    def steps_of(self, job: AzureJob) -> dict[str, AzureJob]:
        """Those that have been started, each as the run that has its files."""
        plan = self.plan_of(job)
        steps = {}
        for run in self._workspace.child_runs(job.name):
            name, part = _find_step(plan, run)
            steps[name] = self._child(run, part)
        return steps

    def writer_of(self, job: AzureJob, key: str) -> tuple[AzureJob, str]:
        """The run and the output that one of a job's named outputs comes from."""
        plan = self.plan_of(job)
        if isinstance(plan, PipelinePlan) and (source := plan.job.outputs.get(key)):
            if step := self.steps_of(job).get(source.step):
                return self.writer_of(step, source.output)
        elif job.kind == "sweep" and (run := self.describe(job, detailed=False)).best:
            return self.job(run.children[run.best].name, fresh=False), key
        return job, key

    def plan_of(self, job: AzureJob) -> AnyPlan | None:
        return stored.plan if (stored := self.stored(job)) else job.plan

    def _child(self, run: dict[str, Any], plan: Plan | None) -> AzureJob:
        child = AzureJob.from_history(self._workspace, run, plan)
        self._last_seen[run["runId"]] = self._last_seen[child.name] = child
        return child

    def _plan_of_child(self, run: dict[str, Any], ancestors_left: int) -> Plan | None:
        parent = ancestors_left and self._workspace.history_run(run.get("parentRunId") or "")
        if not parent:
            return None
        if stored := self.plans.read((parent.get("properties") or {}).get(PLAN_PROPERTY)):
            plan: AnyPlan | None = stored.plan
        else:
            plan = self._plan_of_child(parent, ancestors_left - 1)
        if isinstance(plan, PipelinePlan):
            return _find_step(plan, run)[1]
        return _trial_plan(plan, run) if _parameters(run) else plan

    def _describe_child(self, child: AzureJob, parent: AzureJob, detailed: bool) -> Run:
        if child.name in self._ended:
            run = self._ended[child.name]
        else:
            run = self.describe(child, detailed=detailed or child.status.is_final)
        if child.status.is_final:
            self._ended[child.name] = run
        return run.model_copy(update={"parent": parent.name, "reused": child.reused})

    def _steps(self, job: AzureJob, detailed: bool) -> dict[str, Run]:
        started, plan = self.steps_of(job), self.plan_of(job)
        parts = plan.steps if isinstance(plan, PipelinePlan) else {}
        why = self._why_they_ran(job, plan) if isinstance(plan, PipelinePlan) else {}
        steps = {}
        for name in dict.fromkeys([*parts, *started]):
            if child := started.get(name):
                reuse = f"reused from {child.name}" if child.reused else why.get(name)
                run = self._describe_child(child, job, detailed)
                steps[name] = run.model_copy(update={"reuse": reuse})
            else:
                steps[name] = job.summary(self._stack).waiting_child(name, parts[name])
        return steps

    def _why_they_ran(self, job: AzureJob, plan: PipelinePlan) -> dict[str, str]:
        """Azure doesn't say, so each is compared with the experiment's pipeline before this one."""
        stored = self.plans.read(job.recorded.get(EARLIER_PLAN_PROPERTY))
        before = stored.plan if stored else None
        earlier = planned_signatures(before) if isinstance(before, PipelinePlan) else {}
        reasons = {}
        for name, now in planned_signatures(plan).items():
            part = plan.steps[name]
            changed = changes(earlier[name], now, part) if name in earlier else "no earlier run"
            reason = why_never_reused(plan, name) or changed
            reasons[name] = f"ran: {reason or 'it is unchanged, but Azure had no run to reuse'}"
        return reasons

    def _with_trials(self, run: Run, job: AzureJob, detailed: bool) -> Run:
        plan = self.plan_of(job)
        runs, recorded = list(self._workspace.child_runs(job.name)), job.recorded
        if job.plan and len(runs) == 1 and not _parameters(runs[0]):  # a step wraps its sweep
            recorded = runs[0].get("properties") or {}
            runs = list(self._workspace.child_runs(runs[0]["runId"]))
        trials, best = {}, None
        numbered = {int(m[1]): each for each in runs if (m := re.search(r"_(\d+)$", each["runId"]))}
        for number, each in sorted(numbered.items()):
            trial = self._describe_child(self._child(each, _trial_plan(plan, each)), job, detailed)
            trials[f"trial_{number}"] = trial.model_copy(update={"parameters": _parameters(each)})
            if each["runId"] == recorded.get("best_child_run_id"):
                best = f"trial_{number}"
        return run.model_copy(update={"children": trials, "best": best})


def _find_step(plan: AnyPlan | None, run: dict[str, Any]) -> tuple[str, Plan | None]:
    """The history names a step by its display name, which is its key unless it has another."""
    shown = run.get("displayName") or run["runId"]
    for name, part in plan.steps.items() if isinstance(plan, PipelinePlan) else ():
        if shown == (part.job.display_name or name):
            return name, part
    return shown, None


def _trial_plan(sweep: AnyPlan | None, run: dict[str, Any]) -> Plan | None:
    if isinstance(sweep, Plan) and isinstance(sweep.job, SweepJob):
        return dataclasses.replace(sweep, job=sweep.job.trial(_parameters(run)))
    return None


def _parameters(run: dict[str, Any]) -> dict[str, str]:
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
        return {
            name: str(value) for name, value in json.loads(run["tags"]["hyperparameters"]).items()
        }
    return {}
