"""Runs one rank, and leaves none of its descendants behind, as a container would.

Standard input brings one line of JSON, and its end means stop: the supervisor closed it, or died.
Standard output gets one line of JSON when the rank's command ends.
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

from jobs.local._ranks.processes import end_all

_PR_SET_CHILD_SUBREAPER = 36


class RankCommand(TypedDict):
    command: str
    cwd: str
    env: dict[str, str]
    log: str
    cores: list[int]  # empty for any


class Exit(TypedDict):
    code: int
    at: float


def start(order: RankCommand, descriptors: Sequence[int] = ()) -> subprocess.Popen[bytes]:
    if sys.platform == "linux":
        # Orphans are then handed to us rather than to init, so even a daemon stays a descendant.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        if order["cores"]:
            os.sched_setaffinity(0, order["cores"])
    with Path(order["log"]).open("ab") as log:
        return subprocess.Popen(
            [shutil.which("bash") or "/bin/sh", "-c", order["command"]],
            cwd=order["cwd"],
            env=order["env"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # or `kill 0` in the command would reach us
            pass_fds=descriptors,
        )


def report_exit(rank: subprocess.Popen[bytes], descriptor: int) -> None:
    # Waiting for any child also reaps the orphans that we inherit.
    while (ended := os.wait())[0] != rank.pid:
        pass
    rank.returncode = os.waitstatus_to_exitcode(ended[1])
    with contextlib.suppress(OSError):  # the supervisor may be gone
        report = Exit(code=rank.returncode, at=time.time())
        os.write(descriptor, json.dumps(report).encode() + b"\n")


def end_descendants() -> None:
    end_all(lambda: psutil.Process().children(recursive=True))


def _await_exit(rank: subprocess.Popen[bytes], done: threading.Event) -> None:
    report_exit(rank, 1)
    done.set()


def _await_end_of_input(done: threading.Event) -> None:
    while os.read(0, 4096):
        pass
    done.set()


def main() -> None:
    if not (line := sys.stdin.buffer.readline()):
        return
    done = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: done.set())
    rank = start(json.loads(line))
    reporter = threading.Thread(target=_await_exit, args=(rank, done), daemon=True)
    reporter.start()
    threading.Thread(target=_await_end_of_input, args=(done,), daemon=True).start()
    done.wait()
    end_descendants()
    reporter.join(timeout=1)
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


if __name__ == "__main__":
    main()
