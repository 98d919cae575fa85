"""The supervisor: the process that runs one command job, from its start to its end.

It is started as `python -m jobs.local.supervisor FOLDER [--attached]`. It prepares the nodes,
starts the ranks and watches them. After a rehearsed eviction it starts them a second time.
"""

import contextlib
import math
import os
import signal
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from amlstack_runtime.hardware import usable_cores, visible_gpus
from jobs.backend import Failure, Status
from jobs.local._environments import conda
from jobs.local._environments.containers import label_of
from jobs.local._eviction import EvictionTrigger, missed_eviction_warnings
from jobs.local._lifecycle import POLL_SECONDS, Cancellation, Outcome, end_leftovers, run_and_finish
from jobs.local._nodes import machine, variables
from jobs.local._nodes.folders import Nodes, make_links_folder
from jobs.local._ranks.group import Rank, Ranks
from jobs.local._ranks.mpi_group import MpiRanks
from jobs.local._ranks.processes import GRACE_SECONDS, TOKEN_VARIABLE
from jobs.local._ranks.runner import RankCommand
from jobs.local.store import JobFolder, Record, now
from jobs.spec._layout import Task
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
        job_variables = self._start_mlflow_run() | {
            "AZUREML_RUN_ID": self._folder.name,
            TOKEN_VARIABLE: record.token,
        }
        canceled = self._cancellation.reason()
        if canceled:
            return Outcome(Status.CANCELED, canceled)

        self._folder.update(started=now())
        self._deadline = time.monotonic() + (self._job.limits.timeout or math.inf)
        outcome = self._attempt(1, nodes, job_variables)
        if outcome:
            outcome = outcome._replace(warnings=missed_eviction_warnings(record))
        else:
            end_leftovers(record)
            nodes.clear_after_eviction(1)
            outcome = self._attempt(2, nodes, job_variables)
            assert outcome
        self._folder.update(status=Status.FINALIZING)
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

    def _start_mlflow_run(self) -> dict[str, str]:
        """Open the job's MLflow run, and return the variables with which the job logs to it."""
        from jobs.local._tracking.tracker import Tracker

        versions = self._plan.versions
        tags = {
            "job": self._folder.name,
            "code": versions.code,
            "environment": versions.environment,
        }
        tags |= {f"data.{name}": version for name, version in versions.data.items()}
        tracker = Tracker(self._folder.home)
        run_variables = tracker.start_run(
            self._folder.name, self._job, {f"amlstack.{k}": v for k, v in tags.items() if v}
        )
        self._folder.update(tracking_uri=tracker.uri, mlflow_run_id=run_variables["MLFLOW_RUN_ID"])
        return run_variables

    def _attempt(self, number: int, nodes: Nodes, job_variables: dict[str, str]) -> Outcome | None:
        """Run the ranks in fresh folders. Return the outcome, or None if the job was evicted."""
        nodes.create_folders()
        record = self._folder.update(status=Status.RUNNING, attempts=number)
        eviction = EvictionTrigger(self._folder, record) if number == 1 else None
        with running_ranks(nodes, record, job_variables) as ranks:
            return self._watch(ranks, eviction)

    def _watch(self, ranks: Ranks, eviction: EvictionTrigger | None) -> Outcome | None:
        """Wait for the attempt to end. Return the outcome, or None if the job was evicted."""
        timeout = self._job.limits.timeout
        while not ranks.all_ended and not ranks.first_failure():
            canceled = self._cancellation.reason()
            if canceled:
                return Outcome(Status.CANCELED, canceled)
            if time.monotonic() > self._deadline:
                return Outcome(Status.CANCELED, f"It ran past its limits.timeout of {timeout} s.")
            if eviction and eviction.is_due():
                # The first node is chosen, as it is usually the one that writes the checkpoints.
                ranks.kill(node=0)
                return None
            ranks.wait(POLL_SECONDS)
        failed = _rank_to_blame(ranks)
        return self._failure_of(failed) if failed else Outcome(Status.COMPLETED)

    def _failure_of(self, rank: Rank) -> Outcome:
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
        return Outcome(Status.FAILED, f"{what}, with {how}.", failure)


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


@contextlib.contextmanager
def running_ranks(nodes: Nodes, record: Record, job_variables: dict[str, str]) -> Iterator[Ranks]:
    """Start the job's ranks. Leaving the block ends them, and then frees their ports."""
    host = variables.host_variables(os.environ, nodes.python_folder())
    if record.conda:
        host = conda.activated(record.conda, host)
    with machine.reserved_ports(nodes.job.layout.ranks) as ports:
        commands = dict(_rank_commands(nodes, record, host, job_variables, ports))
        if record.mpirun:
            ranks: Ranks = MpiRanks(record.mpirun, nodes, host | {TOKEN_VARIABLE: record.token})
        else:
            ranks = Ranks()
        with contextlib.closing(ranks):
            ranks.launch(commands)
            yield ranks


def _rank_commands(
    nodes: Nodes,
    record: Record,
    host: dict[str, str],
    job_variables: dict[str, str],
    ports: Sequence[int],
) -> Iterator[tuple[Task, RankCommand]]:
    """Yield each rank with its shell command, working folder, variables, log and cores."""
    job, tasks = nodes.job, nodes.job.layout.tasks
    shares = machine.divide(job.nodes, usable_cores(), visible_gpus())
    ranks_on_node = Counter(task.node for task in tasks)
    for task in tasks:
        share, local_size = shares[task.node], ranks_on_node[task.node]
        command, cwd = nodes.command(task.node), str(nodes.working_folder(task.node))
        env = variables.share_variables(share, local_size) | job_variables | {"PWD": cwd}
        env |= job.environment_variables | variables.rank_variables(job, task, ports)
        if record.mpirun:
            env |= record.mpirun.local_rank_variables(task.local_rank, local_size)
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
            env = variables.with_host_packages_hidden(host | env)
        log = str(nodes.folder.log(job, task.rank))
        yield task, RankCommand(command=command, cwd=cwd, env=env, log=log, cores=share.cores)


if __name__ == "__main__":
    run_and_finish(lambda folder, cancellation: Supervisor(folder, cancellation).run())
