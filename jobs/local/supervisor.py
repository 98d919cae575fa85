"""The supervisor: the process that runs one command job, from its start to its end.

It prepares the nodes, starts the ranks and watches them. After a rehearsed eviction it starts them
a second time. `_supervise` starts it in a new Python, and `_scheduler.forking` starts it as a fork
for a step or a trial.
"""

import math
import signal
import time

from jobs.backend import Failure, Status
from jobs.local._eviction import LOST_NODE, EvictionTrigger, missed_eviction_warnings
from jobs.local._lifecycle import (
    POLL_SECONDS,
    Cancellation,
    Outcome,
    end_leftovers,
    run_and_finish,
    timeout_reason,
)
from jobs.local._monitor import await_fresh_stacks, clear_reports
from jobs.local._nodes.folders import Nodes, make_links_folder
from jobs.local._ranks.group import Rank, Ranks
from jobs.local._ranks.launch import running_ranks
from jobs.local._ranks.processes import GRACE_SECONDS, TOKEN_VARIABLE
from jobs.local._secrets import masked
from jobs.local._tracking.runs import tracked
from jobs.local._watch.watch import Watch
from jobs.local.store import JobFolder, Record, now
from jobs.logs import missed_a_peer
from jobs.plan._files.tree import name_some
from jobs.spec.job import CommandJob


class Supervisor:
    """Runs the command job that is recorded in a folder, and keeps its status up to date."""

    def __init__(self, folder: JobFolder, cancellation: Cancellation) -> None:
        self._folder, self._cancellation = folder, cancellation
        self._plan = folder.single_plan()
        assert isinstance(self._plan.job, CommandJob)
        self._job = self._plan.job
        self._deadline = math.inf

    def run(self) -> Outcome:
        """Run the job, once more if it is evicted, and return how it ended."""
        record = self._folder.read()
        nodes = self._prepare_nodes(record)
        job_variables = {"AZUREML_RUN_ID": self._folder.name, TOKEN_VARIABLE: record.token}
        with tracked(self._folder, self._plan) as tracking_variables:
            canceled = self._cancellation.reason()
            if canceled:
                return Outcome(Status.CANCELED, canceled)
            watch = Watch(nodes, record, tracking_variables["MLFLOW_TRACKING_URI"])
            outcome = self._run_attempts(nodes, watch, tracking_variables | job_variables)
        self._folder.update(status=Status.FINALIZING)
        seen = (masked(warning, self._job) for warning in watch.warnings)
        return outcome._replace(warnings=(*outcome.warnings, *seen))

    def _run_attempts(self, nodes: Nodes, watch: Watch, job_variables: dict[str, str]) -> Outcome:
        record = self._folder.update(started=now())
        self._deadline = time.monotonic() + (self._job.limits.timeout or math.inf)
        outcome = self._attempt(1, nodes, watch, job_variables)
        if outcome:
            return outcome._replace(warnings=missed_eviction_warnings(record))
        if record.fails_when_evicted:
            return Outcome(Status.FAILED, LOST_NODE)
        end_leftovers(record)
        watch.note_results()
        nodes.clear_after_eviction(1)
        outcome = self._attempt(2, nodes, watch, job_variables)
        assert outcome
        return outcome

    def _prepare_nodes(self, record: Record) -> Nodes:
        """Make what all attempts share: the links, and the outputs that the job resumes from."""
        nodes = Nodes(self._job, self._folder, make_links_folder())
        record.links = str(nodes.links)  # Whoever finishes the job removes this folder.
        self._folder.write(record)
        nodes.create_links()
        if record.resumes:
            nodes.inherit_outputs(JobFolder.named(self._folder.home, record.resumes))
        return nodes

    def _attempt(
        self, number: int, nodes: Nodes, watch: Watch, job_variables: dict[str, str]
    ) -> Outcome | None:
        """Run the ranks in fresh folders. Return the outcome, or None if the job was evicted."""
        nodes.create_folders()
        clear_reports(nodes)
        record = self._folder.update(status=Status.RUNNING, attempts=number)
        eviction = EvictionTrigger(self._folder, record) if number == 1 else None
        with running_ranks(nodes, record, job_variables | watch.start_attempt()) as ranks:
            outcome = self._await_end(nodes, ranks, watch, eviction)
            watch.look_at_isolated_nodes()
        watch.end_attempt(has_completed=bool(outcome and outcome.status is Status.COMPLETED))
        if watch.has_taken_input_files:
            self._folder.write(self._folder.read().model_copy(update={"keeps_scratch": True}))
            # A restart would remove the nodes' folders, which may have the only copy.
            outcome = outcome or Outcome(
                Status.FAILED,
                "It took files from an input, so it wasn't restarted after the eviction. Have it "
                "copy those files instead of moving them.",
            )
        if outcome and outcome.failure and not outcome.failure.diagnosis:
            cause = watch.cause_of(outcome.failure)
            outcome.failure.diagnosis = cause and masked(cause, self._job)
        return outcome

    def _await_end(
        self, nodes: Nodes, ranks: Ranks, watch: Watch, eviction: EvictionTrigger | None
    ) -> Outcome | None:
        """Wait for the attempt to end. Return the outcome, or None if the job was evicted."""
        timeout = self._job.limits.timeout
        while not ranks.all_ended and not ranks.first_failure():
            canceled = self._cancellation.reason()
            if canceled:
                is_by_hand = not self._folder.read().run.parent  # A scheduler has its own reasons.
                return (
                    _canceled(canceled, nodes, ranks)
                    if is_by_hand
                    else Outcome(Status.CANCELED, canceled)
                )
            if time.monotonic() > self._deadline:
                return _canceled(timeout_reason(timeout), nodes, ranks)
            if eviction and eviction.is_due():
                # The first node is chosen, as it is usually the one that writes the checkpoints.
                ranks.kill(node=0)
                return None
            watch.look(ranks)
            ranks.wait(POLL_SECONDS)
        failed = _rank_to_blame(ranks)
        return self._failure_of(failed, ranks) if failed else Outcome(Status.COMPLETED)

    def _failure_of(self, rank: Rank, ranks: Ranks) -> Outcome:
        """Return the outcome of a job in which this rank was the first to fail."""
        assert rank.exit
        code, task = rank.exit["code"], rank.task
        how = f"exit code {code}" if code > 0 else f"signal {-code} ({signal.strsignal(-code)})"
        if not self._job.distribution:
            what = "The command failed"
        elif rank.log == self._folder.mpirun_log:
            what = f"mpirun ended the job (see {rank.log})"
        else:
            what = f"Rank {task.rank} on node {task.node} failed first"
        failure = Failure(
            rank=task.rank,
            node=task.node,
            exit_code=code,
            log=rank.log.relative_to(self._folder.path).as_posix(),
            log_tail=rank.log_tail(),
        )
        reason, early = f"{what}, with {how}.", _ended_early(ranks)
        if early and missed_a_peer(failure.log_tail):
            reason = f"{reason} {early}"
            failure.diagnosis = (
                f"{early} Rank {task.rank} still needed it. Have all ranks decide together when "
                "to stop, and give each rank the same number of batches."
            )
        return Outcome(Status.FAILED, reason, failure)


