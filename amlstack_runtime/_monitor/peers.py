"""Bring the reports of all ranks to one monitor, since no rank can tell alone that a job is stuck.

A rank that waits in a barrier looks the same whether another one hangs or evaluates. So each
monitor sends its report to the leader, which is the monitor of the lowest rank that still runs, and
gets the leader's verdict back. A job is judged only while every rank is accounted for. If the
monitors can't reach each other, or one of them fails, nothing is stopped.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import threading
import time
from typing import Any

from ..topology import Topology
from .reports import LONGEST_LINE, Report, Stall

_TIMEOUT_SECONDS = 2
_RANKS_HEARD_A_SECOND = 32


class Peers:
    """What one monitor knows of all ranks. Other monitors add to it from a thread."""

    def __init__(self, topology: Topology) -> None:
        self._rank, self._ranks = topology.rank, topology.world_size
        self.period = max(0.5, self._ranks / _RANKS_HEARD_A_SECOND)  # of the exchanges, in seconds
        self.stall: Stall | None = None  # the leader's verdict
        self.is_heard = False  # whether the last exchange reached a monitor
        self._job = os.environ.get("AZUREML_RUN_ID", "")
        self._reports: dict[int, tuple[Report, float]] = {}  # each with the time of its arrival
        self._addresses = {0: (topology.master_addr, leader_port(topology.master_port))}
        self._lock = threading.Lock()
        # Outside a job, as when a launcher is tried by hand, nothing leaves this machine.
        self._is_on_loopback = topology.master_addr.startswith("127.")
        self._may_talk = self._ranks > 1 and (self._is_on_loopback or bool(self._job))
        self._port: int | None = None
        if self._may_talk:
            self._listen()

    @property
    def reports(self) -> list[Report]:
        with self._lock:
            return [self._reports[rank][0] for rank in sorted(self._reports)]

    @property
    def is_leader(self) -> bool:
        return all(map(self._has_ended, range(self._rank)))

    def add(self, report: Report) -> None:
        """Keep a report, unless the rank is known to have ended."""
        with self._lock:
            if 0 <= report["rank"] < self._ranks and not self._has_ended(report["rank"]):
                self._reports[report["rank"]] = report, time.monotonic()

    @property
    def hears_from_all(self) -> bool:
        return len(self.idle_times()) == self._ranks

    def idle_times(self) -> list[float]:
        """Return the seconds since the last progress of each rank that is accounted for."""
        with self._lock:
            known = list(self._reports.values())
        times = []
        for report, arrival in known:
            age = time.monotonic() - arrival
            if report["has_ended"]:  # That is no progress, as a stuck rank may have been killed.
                times.append(report["idle_seconds"] + age)
            elif age < 3 * self.period + _TIMEOUT_SECONDS:
                times.append(report["idle_seconds"])
        return times

    def exchange(self) -> None:
        """Send our report to the first monitor that answers, and take its verdict.

        Only the monitors of lower ranks are tried, until our own rank has ended and a higher one
        may have to lead. A leader that ends tells all the others, as some may not yet have the next
        leader's address.
        """
        has_ended, self.is_heard = self._has_ended(self._rank), False
        with self._lock:
            ranks = [r for r in sorted(self._addresses) if not self._has_ended(r)]
        for rank in ranks if self._may_talk else ():
            if (rank < self._rank or has_ended) and (not self.is_heard or self.is_leader):
                with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                    self._exchange_with(rank)
                    self.is_heard = True

    def _exchange_with(self, rank: int) -> None:
        with socket.create_connection(self._addresses[rank], _TIMEOUT_SECONDS) as connection:
            connection.sendall(self._message())
            answer = self._receive(connection)
        if not (self.stall and self.stall["has_stopped_the_job"]):
            self.stall = answer["stall"]

    def _listen(self) -> None:
        """Start answering the others, if the port is free. A rehearsal stays on loopback."""
        host = self._addresses[0][0] if self._is_on_loopback else ""
        try:
            server = socket.create_server((host, 0 if self._rank else self._addresses[0][1]))
        except OSError:
            return
        self._port = server.getsockname()[1]
        threading.Thread(target=self._serve, args=(server,), daemon=True).start()

    def _serve(self, server: socket.socket) -> None:
        while True:
            connection, _ = server.accept()
            # Whatever else connects, such as a port scan or another job, is turned away.
            with connection, contextlib.suppress(Exception):
                connection.settimeout(_TIMEOUT_SECONDS)
                self._receive(connection)
                connection.sendall(self._message())

    def _message(self) -> bytes:
        """Return our report, and what a successor needs: the addresses, and who has ended."""
        reports = [r for r in self.reports if r["has_ended"] or r["rank"] == self._rank]
        with self._lock:
            addresses = list(self._addresses.items())
        message = {
            "job": self._job,
            "rank": self._rank,
            "port": self._port,
            "reports": reports,
            "addresses": addresses,
            "stall": self.stall,
        }
        return json.dumps(message).encode() + b"\n"

    def _receive(self, connection: socket.socket) -> Any:
        with connection.makefile("rb") as lines:
            message = json.loads(lines.readline(LONGEST_LINE))
        if message["job"] != self._job:
            raise ValueError("The message is from another job.")
        for report in message["reports"]:
            self.add(report)
        with self._lock:
            for rank, (host, port) in message["addresses"]:
                self._addresses.setdefault(rank, (host, port))
            if message["port"]:
                own = connection.getpeername()[0], message["port"]
                self._addresses.setdefault(message["rank"], own)
        return message

    def _has_ended(self, rank: int) -> bool:
        return rank in self._reports and self._reports[rank][0]["has_ended"]


def leader_port(master_port: int) -> int:
    """Return the port of rank 0's monitor. It is far from the job's own, whose neighbours get used.

    It also stays below the ports that the kernel and a rehearsal hand out.
    """
    return 10_000 + (master_port + 5_000) % 10_000
