"""The life of a local job of any kind: how it is started, canceled and finished.

`start_job` writes the record and starts the job's supervisor, or for a pipeline or a sweep its
scheduler. That process holds the job's lock while it lives, and does its work in `run_and_finish`.
If it is killed, the next command that reads the job calls `finish_job` in its place.
"""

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
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from jobs.backend import Failure, Run, Status
from jobs.image.engine import Engine
from jobs.local._environments.containers import label_of
from jobs.local._nodes.collection import collect
from jobs.local._nodes.folders import LINKS_PREFIX
from jobs.local._nodes.machine import Share
from jobs.local._ranks.processes import end_all, processes_with_token, start_module
from jobs.local.store import JobFolder, Record, SetupFields, now
from jobs.plan.job_file import dump_yaml
from jobs.plan.plan import AnyPlan

POLL_SECONDS = 0.1


class Outcome(NamedTuple):
    """How a job ended."""

    status: Status
    reason: str | None = None
    failure: Failure | None = None
    warnings: tuple[str, ...] = ()


def start_job(
    home: Path,
    plan: AnyPlan,
    *,
    attached: bool,
    parent: str | None = None,
    share: Share | None = None,
    preempt_after: float | None = None,
    preempt_on: str | None = None,
    resumes: str | None = None,
    **setup: Unpack[SetupFields],
) -> tuple[JobFolder, subprocess.Popen[bytes]]:
    """Record a job, and start its supervisor or scheduler. Return its folder and that process.

    An attached job is canceled when the process's standard input closes, as it does when the
    caller dies. `Record` describes the arguments from `share` on.
    """
    folder = JobFolder.create(home, plan.job)
    stored = plan.to_stored()
    record = Record(
        run=_new_run(folder.name, plan, parent),
        job=stored["job"],
        steps=stored.get("steps", {}),
        token=secrets.token_hex(16),
        share=share,
        preempt_after=preempt_after,
        preempt_on=preempt_on,
        resumes=resumes,
        **setup,
    )
    folder.supervisor_log.parent.mkdir()
    # The lock is taken before the record exists, and the new process inherits it, so that the job
    # never looks abandoned.
    with folder.lock() as lock, folder.supervisor_log.open("ab") as log:
        assert lock
        (folder.path / "job.yml").write_text(dump_yaml(plan.to_data()), encoding="utf-8")
        folder.write(record)
        process = start_module(
            "jobs.local._scheduler" if plan.job.has_children else "jobs.local.supervisor",
            str(folder.path),
            *(["--attached"] if attached else []),
            stdin=subprocess.PIPE if attached else subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
        )
    return folder, process


def _new_run(name: str, plan: AnyPlan, parent: str | None) -> Run:
    return Run(
        name=name,
        status=Status.STARTING,
        stack="local",
        versions=plan.versions,
        display_name=plan.job.display_name,
        experiment_name=plan.job.experiment_name,
        nodes=max(each.job.nodes for each in plan.all_jobs.values()),
        created=now(),
        type=plan.kind,
        parent=parent,
        primary_metric=plan.job.primary_metric,
    )


class Cancellation:
    """Tells a supervisor or a scheduler when to stop. It takes over the process's signals."""

    def __init__(self, folder: JobFolder, *, attached: bool) -> None:
        self._folder, self._attached = folder, attached
        self._signal: str | None = None
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._note_signal)

    def reason(self) -> str | None:
        """Return why the job should stop, or None while it should go on."""
        if self._folder.cancel_request.exists():
            return self._folder.cancel_request.read_text(encoding="utf-8")
        if self._signal:
            return f"Its supervisor got {self._signal}."
        # Nothing is written to standard input, so it becomes readable only when it is closed.
        if self._attached and select.select([sys.stdin], [], [], 0)[0]:
            return "The command that started it was killed. With --detach, a job outlives that."
        return None

    def _note_signal(self, number: int, _frame: object) -> None:
        self._signal = signal.Signals(number).name


def run_and_finish(run: Callable[[JobFolder, Cancellation], Outcome]) -> None:
    """Call `run` on the job that the command line names, and finish the job even if it raises.

    This is the main function of a supervisor and of a scheduler, whose arguments are
    `FOLDER [--attached]`.
    """
    folder = JobFolder(Path(sys.argv[1]))
    _speed_up_mlflow_import()
    try:
        cancellation = Cancellation(folder, attached="--attached" in sys.argv[2:])
        share = folder.read().share
        if share:
            _confine_to(share)
        outcome = run(folder, cancellation)
    except Exception as error:  # Even after a full disk, say, the record must get a final status.
        traceback.print_exc()
        summary = f"{type(error).__name__}: {error}".partition("\n")[0].rstrip(".")
        outcome = Outcome(
            Status.FAILED, f"It couldn't run: {summary}. See {folder.supervisor_log}."
        )
    finish_job(folder, outcome)