def _canceled(reason: str, nodes: Nodes, ranks: Ranks) -> Outcome:
    """Return the outcome of a job that is to be stopped, once it is known where its ranks are."""
    await_fresh_stacks(nodes)
    return Outcome(Status.CANCELED, f"{reason} {_ended_early(ranks) or ''}".rstrip())


def _ended_early(ranks: Ranks) -> str | None:
    """Return a sentence that names the ranks which have exited with 0, if there are any."""
    done = [str(rank.task.rank) for rank in ranks.all if rank.exit and not rank.exit["code"]]
    if not done:
        return None
    which = f"Rank {done[0]}" if len(done) == 1 else f"Ranks {name_some(done)}"
    return f"{which} had already exited, with status 0."


def _rank_to_blame(ranks: Ranks) -> Rank | None:
    """Return the rank that made the job fail, or None if none has failed.

    If the first to end only lost its connection to a peer, that peer gets a moment to end as well.
    """
    deadline = time.monotonic() + GRACE_SECONDS
    failed = ranks.first_failure()
    while failed and failed.lost_a_peer and not ranks.all_ended and time.monotonic() < deadline:
        ranks.wait(POLL_SECONDS)
        failed = ranks.first_failure()
    return failed


def supervise(folder: JobFolder, cancellation: Cancellation) -> Outcome:
    """Run the command job that is recorded in a folder, and return how it ended."""
    return Supervisor(folder, cancellation).run()


if __name__ == "__main__":
    run_and_finish(supervise)
