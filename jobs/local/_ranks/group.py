"""Start and watch a job's rank runners, and find the rank that is to blame for a failure."""

import contextlib
import functools
import json
import os
import selectors
import signal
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
    """What the supervisor knows of one rank."""

    task: Task
    log: Path
    parent: int | None = None  # the process id of its rank runner
    exit: Exit | None = None  # None while it runs

    def log_tail(self) -> str:
        """Return the last lines of the rank's log."""
        try:
            if not self.log.is_file():  # The job may have put a pipe in its place.
                return ""
            with self.log.open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - TAIL_BYTES))
                return tail_of(log.read(TAIL_BYTES))
        except OSError:
            return ""

    @property
    def lost_a_peer(self) -> bool:
        """Whether its log ends with an error that says only that another rank went away."""
        return lost_a_peer(self.log_tail())


class Ranks:
    """The ranks of one attempt at a job, each under a rank runner of its own."""

    def __init__(self) -> None:
        self._ranks: list[Rank] = []
        self._runners: list[subprocess.Popen[bytes]] = []
        # Each key's data is the function that reads it.
        self._selector = selectors.DefaultSelector()

    @property
    def all(self) -> list[Rank]:
        """Every rank that has been launched, in order."""
        return list(self._ranks)

    def launch(self, commands: Mapping[Task, RankCommand]) -> None:
        """Start each rank with its command."""
        for task, command in commands.items():
            rank = Rank(task, Path(command["log"]))
            self._ranks.append(rank)
            self._start_runner(rank, command)

    def close(self) -> None:
        """End every rank and all that it started, and wait until they are gone."""
        for runner in self._runners:
            with contextlib.suppress(OSError):
                if runner.stdin:
                    runner.stdin.close()
            runner.send_signal(signal.SIGCONT)  # If it was suspended, it would never end.
        for runner in self._runners:
            runner.wait()

    def _start_runner(self, rank: Rank, command: RankCommand) -> None:
        runner = start_module(
            "jobs.local._ranks.runner", stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._runners.append(runner)
        rank.parent = runner.pid
        assert runner.stdin and runner.stdout  # noqa: PT018
        read = functools.partial(self._read_report, rank, runner)
        self._selector.register(runner.stdout, selectors.EVENT_READ, read)
        runner.stdin.write(json.dumps(command).encode() + b"\n")
        runner.stdin.flush()

    def _read_report(self, rank: Rank, runner: subprocess.Popen[bytes]) -> None:
        assert runner.stdout
        self._selector.unregister(runner.stdout)
        report = runner.stdout.readline()
        # No report means that the rank runner itself was killed.
        rank.exit = json.loads(report) if report else Exit(code=runner.wait() or 1, at=time.time())

    def wait(self, seconds: float) -> None:
        """Wait until there is news of a rank, or the time is up."""
        for key, _ in self._selector.select(seconds):
            key.data()

    def kill(self, node: int) -> None:
        """Kill a node's processes with no warning, as when the node is taken away."""
        for rank in self._ranks:
            if rank.task.node == node and rank.parent and not rank.exit:
                with contextlib.suppress(psutil.Error):
                    for process in psutil.Process(rank.parent).children(recursive=True):
                        with contextlib.suppress(psutil.Error):
                            process.kill()

    @property
    def all_ended(self) -> bool:
        """Whether all workers have ended. A parameter server never ends, so it doesn't count."""
        return all(rank.exit for rank in self._ranks if rank.task.role == "worker")

    def first_failure(self) -> Rank | None:
        """Return the earliest rank to fail, preferring one that didn't just lose a peer.

        The time alone would mislead, as a dying rank can outlive those that it takes down.
        """
        failed = [
            (rank.exit["at"], rank) for rank in self._ranks if rank.exit and rank.exit["code"]
        ]
        by_time = [rank for _, rank in sorted(failed, key=lambda pair: pair[0])]
        return min(by_time, key=lambda rank: rank.lost_a_peer, default=None)
