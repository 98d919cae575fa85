"""The supervisor's side of each warden, and which rank is to blame for a failure."""

import contextlib
import functools
import json
import os
import selectors
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from jobs.local._ranks.processes import start_module
from jobs.local._ranks.runner import Exit, RankCommand
from jobs.logs import TAIL_BYTES, lost_a_peer, tail_of
from jobs.spec._layout import Task


@dataclass
class Rank:
    task: Task
    log: Path
    parent: int | None = None  # the id of the process that runs its command
    exit: Exit | None = None

    def log_tail(self) -> str:
        try:
            with self.log.open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - TAIL_BYTES))
                return tail_of(log.read(TAIL_BYTES))
        except OSError:
            return ""

    @property
    def lost_a_peer(self) -> bool:
        return lost_a_peer(self.log_tail())


class Ranks:
    """Each under a warden of its own."""

    def __init__(self) -> None:
        self._ranks: list[Rank] = []
        self._wardens: list[subprocess.Popen[bytes]] = []
        self._selector = selectors.DefaultSelector()  # with what to call when each can be read

    def start(self, orders: Mapping[Task, RankCommand]) -> None:
        for task, order in orders.items():
            self._ranks.append(rank := Rank(task, Path(order["log"])))
            self._start_warden(rank, order)

    def close(self) -> None:
        """End them all."""
        for warden in self._wardens:
            with contextlib.suppress(OSError):
                if warden.stdin:
                    warden.stdin.close()
        for warden in self._wardens:
            warden.wait()

    def _start_warden(self, rank: Rank, order: RankCommand) -> None:
        warden = start_module(
            "jobs.local._ranks.runner", stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._wardens.append(warden)
        rank.parent = warden.pid
        assert warden.stdin and warden.stdout  # noqa: PT018
        read = functools.partial(self._read_report, rank, warden)
        self._selector.register(warden.stdout, selectors.EVENT_READ, read)
        warden.stdin.write(json.dumps(order).encode() + b"\n")
        warden.stdin.flush()

    def _read_report(self, rank: Rank, warden: subprocess.Popen[bytes]) -> None:
        assert warden.stdout
        self._selector.unregister(warden.stdout)
        report = warden.stdout.readline()
        # No report means that the warden itself was killed.
        rank.exit = json.loads(report) if report else Exit(code=warden.wait() or 1, at=time.time())

    def wait(self, seconds: float) -> None:
        """Until there is news of a rank, or the time is up."""
        for key, _ in self._selector.select(seconds):
            key.data()

    def kill(self, node: int) -> None:
        """With no warning, as when a node is taken away."""
        for rank in self._ranks:
            if rank.task.node == node and rank.parent and not rank.exit:
                with contextlib.suppress(psutil.Error):
                    for process in psutil.Process(rank.parent).children(recursive=True):
                        with contextlib.suppress(psutil.Error):
                            process.kill()

    @property
    def all_ended(self) -> bool:
        """A parameter server serves until it is stopped, so the job doesn't wait for one."""
        return all(rank.exit for rank in self._ranks if rank.task.role == "worker")

    def first_failure(self) -> Rank | None:
        """The earliest to fail by itself. A dying rank can outlive those that it takes down."""
        failed = [
            (rank.exit["at"], rank) for rank in self._ranks if rank.exit and rank.exit["code"]
        ]
        in_order = [rank for _, rank in sorted(failed, key=lambda pair: pair[0])]
        return min(in_order, key=lambda rank: rank.lost_a_peer, default=None)
