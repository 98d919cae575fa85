"""Each start of a job's command: its rank, its node and its role."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from jobs.spec.job import Job

Role = Literal["worker", "ps"]  # in TensorFlow's words


@dataclass(frozen=True)
class Task:
    rank: int
    node: int
    local_rank: int
    role: Role


def distribution_of(job: Job) -> str | None:
    return job.distribution.type if job.distribution else None


def parameter_servers(job: Job) -> int:
    """Raises ValueError where the job gives no whole number."""
    keys = job.distribution.to_data() if job.distribution else {}
    return int(str(keys.get("parameter_server_count", 0)))


def workers(job: Job) -> int:
    stated = job.distribution and job.distribution.worker_count
    return stated or job.nodes * job.processes_per_node


def tasks_of(job: Job) -> list[Task]:
    """By rank. Workers fill the nodes evenly and in order; then come the parameter servers."""
    count = workers(job)
    places: list[tuple[int, Role]] = [(n * job.nodes // count, "worker") for n in range(count)]
    places += [(node, "ps") for node in range(parameter_servers(job))]
    tasks: list[Task] = []
    on_node: Counter[int] = Counter()
    for node, role in places:
        tasks.append(Task(len(tasks), node, on_node[node], role))
        on_node[node] += 1
    return tasks
