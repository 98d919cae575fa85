"""The layout of a job's processes: how many there are, and on which node each one runs."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal, Self

# The inputs through which a job tells a launcher, such as torchrun, its nodes and its processes.
MACHINES, PROCESSES = "num_machines", "num_processes"

Role = Literal["worker", "ps"]  # TensorFlow's words; "ps" is a parameter server


@dataclass(frozen=True)
class Task:
    """One start of the job's command."""

    rank: int
    node: int
    local_rank: int
    role: Role


@dataclass(frozen=True)
class Layout:
    """A job's nodes and processes, which both back ends take from here.

    A rank is one start of the job's command, with a log of its own. The workers have the first
    ranks, and fill the nodes evenly and in order. The parameter servers follow, one on each of the
    first nodes. A rank may run a launcher, which starts more processes that have no log of their
    own.
    """

    nodes: int = 1
    distribution: str | None = None  # its type, such as "pytorch"
    process_count_per_instance: int = 1
    worker_count: int | None = None  # TensorFlow counts the workers of all nodes instead
    parameter_servers: int = 0
    launched_processes: int | None = None  # on all nodes, where the job tells a launcher

    @property
    def workers(self) -> int:
        """The number of ranks that aren't parameter servers."""
        return self.worker_count or self.nodes * self.process_count_per_instance

    @property
    def ranks(self) -> int:
        """The number of times that the command is started."""
        return self.workers + self.parameter_servers

    @property
    def world_size(self) -> int:
        """The number of processes that train, including those that a launcher starts."""
        return max(self.workers, self.launched_processes or 0)

    @property
    def processes(self) -> int:
        """The number of processes that train or serve parameters."""
        return self.world_size + self.parameter_servers

    @property
    def trainers_per_node(self) -> int:
        """The most processes that train on one node, each of which may want a GPU."""
        return _divide_up(self.world_size, self.nodes)

    @property
    def tasks(self) -> list[Task]:
        """Each start of the command, in the order of the ranks."""
        tasks = []
        on_node: Counter[int] = Counter()
        for rank in range(self.ranks):
            node = self.node_of(rank)
            tasks.append(Task(rank, node, on_node[node], "worker" if rank < self.workers else "ps"))
            on_node[node] += 1
        return tasks

    def node_of(self, rank: int) -> int:
        """Return the number of the node on which a rank runs."""
        if rank < self.workers:
            return rank * self.nodes // self.workers
        return rank - self.workers

    def on_nodes(self, nodes: int) -> Self:
        """Return the layout for another number of nodes, with as many processes on each."""

        def scaled(count: int | None) -> int | None:
            return _divide_up(count * nodes, self.nodes) if count else count

        return replace(
            self,
            nodes=nodes,
            worker_count=scaled(self.worker_count),
            launched_processes=self.launched_processes and self.trainers_per_node * nodes,
        )


def _divide_up(total: int, parts: int) -> int:
    return -(-total // parts)
