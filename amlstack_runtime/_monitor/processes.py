"""Find a rank's processes in /proc, with what each has used so far."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from typing import NamedTuple

from .probes import Probe, Probes

_TICKS_A_SECOND, _PAGE_BYTES = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
_PF_EXITING = 4  # among the flags in a process's `stat`


class Process(NamedTuple):
    """One process at one moment."""

    pid: int
    parent: int
    name: str
    at: float  # on the monotonic clock
    cpu_seconds: float
    children_cpu_seconds: float  # of those that have ended
    memory_bytes: int  # resident, with all that it shares
    foreground_bytes: int  # read and written by the threads that do its work
    all_bytes: int  # and by all its threads and ended children, less its probe
    probe: Probe | None


class ProcessTree:
    """The process that runs a rank's command, and all that it has started, orphans included."""

    def __init__(self, root: int, probes: Probes) -> None:
        self._root, self._probes = root, probes
        self._ours, self._others = {root}, {os.getpid()}

    @property
    def has_ended(self) -> bool:
        """Whether the rank's command has ended."""
        return _status_of(self._root) is None

    @property
    def age_seconds(self) -> float:
        """The time since the rank's command started, which is a moment before the monitor did."""
        status = _status_of(self._root)
        uptime = time.clock_gettime(time.CLOCK_BOOTTIME)
        return max(0, uptime - int(status[1][19]) / _TICKS_A_SECOND) if status else 0

    def read(self) -> list[Process]:
        """Return the living processes, each after its parent."""
        probed = self._probes.pids()  # before the listing, which then has all that still live
        self._update({int(name) for name in os.listdir("/proc") if name.isdecimal()}, probed)
        found = [self._read(pid, pid in probed) for pid in self._ours]
        by_pid = {process.pid: process for process in found if process}
        return sorted(by_pid.values(), key=lambda each: (len(ancestors(each, by_pid)), each.pid))

    def kill(self) -> None:
        """Kill the rank's processes, the command first so that it can't end as a success."""
        for pid in [self._root, *(process.pid for process in self.read())]:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)

    def _update(self, living: set[int], probed: set[int]) -> None:
        """Sort the new processes into ours and others', so that each is looked at only once."""
        for pid in probed - living:
            self._probes.forget(pid)
        self._ours = (self._ours | probed) & living
        self._others &= living
        statuses = ((pid, _status_of(pid)) for pid in living - self._ours - self._others)
        parents = {pid: int(status[1][1]) for pid, status in statuses if status}
        while True:
            children = {pid for pid, parent in parents.items() if parent in self._ours} - self._ours
            if not children:
                break
            self._ours |= children
        self._others |= parents.keys() - self._ours

    def _read(self, pid: int, is_probed: bool) -> Process | None:
        status = _status_of(pid)
        if not status:
            return None
        name, fields = status
        probe = self._probes.read(pid) if is_probed else None
        user, system, childrens_user, childrens_system = map(int, fields[11:15])
        if probe:
            threads = probe.working_threads
            foreground = sum(_bytes_of(pid, thread) for thread in threads) - probe.signal_bytes
        else:  # With several threads, there is no telling which of them only keep house.
            foreground = _bytes_of(pid, pid) if fields[17] == "1" else 0
        process = Process(
            pid=pid,
            parent=int(fields[1]),
            name=name,
            at=time.monotonic(),
            cpu_seconds=(user + system) / _TICKS_A_SECOND,
            children_cpu_seconds=(childrens_user + childrens_system) / _TICKS_A_SECOND,
            memory_bytes=int(fields[21]) * _PAGE_BYTES,
            foreground_bytes=foreground,
            all_bytes=_bytes_without(pid, probe.probe_thread) if probe else _bytes_of(pid),
            probe=probe,
        )
        # One that is dying has lost its probe and its counts, and that change is no progress.
        status = _status_of(pid)
        return process if status and not int(status[1][6]) & _PF_EXITING else None


def ancestors(process: Process, by_pid: dict[int, Process]) -> list[Process]:
    """Return those of a process's ancestors that are among the rank's, the nearest first."""
    found: list[Process] = []
    while process.parent in by_pid and len(found) < len(by_pid):
        process = by_pid[process.parent]
        found.append(process)
    return found


def numbers_in(path: str) -> dict[str, int]:
    """Return the `NAME: NUMBER` lines of a file in /proc, or none if it can't be read."""
    lines = (line.split() for line in _read_text(path).splitlines())
    return {each[0][:-1]: int(each[1]) for each in lines if each[1:] and each[1].isdecimal()}


def _status_of(pid: int) -> tuple[str, list[str]] | None:
    """Return a living process's name, and the fields of its `stat` from the state on."""
    before, _, after = _read_text(f"/proc/{pid}/stat").rpartition(") ")
    return (before.partition("(")[2], after.split()) if after[:1] not in ("", "Z", "X") else None


def _bytes_of(pid: int, thread: int | None = None) -> int:
    counts = numbers_in(f"/proc/{pid}/task/{thread}/io" if thread else f"/proc/{pid}/io")
    return counts.get("rchar", 0) + counts.get("wchar", 0)


def _bytes_without(pid: int, thread: int) -> int:
    """Return a process's I/O less one thread's. If that thread writes meanwhile, count again."""
    for _ in range(5):
        own, total = _bytes_of(pid, thread), _bytes_of(pid)
        if own == _bytes_of(pid, thread):
            break
    return total - own


def _read_text(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(16384).decode(errors="replace")
    except OSError:  # The process has just ended, or is another user's.
        return ""
