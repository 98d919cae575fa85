"""The life of a local job of any kind: how it is started, canceled and finished.

`start_job` writes the record and starts the job's supervisor, or for a pipeline or a sweep its
scheduler. That process holds the job's lock while it lives, and does its work in `run_job`.
If it is killed, the next command that reads the job (see `_reading`) finishes it instead.
"""

import contextlib
import os
import secrets
import select
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple, Protocol, Unpack

from jobs.backend import Failure, Run, Status
from jobs.findings import refusal
from jobs.image.engine import Engine
from jobs.local import _trees
from jobs.local._environments.containers import label_of
from jobs.local._nodes.collection import collect
from jobs.local._nodes.folders import LINKS_PREFIX
from jobs.local._nodes.machine import Share
from jobs.local._ranks.processes import (
    STOP_SIGNALS,
    end_all,
    processes_with_token,
    send_signal,
    start_module,
    supervisors_of,
    wake_with_children,
)
from jobs.local._reports import with_local_reports
from jobs.local._secrets import naming_secrets
from jobs.local._tracking.connection import serving
from jobs.local._tracking.loading import speed_up_mlflow_import
from jobs.local._tracking.runs import EndingRun
from jobs.local.store import JobFolder, Record, SetupFields, SupervisedFolder, now
from jobs.plan.job_file import dump_yaml
from jobs.plan.plan import AnyPlan

POLL_SECONDS = 0.1
CANCELED_ON_REQUEST = "It was canceled on request."


class Outcome(NamedTuple):
    """How a job ended."""

    status: Status
    reason: str | None = None
    failure: Failure | None = None
    warnings: tuple[str, ...] = ()


class Launch(NamedTuple):
    """What a job's supervisor or scheduler is started with."""

    folder: JobFolder
    has_children: bool
    attached: bool
    lock: IO[bytes]  # the job's lock, which the new process must inherit
    log: IO[bytes]
    variables: dict[str, str]


class JobProcess(Protocol):
    """A supervisor or a scheduler, as the process that started it sees it."""

    stdin: IO[bytes] | None

    def poll(self) -> int | None: ...
    def wait(self) -> int | None: ...


def in_new_python(launch: Launch) -> JobProcess:
    """Start a job's supervisor or scheduler as a new Python process."""
    return start_module(
        "jobs.local._scheduler" if launch.has_children else "jobs.local._supervise",
        str(launch.folder.path),
        *(["--attached"] if launch.attached else []),
        stdin=subprocess.PIPE if launch.attached else subprocess.DEVNULL,
        stdout=launch.log,
        stderr=launch.log,
        pass_fds=[launch.lock.fileno()],
        env=launch.variables,
    )


def start_job(
    home: Path,
    plan: AnyPlan,
    *,
    attached: bool,
    start: Callable[[Launch], JobProcess] = in_new_python,
    parent: str | None = None,
    share: Share | None = None,
    preempt_after: float | None = None,
    preempt_on: str | None = None,
    resumes: str | None = None,
    earlier_jobs: Sequence[str] = (),
    **setup: Unpack[SetupFields],
) -> tuple[JobFolder, JobProcess]:
    """Record a job, and start its supervisor or scheduler. Return its folder and that process.

    An attached job is canceled when the process's standard input closes, as it does when the
    caller dies. `start` makes the process. `Record` and `Run` describe the arguments after it.
    """
    folder = JobFolder.create(home, plan.job)
    stored = plan.to_stored()
    record = Record(
        run=_new_run(folder.name, plan, parent).replace(earlier_jobs=list(earlier_jobs)),
        job=stored["job"],
        steps=stored.get("steps", {}),
        token=secrets.token_hex(16),
        share=share,
        preempt_after=preempt_after,
        preempt_on=preempt_on,
        resumes=resumes,
        **setup,
    )
    try:
        return folder, _record_and_start(folder, record, plan, attached, start)
    except BaseException as error:
        _trees.remove_tree(folder.path)  # Nothing ran, so the name is free again.
        if not isinstance(error, OSError):
            raise
        raise refusal(
            str(home),
            f"The job can't be started here ({error.strerror}). Make room, or set AMLSTACK_HOME "
            "to another folder.",
        ) from error


