"""Run a sweep's trials, stop the hopeless ones, and find the best."""

import math
import time

from jobs.backend import Status
from jobs.findings import suggest
from jobs.local._lifecycle import Cancellation, Outcome, timeout_reason
from jobs.local._scheduler import policies
from jobs.local._scheduler.children import Children
from jobs.local._scheduler.sampling import Sampler
from jobs.local._tracking.metrics import read_histories
from jobs.local.store import JobFolder
from jobs.plan.plan import Plan
from jobs.spec.sweep import SweepJob


class SweepRun:
    """One run of a sweep."""

    def __init__(self, plan: Plan, folder: JobFolder, children: Children) -> None:
        assert isinstance(plan.job, SweepJob)
        self._sweep, self._versions = plan.job, plan.versions
        self._folder, self._children = folder, children
        self._setup = folder.read().trial_setup
        self._metric = plan.job.objective.primary_metric
        self._sampler = Sampler(plan.job)
        self._numbers: dict[str, int] = {}  # the sampler's number for each trial
        self._histories: dict[str, list[float]] = {}  # each trial's values of the primary metric
        self._stopped: set[str] = set()

    def run(self, cancellation: Cancellation) -> Outcome:
        """Run the trials, publish the best one's outputs, and return how the sweep ended."""
        sweep, children = self._sweep, self._children
        timeout = sweep.limits.timeout
        deadline = time.monotonic() + (timeout or math.inf)
        while True:
            canceled = cancellation.reason()
            if canceled:
                break
            if time.monotonic() > deadline:
                canceled = timeout_reason(timeout)
                break
            ended = children.poll()
            self._apply_policy(ended)
            for key in ended:
                self._sampler.tell(self._numbers[key], self._value(key))
            self._start_what_fits()
            if not children.running:
                break
            children.wait()
        children.stop_all("Its sweep was canceled.")
        found_best = self._publish_best()
        if canceled:
            return Outcome(Status.CANCELED, canceled)
        if not found_best:
            return Outcome(Status.FAILED, self._why_no_best())
        return Outcome(Status.COMPLETED)

    def _start_what_fits(self) -> None:
        """Draw and start trials until the sweep's limits or the machine's slots are reached."""
        sweep, children = self._sweep, self._children
        needed = children.slots_needed(Plan(sweep.trial({}), self._versions))
        at_once = min(sweep.concurrent_trials, children.slots // needed)
        while len(self._numbers) < sweep.trials and len(children.running) < at_once:
            number, parameters = self._sampler.draw()
            key = f"trial_{number}"
            shown = ", ".join(f"{name}={value}" for name, value in parameters.items())
            plan = Plan(sweep.trial(parameters).replace(display_name=shown[:256]), self._versions)
            children.start(key, plan, self._setup, children.slots // at_once)
            children.note(key, parameters=parameters)
            self._numbers[key] = number

    def _apply_policy(self, ended: list[str]) -> None:
        """Judge each running trial at every interval that it has logged since the last call."""
        policy = self._sweep.early_termination
        if not policy:
            return
        running = self._children.running
        judged = {key: len(self._histories.get(key, ())) for key in running}
        for key in (*running, *ended):
            run_id = self._children.runs[key].mlflow_run_id
            if run_id:
                points = read_histories(self._folder.home, run_id, [self._metric])[self._metric]
                self._histories[key] = [point.value for point in points]
        for key in running:
            if key not in self._histories or key in self._stopped:
                continue
            own = self._histories[key]
            others = [history for other, history in self._histories.items() if other != key]
            for interval in range(judged[key] + 1, len(own) + 1):
                if policies.is_checked_at(policy, interval) and policies.should_stop(
                    policy, self._sweep.objective.goal, own[:interval], others
                ):
                    self._stopped.add(key)
                    self._children.stop(
                        key, f"The {policy.type} policy stopped it at interval {interval}."
                    )
                    break

    def _value(self, key: str) -> float | None:
        """Return a trial's last value of the primary metric, or None if it failed or has none."""
        run = self._children.runs[key]
        return run.metrics.get(self._metric) if run.status is not Status.FAILED else None

    def _publish_best(self) -> bool:
        """Make the best trial's outputs and metrics the sweep's, and return whether there is one.

        Trials are ranked by their last value. Only completed ones count, as only their outputs are
        whole.
        """
        runs = self._children.runs
        completed = (key for key, run in runs.items() if run.status is Status.COMPLETED)
        values = {key: value for key in completed if (value := self._value(key)) is not None}
        if not values:
            return False
        choose = max if self._sweep.objective.goal == "maximize" else min
        best = choose(values, key=values.__getitem__)
        winner = JobFolder.named(self._folder.home, runs[best].name)
        for key in self._sweep.outputs:
            self._children.publish_output(key, winner.named_output(key))
        self._folder.update(best=best, metrics=runs[best].metrics)
        return True

    def _why_no_best(self) -> str:
        completed = [run for run in self._children.runs.values() if run.status is Status.COMPLETED]
        if not completed:
            return "No trial completed."
        logged = sorted({name for run in completed for name in run.metrics} - {self._metric})
        remedy = suggest(
            self._metric, logged, f"They logged: {', '.join(logged) or 'nothing else'}."
        )
        return f"No trial logged a finite '{self._metric}' to MLflow. {remedy}"
