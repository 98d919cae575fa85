"""Find the earlier run that a step can reuse, or say why there is none.

The entries in `$AMLSTACK_HOME/reuse` only point at jobs, so losing them costs reruns and no data.
"""

import os
import tempfile
import uuid
from pathlib import Path

from pydantic import BaseModel, ValidationError

from jobs import settings
from jobs.backend import Run, Status
from jobs.findings import RefusedError
from jobs.local.store import NAMED_OUTPUTS, JobFolder
from jobs.plan._files.data import list_data
from jobs.plan._files.snapshots import data_version, tree_version, version_of
from jobs.plan._files.tree import all_files
from jobs.plan.plan import Plan
from jobs.plan.signatures import Signature, changes
from jobs.spec.job import is_remote

FORMAT_VERSION = 1


class Entry(BaseModel):
    """A stored pointer to the job that ran a step with a certain signature."""

    format_version: int = FORMAT_VERSION
    job: str
    signature: Signature
    outputs: str | None = None  # their state when the job ended, if it may be reused


class Reuse:
    """The index of earlier steps.

    It has an entry for each signature that completed, and one for the last run of each step of an
    experiment, from which we can tell the user what changed.
    """

    def __init__(self, home: Path, experiment: str | None) -> None:
        self._home, self._experiment = home, experiment
        self._folder = settings.home_folder(home, "reuse")

    def find(self, step: str, signature: Signature, plan: Plan) -> Run | str:
        """Return the run to reuse, or else the reason why there is none."""
        match = self._read(version_of(signature))
        if match:
            run = self._run_of(match)
            if run and match.outputs == _state_of_outputs(self._home / "jobs" / match.job):
                self._write(self._last_run_key(step), match)
                return run
            return f"the outputs of {match.job} were changed or removed"
        last = self._read(self._last_run_key(step))
        if not last:
            return "no earlier run"
        changed = changes(last.signature, signature, plan)
        if changed:
            return changed
        run = self._run_of(last)
        if run and run.status is Status.COMPLETED:
            return f"its last run, {last.job}, can't be reused"
        return f"its last run, {last.job}, didn't complete"

    def started(self, step: str, signature: Signature, job: str) -> None:
        """Record a job as the last run of its step."""
        self._write(self._last_run_key(step), Entry(job=job, signature=signature))

    def completed(self, signature: Signature, job: str) -> None:
        """Record a completed job, so that a step with the same signature can reuse it."""
        outputs = _state_of_outputs(self._home / "jobs" / job)
        self._write(version_of(signature), Entry(job=job, signature=signature, outputs=outputs))

    def _last_run_key(self, step: str) -> str:
        return f"last-{version_of([self._experiment, step])}"

    def _run_of(self, entry: Entry) -> Run | None:
        try:
            return JobFolder.named(self._home, entry.job).read().run
        except RefusedError:
            return None

    def _read(self, key: str) -> Entry | None:
        try:
            entry = Entry.model_validate_json((self._folder / f"{key}.json").read_bytes())
        except (OSError, ValidationError):
            return None
        return entry if entry.format_version <= FORMAT_VERSION else None

    def _write(self, key: str, entry: Entry) -> None:
        with tempfile.NamedTemporaryFile("w", dir=self._folder, prefix=".", delete=False) as file:
            file.write(entry.model_dump_json())
        Path(file.name).replace(self._folder / f"{key}.json")


def with_unversioned_data(signature: Signature, plan: Plan) -> Signature:
    """Return a step's signature, extended to the local data that its versions don't cover.

    A local step reads its data in place. That includes files named like secrets, and an asset's
    source as it is now, whatever version the stack declares.
    """
    extended = dict(signature)
    for key, version in plan.versions.data.items():
        path = plan.job.data_inputs[key].path
        if version and not is_remote(path):
            states = _unversioned_states(Path(path), is_asset=is_remote(version))
            if states:
                extended[f"input {key}"] = version_of([signature[f"input {key}"], states])
    return extended


def _unversioned_states(path: Path, *, is_asset: bool) -> list[str | None]:
    try:
        data = list_data(path, quickly=True)
        if data.listing.links_above:  # The step can read files there that no version covers.
            return [_unknown_state()]
        readable = {name: file for name, file in data.secrets.items() if os.access(file, os.R_OK)}
        states: list[str | None] = [tree_version(readable)] if readable else []
    except (OSError, RefusedError):
        return [_unknown_state()]
    return [*states, data_version(path)] if is_asset else states


def _state_of_outputs(job: Path) -> str:
    """Return a digest of the names, sizes and times of a job's output files.

    Reading gigabytes again would cost much of what reuse saves. Python's caches don't count,
    since merely loading an MLflow model writes them.
    """
    state = {}
    for name in (NAMED_OUTPUTS, "outputs"):
        try:
            stats = {path: os.lstat(file) for path, file in all_files(job / name).items()}
        except (OSError, RefusedError):
            return _unknown_state()
        state[name] = (
            sorted(entry.name for entry in (job / name).glob("*")),
            {
                path: (stat.st_size, stat.st_mtime_ns)
                for path, stat in stats.items()
                if "__pycache__/" not in path
            },
        )
    return version_of(state)


def _unknown_state() -> str:
    """Return a state that equals no other, so that files which can't be listed prevent reuse."""
    return uuid.uuid4().hex
