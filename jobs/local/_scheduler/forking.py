"""Start the supervisor of a step or a trial as a fork of its scheduler.

A new Python would spend longer on its imports than a short step takes to run, and the scheduler has
them loaded already. This is for Linux only, as macOS's libraries may not be used after a fork.
"""

import gc
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import IO, NoReturn

from jobs.local._lifecycle import Launch, run_job
from jobs.local._ranks.processes import STOP_SIGNALS, name_as_supervisor_of
from jobs.local.supervisor import supervise

_LOCK_DESCRIPTOR = 3


class ForkedSupervisor:
    """A supervisor that is attached to this process, with the methods of a `JobProcess`."""

    def __init__(self, launch: Launch) -> None:
        self._status: int | None = None
        reading_end, writing_end = os.pipe()
        self.stdin: IO[bytes] | None = os.fdopen(writing_end, "wb")
        try:
            self._pid = os.fork()
            if not self._pid:
                _supervise_and_exit(launch, reading_end)
        finally:
            os.close(reading_end)

    def poll(self) -> int | None:
        """Return the supervisor's exit status, or None while it runs."""
        return self._reap(os.WNOHANG)

    def wait(self) -> int | None:
        """Wait for the supervisor to end, and return its exit status."""
        return self._reap(0)

    def _reap(self, options: int) -> int | None:
        if self._status is None:
            pid, status = os.waitpid(self._pid, options)
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status


def _supervise_and_exit(launch: Launch, stdin: int) -> NoReturn:
    """Set the fork up as a new supervisor would be, and run the job.

    Nothing may return or be raised from here, since the fork would go on as a second scheduler.
    """
    status = 1
    try:
        gc.freeze()  # Collecting the scheduler's garbage could close a descriptor that we reuse.
        os.setsid()
        for number in STOP_SIGNALS:  # The scheduler's handlers would swallow these.
            signal.signal(number, signal.SIG_DFL)
        name_as_supervisor_of(launch.folder.path)
        _keep_only_own_descriptors(launch, stdin)
        os.environ.update(launch.variables)
        run_job(launch.folder.path, supervise, attached=True)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _keep_only_own_descriptors(launch: Launch, stdin: int) -> None:
    """Give the fork its standard streams and its job's lock, and close every other descriptor.

    Others learn that the scheduler has died from its lock and its pipes, so none may stay open.
    """
    os.dup2(stdin, sys.stdin.fileno())
    os.dup2(launch.log.fileno(), sys.stdout.fileno())
    os.dup2(launch.log.fileno(), sys.stderr.fileno())
    os.dup2(launch.lock.fileno(), _LOCK_DESCRIPTOR)
    # Some builds of Python close each number in turn, and a container's limit may be a billion.
    highest = max(int(each.name) for each in Path("/proc/self/fd").iterdir())
    os.closerange(_LOCK_DESCRIPTOR + 1, highest + 1)
