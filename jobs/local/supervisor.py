"""Runs one job from start to end: `python -m jobs.local.supervisor FOLDER [--attached]`."""

import math
import signal
import time

from jobs.backend import Failure, Status
from jobs.local.ending import end_leftovers
from jobs.local.launching import launched
from jobs.local.lifetime import POLL_SECONDS, Cancellation, Outcome, run_to_its_end
from jobs.local.nodes import Nodes, make_links_folder
from jobs.local.processes import GRACE_SECONDS, TOKEN_VARIABLE
from jobs.local.ranks import Rank, Ranks
from jobs.local.store import JobFolder, now


class Supervisor:
    def __init__(self, folder: JobFolder, cancellation: Cancellation) -> None:
        self._folder, self._cancellation = folder, cancellation
        self._plan = folder.single_plan()
        self._job = self._plan.job

    def run(self) -> Outcome:
        record = self._folder.read()
        nodes = Nodes(self._job, self._folder, make_links_folder())
        self._folder.write(record.model_copy(update={"links": str(nodes.links)}))
        nodes.link()
        if record.resumes:
            nodes.inherit_outputs(JobFolder.named(self._folder.home, record.resumes))
        job_variables = self._start_mlflow_run() | {
            "AZUREML_RUN_ID": self._folder.name,
            TOKEN_VARIABLE: record.token,
        }
        if reason := self._cancellation.reason():
            return Outcome(Status.CANCELED, reason)
        self._folder.update(started=now())
        self._deadline = time.monotonic() + (self._job.limits.timeout or math.inf)
        outcome = self._attempt(1, nodes, job_variables, record.preempt_after or math.inf)
        if outcome and record.preempt_after:
            too_late = "It ended before --preempt-after, so no eviction was rehearsed."
            outcome = outcome._replace(warnings=(too_late,))
        if outcome is None:
            end_leftovers(record)
            nodes.clear_after_eviction(1)
            outcome = self._attempt(2, nodes, job_variables, math.inf)
        assert outcome
        self._folder.update(status=Status.FINALIZING)
        return outcome

    def _attempt(
        self, number: int, nodes: Nodes, job_variables: dict[str, str], evict_after: float
    ) -> Outcome | None:
        """None if it was evicted."""
        nodes.lay_out()
        record = self._folder.update(status=Status.RUNNING, attempts=number)
        with launched(nodes, record, job_variables) as ranks:
            return self._watch(ranks, time.monotonic() + evict_after)

    def _start_mlflow_run(self) -> dict[str, str]:
        from jobs.local.tracking import Tracker

        versions = self._plan.versions
        tags = {
            "job": self._folder.name,
            "code": versions.code,
            "environment": versions.environment,
        }
        tags |= {f"data.{name}": version for name, version in versions.data.items()}
        tracker = Tracker(self._folder.home)
        handed_over = tracker.start_run(
            self._folder.name, self._job, {f"amlstack.{k}": v for k, v in tags.items() if v}
        )
        self._folder.update(tracking_uri=tracker.uri, mlflow_run_id=handed_over["MLFLOW_RUN_ID"])
        return handed_over

    def _watch(self, ranks: Ranks, evict_at: float) -> Outcome | None:
        timeout = self._job.limits.timeout
        while not ranks.all_ended and not ranks.first_failure():
            if reason := self._cancellation.reason():
                return Outcome(Status.CANCELED, reason)
            if time.monotonic() > self._deadline:
                return Outcome(Status.CANCELED, f"It ran past its limits.timeout of {timeout} s.")
            if time.monotonic() > evict_at:
                # The first node, as it is usually the one that writes the checkpoints.
                ranks.kill(node=0)
                return None
            ranks.wait(POLL_SECONDS)
        # If the first to end only lost a peer, give that peer a moment to end as well.
        patience = time.monotonic() + GRACE_SECONDS
        while (failed := ranks.first_failure()) and failed.lost_a_peer:
            if ranks.all_ended or time.monotonic() > patience:
                break
            ranks.wait(POLL_SECONDS)
        return self._failure_of(failed) if failed else Outcome(Status.COMPLETED)

    def _failure_of(self, rank: Rank) -> Outcome:
        assert rank.exit
        code, task = rank.exit["code"], rank.task
        how = f"exit code {code}" if code > 0 else f"signal {-code} ({signal.strsignal(-code)})"
        who = f"Rank {task.rank} on node {task.node} failed first"
        if rank.log == self._folder.mpirun_log:
            who = f"mpirun ended the job (see {rank.log})"
        failure = Failure(
            rank=task.rank,
            node=task.node,
            exit_code=code,
            log=rank.log.relative_to(self._folder.path).as_posix(),
            log_tail=rank.log_tail(),
        )
        who = who if self._job.distribution else "The command failed"
        return Outcome(Status.FAILED, f"{who}, with {how}.", failure)


if __name__ == "__main__":
    run_to_its_end(lambda folder, cancellation: Supervisor(folder, cancellation).run())
