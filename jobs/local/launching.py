"""Start one attempt at a job: each rank with its command, folder, variables and hardware."""

import contextlib
import os
from collections.abc import Iterator, Sequence

from amlstack_runtime.hardware import usable_cores, visible_gpus
from jobs.local import conda, machine, variables
from jobs.local.containers import label_of
from jobs.local.mpi_ranks import MpiRanks
from jobs.local.nodes import Nodes
from jobs.local.processes import TOKEN_VARIABLE
from jobs.local.ranks import Ranks
from jobs.local.store import Record
from jobs.local.tasks import Task, tasks_of
from jobs.local.warden import Order


@contextlib.contextmanager
def launched(nodes: Nodes, record: Record, job_variables: dict[str, str]) -> Iterator[Ranks]:
    """Leaving the block ends the ranks, and then frees their ports."""
    host = variables.host_variables(os.environ, nodes.python_folder())
    if record.conda:
        host = conda.activated(record.conda, host)
    with machine.reserved_ports(len(tasks_of(nodes.job))) as ports:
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
) -> Iterator[tuple[Task, Order]]:
    job, tasks = nodes.job, tasks_of(nodes.job)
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
        yield task, Order(command=command, cwd=cwd, env=env, log=log, cores=share.cores)