def _record_and_start(
    folder: JobFolder,
    record: Record,
    plan: AnyPlan,
    attached: bool,
    start: Callable[[Launch], JobProcess],
) -> JobProcess:
    folder.supervisor_log.parent.mkdir()
    # The lock is taken before the record exists, and the new process inherits it, so that the job
    # never looks abandoned.
    with folder.lock() as lock, folder.supervisor_log.open("ab") as log:
        assert lock
        folder.write(record)
        (folder.path / "job.yml").write_text(dump_yaml(plan.to_data()), encoding="utf-8")
        variables = naming_secrets(plan)
        return start(Launch(folder, plan.job.has_children, attached, lock, log, variables))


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


def cancel_job(folder: JobFolder, reason: str) -> None:
    """Ask a job to stop, and wake the processes that must end it, in case they were suspended."""
    supervisors = supervisors_of(folder.path)
    try:
        folder.request_cancel(reason)
    except OSError:  # A signal needs no room on the disk, though it can't carry the reason.
        if not send_signal(supervisors, signal.SIGTERM):
            raise
    wake_with_children(supervisors)


def timeout_reason(seconds: int | None) -> str:
    """Return the reason of a job that is canceled for its `limits.timeout`."""
    return f"It ran past its limits.timeout of {seconds} s."


class Cancellation:
    """Tells a supervisor or a scheduler when to stop. It takes over the process's signals."""

    def __init__(self, folder: JobFolder, *, attached: bool) -> None:
        self._folder, self._attached = folder, attached
        self._signal: str | None = None
        for number in STOP_SIGNALS:
            signal.signal(number, self._note_signal)

    def reason(self) -> str | None:
        """Return why the job should stop, or None while it should go on."""
        if _trees.is_file(self._folder.cancel_request):
            reason = self._folder.cancel_request.read_text(encoding="utf-8", errors="replace")
            return reason or CANCELED_ON_REQUEST
        if self._signal:
            return f"Its supervisor got {self._signal}."
        # Nothing is written to standard input, so it becomes readable only when it is closed.
        if self._attached and select.select([sys.stdin], [], [], 0)[0]:
            return "The command that started it was killed. Use --detach to keep a job running."
        return None

    def _note_signal(self, number: int, _frame: object) -> None:
        self._signal = signal.Signals(number).name


def run_and_finish(
    run: Callable[[JobFolder, Cancellation], Outcome], server: contextlib.ExitStack | None = None
) -> None:
    """Run the job that the command line names. This is a supervisor's or a scheduler's `main`."""
    run_job(Path(sys.argv[1]), run, attached="--attached" in sys.argv[2:], server=server)


def run_job(
    path: Path,
    run: Callable[[JobFolder, Cancellation], Outcome],
    *,
    attached: bool,
    server: contextlib.ExitStack | None = None,
) -> None:
    """Call `run` on the job in a folder, and finish the job even if that raises.

    `server` stops the tracking server, if the caller has started it.
    """
    folder = SupervisedFolder(path)
    folder.reserve_space()
    speed_up_mlflow_import()
    # The tracking server is needed to close the run, and is gone before the job is seen to end.
    with server or contextlib.ExitStack() as stack:
        try:
            cancellation = Cancellation(folder, attached=attached)
            stack.enter_context(serving(folder.home))
            share = folder.read().share
            if share:
                _confine_to(share)
            outcome = run(folder, cancellation)
        except Exception as error:  # Even after a full disk, the record must get a final status.
            with contextlib.suppress(OSError):
                traceback.print_exc()
            reason = f"It couldn't run: {summarise(error)}. See {folder.supervisor_log}."
            outcome = Outcome(Status.FAILED, reason)
        record = _wind_up(folder, outcome)
    _write_last(folder, record)


