"""What a supervisor and a conductor share: when to stop, and bringing the record to its end.

Each inherits its job's lock. When attached, the end of standard input means that its starter died.
"""

import gc
import os
import select
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from jobs.backend import Failure, Status
from jobs.local.ending import finish
from jobs.local.store import JobFolder

POLL_SECONDS = 0.1


class Outcome(NamedTuple):
    status: Status
    reason: str | None = None
    failure: Failure | None = None
    warnings: tuple[str, ...] = ()


class Cancellation:
    def __init__(self, folder: JobFolder, *, attached: bool) -> None:
        self._folder, self._attached = folder, attached
        self._signal: str | None = None
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._note_signal)

    def reason(self) -> str | None:
        """None while the job should go on."""
        if self._folder.cancel_request.exists():
            return self._folder.cancel_request.read_text(encoding="utf-8")
        if self._signal:
            return f"Its supervisor got {self._signal}."
        if self._attached and select.select([sys.stdin], [], [], 0)[0]:
            return "The command that started it was killed. With --detach, a job outlives that."
        return None

    def _note_signal(self, number: int, _frame: object) -> None:
        self._signal = signal.Signals(number).name


def run_to_its_end(run: Callable[[JobFolder, Cancellation], Outcome]) -> None:
    """For `python -m MODULE FOLDER [--attached]`."""
    folder = JobFolder(Path(sys.argv[1]))
    _lighten_mlflow()
    try:
        cancellation = Cancellation(folder, attached="--attached" in sys.argv[2:])
        if share := folder.read().share:  # all that it starts inherits these
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(share.gpus)
            if share.cores and sys.platform == "linux":
                os.sched_setaffinity(0, share.cores)
        outcome = run(folder, cancellation)
    except Exception as error:  # a full disk, say: the record must still get its end
        traceback.print_exc()
        summary = f"{type(error).__name__}: {error}".partition("\n")[0].rstrip(".")
        outcome = Outcome(
            Status.FAILED, f"It couldn't run: {summary}. See {folder.supervisor_log}."
        )
    finish(folder, *outcome)


def _lighten_mlflow() -> None:
    """Importing it is most of a short job's time, and half of that is for what we never use."""
    gc.set_threshold(100_000)
    optional: dict[str, Any] = dict.fromkeys(["azureml", "pandas"])  # None marks them as absent
    sys.modules.update(optional)
    warnings.filterwarnings("ignore", message=".*azureml")
