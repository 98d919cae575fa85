"""The rank runner: it runs one rank's command and, like a container, leaves no descendant behind.

It reads a `RankCommand` from standard input as one line of JSON, and writes an `Exit` to standard
output when the command ends. When standard input closes, because the supervisor closed it or died,
it ends the command. Every rank waits for it to start, so it imports as little as it can.
"""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import psutil

from jobs.local._ranks.processes import STOP_SIGNALS, end_all

_PR_SET_CHILD_SUBREAPER = 36


class RankCommand(TypedDict):
    """What a rank runner is to run: a shell command, and where and how to run it."""

    command: str
    cwd: str
    env: dict[str, str]
    log: str
    cores: list[int]  # empty if it may use any


class Exit(TypedDict):
    """How and when a rank's command ended."""

    code: int  # negative for a signal
    at: float  # seconds since the epoch


def start_command(command: RankCommand, descriptors: Sequence[int] = ()) -> subprocess.Popen[bytes]:
    """Start the command with its output going to its log. It inherits `descriptors`."""
    if sys.platform == "linux":
        # Orphans are then handed to us rather than to init, so even a daemon stays a descendant.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        if command["cores"]:
            os.sched_setaffinity(0, command["cores"])
    with Path(command["log"]).open("ab") as log:
        return subprocess.Popen(
            [shutil.which("bash") or "/bin/sh", "-c", command["command"]],
            cwd=command["cwd"],
            env=command["env"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Otherwise `kill 0` in the command would reach us.
            pass_fds=descriptors,
        )


def report_exit(rank: subprocess.Popen[bytes], descriptor: int) -> None:
    """Wait for the command to end, and write its `Exit` to a descriptor as one line of JSON."""
    # Waiting for any child also reaps the orphans that we inherit.
    pid, status = os.wait()
    while pid != rank.pid:
        pid, status = os.wait()
    rank.returncode = os.waitstatus_to_exitcode(status)
    with contextlib.suppress(OSError):  # The supervisor may be gone.
        report = Exit(code=rank.returncode, at=time.time())
        os.write(descriptor, json.dumps(report).encode() + b"\n")


def end_descendants() -> None:
    """End every process below this one."""
    end_all(lambda: psutil.Process().children(recursive=True))


def _await_exit(rank: subprocess.Popen[bytes], done: threading.Event) -> None:
    report_exit(rank, 1)
    done.set()


def _await_end_of_input(done: threading.Event) -> None:
    while os.read(0, 4096):
        pass
    done.set()


def main() -> None:
    """Run one command until it ends or we are told to stop, and then end all that it started."""
    line = sys.stdin.buffer.readline()
    if not line:
        return
    done = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: done.set())
    rank = start_command(json.loads(line))
    reporter = threading.Thread(target=_await_exit, args=(rank, done), daemon=True)
    reporter.start()
    threading.Thread(target=_await_end_of_input, args=(done,), daemon=True).start()
    done.wait()
    end_descendants()
    reporter.join(timeout=1)
    with contextlib.suppress(ChildProcessError):  # Reap the orphans that have just been ended.
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


if __name__ == "__main__":
    main()
