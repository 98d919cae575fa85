"""Start our helper processes, and end a job's processes wherever they went."""

import contextlib
import signal
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import psutil

TOKEN_VARIABLE = "AMLSTACK_LOCAL_JOB"
GRACE_SECONDS = 3.0  # how long a process gets to end by itself
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_FORK_PREFIX = "step-"


def start_module(module: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """Start `python -m MODULE` in a session of its own, out of reach of a terminal's signals."""
    from jobs.shipped import PACKAGES_FOLDER  # At the top, this would slow every rank runner.

    # It starts beside our packages, where a user's own `jobs` folder can't shadow them.
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.Popen(command, cwd=PACKAGES_FOLDER, start_new_session=True, **options)


def supervisors_of(folder: Path) -> list[psutil.Process]:
    """Return the supervisor or the scheduler that was started for a job's folder, if it lives."""
    found, name_of_fork = [], _name_of_fork(folder)
    for process in psutil.process_iter(["cmdline", "name"]):
        name = process.info["name"] or ""
        match process.info["cmdline"]:
            case [_, "-m", module, path, *_] if module.startswith("jobs.local."):
                is_fork = name.startswith(_FORK_PREFIX)
                if (name == name_of_fork) if is_fork else (path == str(folder)):
                    found.append(process)
    return found


def name_as_supervisor_of(folder: Path) -> None:
    """Name this process for `supervisors_of`, since a fork has its scheduler's command line."""
    with contextlib.suppress(OSError):  # Where that is forbidden, the job's lock must do.
        Path("/proc/self/comm").write_text(_name_of_fork(folder))


def _name_of_fork(folder: Path) -> str:
    """Return the name of a job's forked supervisor. Linux keeps 15 characters of a name."""
    return f"{_FORK_PREFIX}{zlib.crc32(bytes(folder)):08x}"


def send_signal(processes: Iterable[psutil.Process], number: int) -> bool:
    """Send a signal to each process that is ours and still lives, and return whether any got it."""
    was_sent = False
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
            was_sent = True
    return was_sent


def wake_with_children(supervisors: Iterable[psutil.Process]) -> None:
    """Continue each suspended supervisor and its children.

    One child is the tracking server, whose answer the supervisor needs in order to end the job.
    """
    for supervisor in supervisors:
        with contextlib.suppress(psutil.Error):
            send_signal([*supervisor.children(), supervisor], signal.SIGCONT)


def end_all(find: Callable[[], list[psutil.Process]]) -> None:
    """Send TERM, and after the grace period KILL, until `find` returns no living process."""
    kill_after = time.monotonic() + GRACE_SECONDS
    terminated: set[psutil.Process] = set()
    # The loop has a limit, since a process that is stuck in the kernel ignores even KILL.
    while time.monotonic() < kill_after + 10:
        living = [process for process in find() if _is_alive(process)]
        if not living:
            return
        for process in living:
            with contextlib.suppress(psutil.Error):
                if time.monotonic() >= kill_after:
                    process.kill()
                elif process not in terminated:
                    process.terminate()
        terminated.update(living)
        time.sleep(0.02)


def processes_with_token(token: str) -> list[psutil.Process]:
    """Return the processes that have a job's token in their environment.

    This finds them even after their rank runners were killed.
    """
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
