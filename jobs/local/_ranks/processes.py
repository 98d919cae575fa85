"""Start our helper processes, and end a job's processes wherever they went."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import psutil

from jobs.shipped import PACKAGES_FOLDER

TOKEN_VARIABLE = "AMLSTACK_LOCAL_JOB"
GRACE_SECONDS = 3.0


def start_module(module: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """In a session of its own, so that the terminal's signals reach only the command line."""
    # Started beside our packages, where a user's own `jobs` folder can't shadow them.
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.Popen(command, cwd=PACKAGES_FOLDER, start_new_session=True, **options)


def end_all(find: Callable[[], list[psutil.Process]]) -> None:
    """TERM, and after the grace period KILL, until `find` has no living process left."""
    kill_after = time.monotonic() + GRACE_SECONDS
    asked: set[psutil.Process] = set()
    # Bounded, since a process that is stuck in the kernel ignores even KILL.
    while (living := list(filter(_is_alive, find()))) and time.monotonic() < kill_after + 10:
        for process in living:
            with contextlib.suppress(psutil.Error):
                if time.monotonic() >= kill_after:
                    process.kill()
                elif process not in asked:
                    process.terminate()
        asked.update(living)
        time.sleep(0.02)


def carrying(token: str) -> list[psutil.Process]:
    """The processes of one job, for when their wardens were killed too."""
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(TOKEN_VARIABLE) == token
        and process != psutil.Process()
    ]


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
