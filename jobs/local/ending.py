"""Bring a job to its final state, whether its supervisor lived to do so or not."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from jobs.backend import Failure, Run, Status
from jobs.image.engine import Engine
from jobs.local import nodes, processes
from jobs.local.collection import collect
from jobs.local.containers import label_of
from jobs.local.store import JobFolder, Record, now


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
    from jobs.local.tracking import Tracker

    tracker = Tracker(folder.home)
    tracker.end_run(run_id, status)
    if (artifacts := tracker.artifacts(run_id)).is_dir() and any(artifacts.iterdir()):
        shutil.copytree(artifacts, folder.path / "artifacts", dirs_exist_ok=True)
    return tracker.metrics(run_id)