def _speed_up_mlflow_import() -> None:
    """Keep MLflow from loading the packages that we never use, and collect garbage less often.

    Importing MLflow is most of a short job's time, and those packages are half of that.
    """
    gc.set_threshold(100_000)
    optional: dict[str, Any] = dict.fromkeys(["azureml", "pandas"])  # None marks them as absent.
    sys.modules.update(optional)
    warnings.filterwarnings("ignore", message=".*azureml")


def _confine_to(share: Share) -> None:
    """Restrict this process, and all that it starts, to these cores and GPUs."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(share.gpus)
    if share.cores and sys.platform == "linux":
        os.sched_setaffinity(0, share.cores)


def finish_job(folder: JobFolder, outcome: Outcome) -> Run:
    """End the job's processes, collect its outputs, close its MLflow run and record its status.

    The caller must hold the job's lock.
    """
    record = folder.read()
    end_leftovers(record)
    status, reason, all_warnings = outcome.status, outcome.reason, list(outcome.warnings)
    try:
        if not record.run.has_children:
            all_warnings += collect(folder)
    except OSError as error:
        status = Status.FAILED
        reason = f"Collecting the outputs failed ({error}). They are in {folder.path / 'nodes'}."
    if record.links and Path(record.links).name.startswith(LINKS_PREFIX):
        shutil.rmtree(record.links, ignore_errors=True)

    metrics = record.run.metrics
    if record.run.mlflow_run_id:
        try:
            metrics = _close_mlflow_run(folder, record.run.mlflow_run_id, status)
        except Exception as error:  # Whatever the database says, the job has ended.
            all_warnings.append(f"The MLflow run couldn't be closed: {error}")
    folder.cancel_request.unlink(missing_ok=True)
    return folder.update(
        status=status,
        reason=reason,
        failure=outcome.failure,
        metrics=metrics,
        warnings=all_warnings,
        ended=now(),
    ).run


def end_leftovers(record: Record) -> None:
    """End any container or process of the job that outlived its rank runner."""
    if record.container:  # A container goes on running when its client is killed.
        Engine(record.container.program).remove_containers(label_of(record.token))
    end_all(lambda: processes_with_token(record.token))


def _close_mlflow_run(folder: JobFolder, run_id: str, status: Status) -> dict[str, float | None]:
    """End the MLflow run, copy its artifacts to the job's folder, and return its last metrics."""
    from jobs.local._tracking.tracker import Tracker

    tracker = Tracker(folder.home)
    tracker.end_run(run_id, status)
    artifacts = tracker.artifacts(run_id)
    if artifacts.is_dir() and any(artifacts.iterdir()):
        shutil.copytree(artifacts, folder.path / "artifacts", dirs_exist_ok=True)
    return tracker.metrics(run_id)


def finish_if_abandoned(folder: JobFolder) -> Run:
    """Return the job's current run, with those of its steps or trials.

    A job whose supervisor or scheduler is gone is first finished as Failed, so that it never stays
    Running.
    """
    run = _finish_one_if_abandoned(folder)
    children = {key: _current_child(folder.home, child) for key, child in run.children.items()}
    return run.located(folder.path).replace(children=children)


def _finish_one_if_abandoned(folder: JobFolder) -> Run:
    """Return the job's run, finishing the job first if no process holds its lock."""
    run = folder.read().run
    if run.status.is_final:
        return run
    with folder.lock() as lock:
        run = folder.read().run
        if lock is None or run.status.is_final:
            return run
        reason = (
            "The job's supervisor was killed, or the machine restarted. "
            f"`amlstack rerun {folder.name}` starts it again."
        )
        return finish_job(folder, Outcome(Status.FAILED, reason))


def _current_child(home: Path, child: Run) -> Run:
    """Bring a parent's copy of a child's run up to date. A killed scheduler leaves it stale."""
    folder = JobFolder(home / "jobs" / child.name)
    if child.status is Status.NOT_STARTED or not folder.path.is_dir():
        return child
    if child.status.is_final and not child.children:
        return child.located(folder.path)
    return child.updated(finish_if_abandoned(folder))