def summarise(error: Exception) -> str:
    """Return an error's type and the first line of its message, to go inside a sentence."""
    return f"{type(error).__name__}: {error}".partition("\n")[0].rstrip(".")


def _confine_to(share: Share) -> None:
    """Restrict this process, and all that it starts, to these cores and GPUs."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(share.gpus)
    if share.cores and sys.platform == "linux":
        os.sched_setaffinity(0, share.cores)


def finish_job(folder: JobFolder, outcome: Outcome) -> Run:
    """End the job's processes, collect its outputs, close its MLflow run and record its status.

    The caller must hold the job's lock. Whichever of these fails, the run that is returned has
    ended, and its reason or its warnings say what went wrong.
    """
    return _write_last(folder, _wind_up(folder, outcome))


def _wind_up(folder: JobFolder, outcome: Outcome) -> Record:
    """Do all of `finish_job` but write the last record, and return that record."""
    record = folder.read()
    all_warnings = list(outcome.warnings)
    with _warning_on_error("Its processes couldn't all be ended", all_warnings):
        end_leftovers(record)
    _trees.unlock(folder.path)
    run = record.run.replace(
        status=outcome.status, reason=outcome.reason, failure=outcome.failure, warnings=[]
    )
    with _warning_on_error("Its monitor's reports couldn't be read", all_warnings):
        run = with_local_reports(run, folder)
    status, reason = run.status, run.reason
    all_warnings += run.warnings
    try:
        if not record.run.has_children:
            all_warnings += collect(folder)
    except Exception as error:
        status = Status.FAILED
        reason = (
            f"{reason or ''} Collecting the outputs failed ({summarise(error)}). The rest are in "
            f"{folder.path / 'nodes'}, which `amlstack download` copies too."
        ).lstrip()
    if record.links and Path(record.links).name.startswith(LINKS_PREFIX):
        with _warning_on_error("Its temporary links couldn't be removed", all_warnings):
            _trees.remove_tree(Path(record.links))

    metrics = record.run.metrics
    if record.run.mlflow_run_id:
        with _warning_on_error("The MLflow run couldn't be closed", all_warnings):
            mlflow_run = EndingRun(folder.home, record.run.mlflow_run_id)
            all_warnings += mlflow_run.sign_out()
            metrics = mlflow_run.metrics()  # before the write, as reading works on a full disk
            mlflow_run.end(status)
            _copy_artifacts(mlflow_run.artifacts(), folder)
    record.run = run.replace(
        status=status,
        reason=reason and _as_utf8(reason),
        metrics=metrics,
        warnings=[_as_utf8(warning) for warning in all_warnings],
        ended=now(),
    )
    return record


def _write_last(folder: JobFolder, record: Record) -> Run:
    with _warning_on_error("This status couldn't be recorded", record.run.warnings):
        folder.write_last(record)
    return record.run


@contextlib.contextmanager
def _warning_on_error(what_failed: str, all_warnings: list[str]) -> Iterator[None]:
    """Turn any error in the block into a warning, since the job has ended all the same."""
    try:
        yield
    except Exception as error:
        all_warnings.append(f"{what_failed}: {summarise(error)}.")


def _as_utf8(text: str) -> str:
    """Return text that JSON can hold, with an escape for each byte of a name that isn't UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def end_leftovers(record: Record) -> None:
    """End any container or process of the job that outlived its rank runner."""
    if record.container:  # A container goes on running when its client is killed.
        Engine(record.container.program).remove_containers(label_of(record.token))
    end_all(lambda: processes_with_token(record.token))


def _copy_artifacts(artifacts: Path, folder: JobFolder) -> None:
    """Copy the files that the job logged to MLflow, if there are any, to the job's folder."""
    if _trees.entries(artifacts):
        _trees.make_folder(folder.path / "artifacts")
        _trees.copy_whole_tree(artifacts, folder.path / "artifacts")
