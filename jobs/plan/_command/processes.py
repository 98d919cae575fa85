"""Count the processes that a job really runs, including those that its launcher starts."""

from typing import NamedTuple

from jobs.plan._command import launchers
from jobs.plan._command.exports import EACH_GPU
from jobs.plan._command.invocations import find_invocations
from jobs.plan._command.launchers import Launcher, launcher_of
from jobs.plan._files.tree import Tree
from jobs.spec.job import BaseJob

_COUNTS = ("nproc_per_node", "num_gpus", "devices", "num_processes")


class Processes(NamedTuple):
    """The processes that train. A count is None if it shows only once the job runs."""

    nodes: int
    gpus: int  # on each node
    per_node: int | None
    total: int | None
    launcher: str | None = None  # the program that starts them, unless Azure does


def count_processes(job: BaseJob, code: Tree, gpus: int) -> Processes:
    """Return the processes of a job whose nodes each have this many GPUs."""
    calls = ((call, launcher_of(call, code)) for call in find_invocations(job, code))
    found = [(call, launcher) for call, launcher in calls if launcher]
    if not found:
        return Processes(job.nodes, gpus, job.layout.trainers_per_node, job.layout.world_size)
    counts = {_per_node(launcher, job.nodes, gpus) for _, launcher in found}
    is_sure = len(counts) == 1 and job.processes_per_node == 1
    per_node = counts.pop() if is_sure else None
    return Processes(job.nodes, gpus, per_node, per_node and per_node * job.nodes, found[0][1].name)


def _per_node(launcher: Launcher, nodes: int, gpus: int) -> int | None:
    number = launcher.processes_per_node(nodes)
    given = next((launcher.flags[name] for name in _COUNTS if launcher.has(name)), None)
    if number or not launcher.is_complete:
        return number
    if given == EACH_GPU:
        return max(1, gpus)
    if given is None and launcher.name in (*launchers.TORCH, *launchers.FABRIC):
        return 1
    takes_all = launcher.name in launchers.DEEPSPEED and not launcher.has("include", "exclude")
    return (gpus or None) if given in ("gpu", "auto") or (given is None and takes_all) else None
