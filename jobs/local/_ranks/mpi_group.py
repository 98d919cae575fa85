"""The ranks of an MPI job: one warden runs mpirun, and each rank calls back for its order."""

import contextlib
import dataclasses
import functools
import json
import re
import selectors
import shlex
import socket
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from jobs.local._environments.mpirun import Mpirun
from jobs.local._nodes.folders import Nodes
from jobs.local._ranks.group import Rank, Ranks
from jobs.local._ranks.runner import RankCommand
from jobs.shipped import PACKAGES_FOLDER
from jobs.spec._layout import Task

# How each family names the rank for which it ended a job.
_CULPRIT = re.compile(
    r"(?:MPI_ABORT was invoked on rank|exited due to process rank|Abort\(\d+\) on node) (\d+)"
)


class MpiRanks(Ranks):
    def __init__(self, mpirun: Mpirun, nodes: Nodes, env: dict[str, str]) -> None:
        super().__init__()
        self._mpirun, self._job, self._env = mpirun, nodes.job, env
        self._scratch = Path(tempfile.mkdtemp(prefix="mpi", dir=nodes.links))
        # A failure that is no rank's is put down to the head, where mpirun runs on a cluster.
        self._launcher = Rank(nodes.job.layout.tasks[0], nodes.folder.mpirun_log)
        self._orders: list[RankCommand] = []
        self._sockets = contextlib.ExitStack()

    def start(self, orders: Mapping[Task, RankCommand]) -> None:
        self._ranks = [Rank(task, Path(order["log"])) for task, order in orders.items()]
        self._orders = list(orders.values())
        address = str(self._scratch / "orders")
        server = self._sockets.enter_context(socket.socket(socket.AF_UNIX))
        server.bind(address)
        server.listen(len(orders))
        self._selector.register(server, selectors.EVENT_READ, lambda: self._give_order(server))

        each_rank = [sys.executable, "-m", "jobs.local._ranks.mpi_runner", address]
        self._launcher.log.write_bytes(b"")  # or an evicted attempt's words could blame a rank
        launch = RankCommand(
            command=shlex.join(["exec", *self._mpirun.arguments(len(orders)), *each_rank]),
            cwd=str(PACKAGES_FOLDER),
            env=self._env | self._mpirun.settings(self._job, self._scratch),
            log=str(self._launcher.log),
            cores=[],
        )
        self._start_warden(self._launcher, launch)

    def close(self) -> None:
        super().close()
        self._sockets.close()

    def _give_order(self, server: socket.socket) -> None:
        line = self._sockets.enter_context(server.accept()[0])
        # A caller that hangs up was killed, and mpirun reports that.
        with contextlib.suppress(ConnectionError):
            if greeting := line.recv(4096):
                number, self._ranks[number].parent = json.loads(greeting)
                line.sendall(json.dumps(self._orders[number]).encode() + b"\n")
                read = functools.partial(self._read_exit, self._ranks[number], line)
                self._selector.register(line, selectors.EVENT_READ, read)

    def _read_exit(self, rank: Rank, line: socket.socket) -> None:
        self._selector.unregister(line)
        with contextlib.suppress(ConnectionError):
            if report := line.recv(4096):
                rank.exit = json.loads(report)

    @property
    def all_ended(self) -> bool:
        """When all ranks succeed, mpirun has the last word: one may have skipped MPI_Finalize."""
        return bool(self._launcher.exit or (super().all_ended and super().first_failure()))

    def first_failure(self) -> Rank | None:
        failed = super().first_failure()
        if failed or not self._launcher.exit or not self._launcher.exit["code"]:
            return failed
        # After MPI_Abort, mpirun kills all ranks alike, and only the logs say whose call it was.
        for witness in (self._launcher, *self._ranks):
            if named := _CULPRIT.search(witness.log_tail()):
                return dataclasses.replace(self._ranks[int(named[1])], exit=self._launcher.exit)
        return self._launcher
