"""The supervisor's side of each warden, and which rank is to blame for a failure."""

import contextlib
import json
import os
import selectors
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from jobs.local.processes import start_module
from jobs.local.warden import Exit, Order
from jobs.logs import TAIL_BYTES, lost_a_peer, tail_of


@dataclass
class Rank:
    number: int
    log: Path
    warden: subprocess.Popen[bytes]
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
    """Leaving the `with` block ends them all."""

    def __init__(self) -> None:
        self._ranks: list[Rank] = []
        self._selector = selectors.DefaultSelector()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for rank in self._ranks:
            with contextlib.suppress(OSError):
                if rank.warden.stdin:
                    rank.warden.stdin.close()
        for rank in self._ranks:
            rank.warden.wait()

    def start(self, order: Order) -> None:
        warden = start_module("jobs.local.warden", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        rank = Rank(len(self._ranks), Path(order["log"]), warden)
        self._ranks.append(rank)
        assert warden.stdin and warden.stdout  # noqa: PT018
        self._selector.register(warden.stdout, selectors.EVENT_READ, rank)
        warden.stdin.write(json.dumps(order).encode() + b"\n")
        warden.stdin.flush()

    def wait(self, seconds: float) -> None:
        """Until a rank ends, or the time is up."""
        for key, _ in self._selector.select(seconds):
            self._selector.unregister(key.fileobj)
            rank: Rank = key.data
            report = os.read(key.fd, 4096)
            # No report means that the warden itself was killed.
            rank.exit = (
                json.loads(report) if report else Exit(code=rank.warden.wait() or 1, at=time.time())
            )

    def kill(self, numbers: range) -> None:
        """With no warning, as when a node is taken away."""
        wardens = [self._ranks[n].warden for n in numbers if not self._ranks[n].exit]
        for warden in wardens:
            with contextlib.suppress(psutil.Error):
                for process in psutil.Process(warden.pid).children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        process.kill()

    @property
    def all_ended(self) -> bool:
        return all(rank.exit for rank in self._ranks)

    def first_failure(self) -> Rank | None:
        """The earliest to fail by itself. A dying rank can outlive those that it takes down."""
        failed = [
            (rank.exit["at"], rank) for rank in self._ranks if rank.exit and rank.exit["code"]
        ]
        in_order = [rank for _, rank in sorted(failed, key=lambda pair: pair[0])]
        return min(in_order, key=lambda rank: rank.lost_a_peer, default=None)
