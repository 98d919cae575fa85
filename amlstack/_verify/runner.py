"""Run a verification's jobs within its time limit, and cancel whatever is left of them."""

import contextlib
import math
import secrets
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from amlstack._following import poll_pauses
from amlstack._stack import ChosenStack
from amlstack._verify.outcomes import StoppedError, errors_of
from jobs.azure._preflight.clusters import Target
from jobs.backend import Run, Status
from jobs.findings import RefusedError
from jobs.shipped import IMAGE_FOLDER, builtin_names

if TYPE_CHECKING:
    from amlstack._client import Client

_EXPERIMENT = "amlstack-verify"
_TRIES_THROUGH_INTERRUPTS = 3
_SECONDS_TO_CONFIRM_A_CANCEL = 30
_PROJECT = Path(__file__).with_name("project")


class Runner:
    """Submits jobs as a user would, through a client, and knows which haven't been seen to end."""

    def __init__(self, client: "Client", stack: ChosenStack, folder: Path, timeout: float) -> None:
        self.client, self.stack, self._folder = client, stack, folder
        self.timeout = timeout
        # Each job hands this back, so that nothing left by an earlier verification can pass.
        self.marker = f"marker{secrets.token_hex(6)}"
        self.last_job: str | None = None
        self.unfinished: list[str] = []
        self._deadline = math.inf  # The time counts from the first job's submission.
        # In a copy, no ignore file of the user's applies, and the script can be given its mode.
        skipped = shutil.ignore_patterns("__pycache__")
        shutil.copytree(_PROJECT, folder / "project", ignore=skipped, copy_function=shutil.copyfile)
        shutil.copytree(IMAGE_FOLDER, folder / "project" / "docker", ignore=skipped)
        (folder / "project" / "src" / "probe.py").chmod(0o755)

    def submit(
        self, job: str, on: Target, changes: Mapping[str, object], nodes: int | None = None
    ) -> Run:
        """Start a job of `project/` or a built-in one, with these keys changed."""
        changes = {"experiment_name": _EXPERIMENT, **changes}
        if job not in builtin_names():
            job = str(self._folder / "project" / f"{job}.yml")
            changes["inputs.marker"] = self.marker
        return self._start(
            lambda note: self.client.submit(
                job, compute=on.logical, set=changes, nodes=nodes, on_submitting=note
            )
        )

    def resume(self, run: Run) -> Run:
        """Start a stopped job again from its mounted outputs."""
        return self._start(lambda note: self.client.rerun(run, resume=True, on_submitting=note))

    def wait(self, run: Run, on_log: Callable[[str], object] | None = None) -> Run:
        """Return a job once it has ended. Raise TimeoutError when the verification's time is up."""
        try:
            ended = self.client.wait(run, timeout=self._seconds_left(), on_log=on_log)
        except RefusedError as refused:  # as when the login has expired
            raise StoppedError(
                "A job couldn't be followed to its end.", errors_of(refused)
            ) from None
        self.unfinished.remove(run.name)
        return ended

    def run(
        self, job: str, on: Target, changes: Mapping[str, object], nodes: int | None = None
    ) -> Run:
        """Start a job, and return it once it has ended."""
        return self.wait(self.submit(job, on, changes, nodes))

    def download(self, run: Run) -> Path:
        """Return a folder with an ended job's files, which are fetched only once."""
        folder = self._folder / run.name
        return folder if folder.exists() else self.client.download(run, folder)

    def cancel_the_rest(self) -> None:
        """Cancel each job that may be running. One stays in `unfinished` unless Azure confirms it.

        People press Ctrl-C twice, so an interrupt only leads to another try.
        """
        for name in list(self.unfinished):
            command = self.stack.command("cancel", name)
            self.say(f"Canceling {name}. If this is cut short, run: {command}")
            for _ in range(_TRIES_THROUGH_INTERRUPTS):
                with contextlib.suppress(KeyboardInterrupt, SystemExit):
                    self._cancel(name)
                    break
            if name in self.unfinished:
                self.say(f"{name} may still be running, and costing money. Run: {command}")

    def say(self, text: str) -> None:
        """Tell the user something, if possible. A closed terminal mustn't leave a job running."""
        with contextlib.suppress(OSError):
            self.stack.progress.say(text)

    def comes_true(self, condition: Callable[[], bool], seconds: float) -> bool:
        """Return whether a condition holds now or within this time, as Azure may lag behind."""
        deadline, pauses = time.monotonic() + seconds, poll_pauses(self.stack.backend())
        while not condition():
            if time.monotonic() > deadline:
                return False
            time.sleep(next(pauses))
        return True

    def _cancel(self, name: str) -> None:
        backend = self.stack.backend()

        def is_stopping() -> bool:
            status = backend.get(name).status
            return status.is_final or status is Status.CANCEL_REQUESTED

        try:
            backend.cancel(name)
            if self.comes_true(is_stopping, _SECONDS_TO_CONFIRM_A_CANCEL):
                self.unfinished.remove(name)
        except RefusedError as refused:
            self.say(errors_of(refused))

    def _start(self, start: Callable[[Callable[[Run], None]], Run]) -> Run:
        """Start a job, and note its name before it is sent, since the reply may never come."""

        def note(run: Run) -> None:
            self.last_job = run.name
            self.unfinished.append(run.name)

        self.last_job = None
        if not self._seconds_left():
            raise TimeoutError
        self._deadline = min(self._deadline, time.monotonic() + self.timeout)
        try:
            return start(note)
        except RefusedError:  # This means that the job doesn't exist.
            self.unfinished = [name for name in self.unfinished if name != self.last_job]
            self.last_job = None
            raise

    def _seconds_left(self) -> float:
        return max(0, self._deadline - time.monotonic())
