"""Runs one job from start to end: `python -m jobs.local.supervisor FOLDER [--attached]`."""

import contextlib
import math
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from amlstack_runtime.hardware import usable_cores, visible_gpus
from jobs.backend import Failure, Status
from jobs.local._environments import conda
from jobs.local._environments.containers import label_of
from jobs.local._lifecycle import POLL_SECONDS, Cancellation, Outcome, end_leftovers, run_to_its_end
from jobs.local._nodes import machine, variables
from jobs.local._nodes.folders import Nodes, make_links_folder
from jobs.local._ranks.group import Rank, Ranks
from jobs.local._ranks.mpi_group import MpiRanks
from jobs.local._ranks.processes import GRACE_SECONDS, TOKEN_VARIABLE
from jobs.local._ranks.runner import RankCommand
from jobs.local.store import NAMED_OUTPUTS, JobFolder, Record, now
from jobs.spec._layout import Task
from jobs.spec.job import CommandJob


class Supervisor:
    def __init__(self, folder: JobFolder, cancellation: Cancellation) -> None:
        self._folder, self._cancellation = folder, cancellation
        self._plan = folder.single_plan()
        assert isinstance(self._plan.job, CommandJob)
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
        outcome = self._attempt(1, nodes, job_variables)
        if outcome and (record.preempt_after or record.preempt_on):
            flag = "--preempt-after" if record.preempt_after else "a file matched --preempt-on"
            too_late = f"It ended before {flag}, so no eviction was rehearsed."
            outcome = outcome._replace(warnings=(too_late,))
        if outcome is None:
            end_leftovers(record)
            nodes.clear_after_eviction(1)
            outcome = self._attempt(2, nodes, job_variables)
        assert outcome
        self._folder.update(status=Status.FINALIZING)
        return outcome

    def _attempt(self, number: int, nodes: Nodes, job_variables: dict[str, str]) -> Outcome | None:
        """None if it was evicted."""
        nodes.lay_out()
        record = self._folder.update(status=Status.RUNNING, attempts=number)
        is_evicted = self._eviction(record) if number == 1 else lambda: False
        with launched(nodes, record, job_variables) as ranks:
            return self._watch(ranks, is_evicted)

    def _eviction(self, record: Record) -> Callable[[], bool]:
        """Return the function that says whether it is time for the rehearsed eviction."""
        evict_at = time.monotonic() + (record.preempt_after or math.inf)
        outputs, pattern = self._folder.path / NAMED_OUTPUTS, record.preempt_on

        def matches() -> set[Path]:
            try:
                return set(outputs.glob(pattern)) if pattern else set()
            except OSError:  # the job removed a folder while it was being searched
                return set()

        inherited = matches()  # from the job that this one resumes
        return lambda: time.monotonic() > evict_at or bool(matches() - inherited)

    def _start_mlflow_run(self) -> dict[str, str]:
        from jobs.local._tracking.tracker import Tracker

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

    def _watch(self, ranks: Ranks, is_evicted: Callable[[], bool]) -> Outcome | None:
        timeout = self._job.limits.timeout
        while not ranks.all_ended and not ranks.first_failure():
            if reason := self._cancellation.reason():
                return Outcome(Status.CANCELED, reason)
            if time.monotonic() > self._deadline:
                return Outcome(Status.CANCELED, f"It ran past its limits.timeout of {timeout} s.")
            if is_evicted():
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


@contextlib.contextmanager
def launched(nodes: Nodes, record: Record, job_variables: dict[str, str]) -> Iterator[Ranks]:
    """Leaving the block ends the ranks, and then frees their ports."""
    host = variables.host_variables(os.environ, nodes.python_folder())
    if record.conda:
        host = conda.activated(record.conda, host)
    with machine.reserved_ports(nodes.job.layout.ranks) as ports:
        orders = dict(_orders(nodes, record, host, job_variables, ports))
        if record.mpirun:
            ranks: Ranks = MpiRanks(record.mpirun, nodes, host | {TOKEN_VARIABLE: record.token})
        else:
            ranks = Ranks()
        with contextlib.closing(ranks):
            ranks.start(orders)
            yield ranks


def _orders(
    nodes: Nodes,
    record: Record,
    host: dict[str, str],
    job_variables: dict[str, str],
    ports: Sequence[int],
) -> Iterator[tuple[Task, RankCommand]]:
    job, tasks = nodes.job, nodes.job.layout.tasks
    shares = machine.divide(job.nodes, usable_cores(), visible_gpus())
    for task in tasks:
        share, neighbours = shares[task.node], sum(each.node == task.node for each in tasks)
        command, cwd = nodes.command(task.node), str(nodes.working_folder(task.node))
        env = variables.share_variables(share, neighbours) | job_variables | {"PWD": cwd}
        env |= job.environment_variables | variables.rank_variables(job, task, ports)
        if record.mpirun:
            env |= record.mpirun.place_on_node(task.local_rank, neighbours)
        if record.container:
            command, env = record.container.wrap(
                command,
                cwd=cwd,
                env=variables.rehearsal_variables("lo") | env,
                mounts=nodes.mounts(),
                gpus=bool(share.gpus),
                label=label_of(record.token),
            )
        else:
            env = variables.hiding_our_packages(host | env)
        log = str(nodes.folder.log(job, task.rank))
        yield task, RankCommand(command=command, cwd=cwd, env=env, log=log, cores=share.cores)


if __name__ == "__main__":
    run_to_its_end(lambda folder, cancellation: Supervisor(folder, cancellation).run())
