"""Record a job, and start the process that sees it to its end."""

import gc
import os
import secrets
import select
import shutil
import signal
import subprocess
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jobs.backend import Failure, Run, Status
from jobs.image.engine import Engine
from jobs.local._environments.containers import label_of
from jobs.local._nodes import folders as nodes
from jobs.local._nodes.collection import collect
from jobs.local._ranks import processes
from jobs.local._ranks.processes import start_module
from jobs.local.store import JobFolder, Record, now
from jobs.plan.job_file import dump_yaml
from jobs.plan.plan import AnyPlan


def start_job(
    home: Path, plan: AnyPlan, *, attached: bool, parent: str | None = None, **recorded: Any
) -> tuple[JobFolder, subprocess.Popen[bytes]]:
    """`recorded` are fields of its Record. An attached job ends with the process's input."""
    folder, job = JobFolder.create(home, plan.job), plan.job
    run = Run(
        name=folder.name,
        status=Status.STARTING,
        stack="local",
        versions=plan.versions,
        display_name=job.display_name,
        experiment_name=job.experiment_name,
        nodes=max(part.job.nodes for part in plan.all_jobs.values()),
        created=now(),
        type=plan.kind,
        parent=parent,
        primary_metric=job.primary_metric,
    )
    stored = plan.to_stored()
    record = Record(
        run=run,
        job=stored["job"],
        steps=stored.get("steps", {}),
        token=secrets.token_hex(16),
        **recorded,
    )
    folder.supervisor_log.parent.mkdir()
    # Locked before the record exists, and handed on, so that it never looks abandoned.
    with folder.lock() as lock, folder.supervisor_log.open("ab") as log:
        assert lock
        (folder.path / "job.yml").write_text(dump_yaml(plan.to_data()), encoding="utf-8")
        folder.write(record)
        process = start_module(
            "jobs.local._scheduler" if job.has_children else "jobs.local.supervisor",
            str(folder.path),
            *(["--attached"] if attached else []),
            stdin=subprocess.PIPE if attached else subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
        )
    return folder, process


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


def end_leftovers(record: Record) -> None:
    if record.container:  # a container outlives a client that was killed
        Engine(record.container.program).remove_containers(label_of(record.token))
    processes.end_all(lambda: processes.carrying(record.token))


def finish(
    folder: JobFolder,
    status: Status,
    reason: str | None = None,
    failure: Failure | None = None,
    noted: Sequence[str] = (),
) -> Run:
    """The caller holds the job's lock."""
    record = folder.read()
    end_leftovers(record)
    warnings = list(noted)
    try:
        warnings += [] if record.run.has_children else collect(folder)
    except OSError as error:
        status = Status.FAILED
        reason = f"Collecting the outputs failed ({error}). They are in {folder.path / 'nodes'}."
    if record.links and Path(record.links).name.startswith(nodes.LINKS_PREFIX):
        shutil.rmtree(record.links, ignore_errors=True)

    metrics = record.run.metrics
    if record.run.mlflow_run_id:
        try:
            metrics = _close_mlflow_run(folder, record.run.mlflow_run_id, status)
        except Exception as error:  # whatever the database says, the job has ended
            warnings.append(f"The MLflow run couldn't be closed: {error}")
    folder.cancel_request.unlink(missing_ok=True)
    return folder.update(
        status=status,
        reason=reason,
        failure=failure,
        metrics=metrics,
        warnings=warnings,
        ended=now(),
    ).run


def finish_if_abandoned(folder: JobFolder) -> Run:
    """The run, which is never left as Running once its supervisor is gone."""
    run, children = _finish_if_abandoned(folder), {}
    for key, child in run.children.items():
        own = JobFolder(folder.home / "jobs" / child.name)
        if child.status is not Status.NOT_STARTED and own.path.is_dir():
            # A conductor that was killed leaves its record behind those of its children.
            is_current = child.status.is_final and not child.children
            child = (
                child.located(own.path) if is_current else child.updated(finish_if_abandoned(own))
            )
        children[key] = child
    return run.located(folder.path).model_copy(update={"children": children})


def _finish_if_abandoned(folder: JobFolder) -> Run:
    run = folder.read().run
    if run.status.is_final:
        return run
    with folder.lock() as lock:
        run = folder.read().run
        if lock is None or run.status.is_final:
            return run
        return finish(
            folder,
            Status.FAILED,
            "The job's supervisor was killed, or the machine restarted. "
            f"`amlstack rerun {folder.name}` starts it again.",
        )


def _close_mlflow_run(folder: JobFolder, run_id: str, status: Status) -> dict[str, float | None]:
    from jobs.local._tracking.tracker import Tracker

    tracker = Tracker(folder.home)
    tracker.end_run(run_id, status)
    if (artifacts := tracker.artifacts(run_id)).is_dir() and any(artifacts.iterdir()):
        shutil.copytree(artifacts, folder.path / "artifacts", dirs_exist_ok=True)
    return tracker.metrics(run_id)
