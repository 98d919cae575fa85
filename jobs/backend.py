"""What the client asks of a back end, and what it gets back."""

import secrets
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, runtime_checkable

from pydantic import BaseModel, ConfigDict, computed_field

from jobs._costs import Cost
from jobs.findings import Finding, Findings, RefusedError
from jobs.logs import likely_cause
from jobs.plan._files.snapshots import version_of
from jobs.plan.plan import AnyPlan, Plan, Versions
from jobs.plan.planner import AnyDraft, Hardware
from jobs.spec.job import Labelled

DEFAULT_EXPERIMENT = "amlstack"
_LONGEST_NAME = 255
_T = TypeVar("_T")
Aspect = Literal["code", "environment"]


class Status(StrEnum):
    """A job's status, in Azure ML's words. Each is equal to its text, such as "Completed"."""

    NOT_STARTED = "NotStarted"
    STARTING = "Starting"
    PROVISIONING = "Provisioning"
    PREPARING = "Preparing"
    QUEUED = "Queued"
    RUNNING = "Running"
    FINALIZING = "Finalizing"
    CANCEL_REQUESTED = "CancelRequested"
    NOT_RESPONDING = "NotResponding"
    PAUSED = "Paused"
    UNKNOWN = "Unknown"
    COMPLETED = "Completed"
    FAILED = "Failed"
    CANCELED = "Canceled"

    @property
    def is_final(self) -> bool:
        """Whether the job has ended."""
        return self in (Status.COMPLETED, Status.FAILED, Status.CANCELED)


class UnreachableError(RefusedError):
    """The service didn't answer, or was overloaded. Asking again later may work."""


class UnconfirmedCreationError(RefusedError):
    """The service may have taken a job, but doesn't say so.

    It is a RefusedError only because programs that call a back end catch that. The client raises
    `amlstack.UnconfirmedJobError` in its place.
    """


class DamagedJobError(RefusedError):
    """A job's record can't be read. Its files can still be downloaded, by way of `remains`."""

    remains: "Run | None" = None  # what can be told of the job without its record


class LogReplacedError(Exception):
    """Another log has taken the place of the one being read. Its text, if any, says why."""


class MetricPoint(NamedTuple):
    """One logged value of a metric."""

    step: int
    timestamp: int  # in milliseconds since 1970
    value: float


class Failure(BaseModel):
    """The rank that failed first, or that held up the others, with the end of its log."""

    rank: int
    node: int
    exit_code: int | None  # negative for a signal; None where Azure doesn't say
    log: str  # below the job's folder
    log_tail: str
    diagnosis: str | None = None  # a cause that a rehearsal or the monitor found, not the log

    @computed_field  # type: ignore[prop-decorator]
    @property
    def likely_cause(self) -> str | None:
        """The cause and its remedy, where that is known or the log shows a common one."""
        return self.diagnosis or likely_cause(self.log_tail, self.exit_code)


class BuildFailure(BaseModel):
    """A failed build of the job's image. Unlike a Failure, it belongs to no rank."""

    log: str  # below the job's folder
    log_tail: str
    likely_cause: str | None = None


class Usage(BaseModel):
    """What a job used of one node, and what a node had. A peak is the highest of all nodes."""

    peak_memory_bytes: int
    total_memory_bytes: int
    mean_cores: float  # that were busy
    total_cores: int
    mean_gpu_percent: float | None = None  # over all GPUs; None if there were none
    peak_gpu_memory_bytes: int | None = None  # of one GPU
    total_gpu_memory_bytes: int | None = None


class Run(BaseModel):
    """A submitted job's status and results at one moment.

    `model_dump(mode="json")` is what `--json` prints. A Run never changes, so call `Client.get` or
    `Client.wait` for a newer one.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    status: Status
    stack: str
    attempts: int = 0
    versions: Versions
    metrics: dict[str, float | None] = {}  # the last value of each; None if it isn't finite
    dir: str | None = None  # of a local job
    url: str | None = None  # of an Azure job, in the studio
    display_name: str | None = None
    experiment_name: str | None = None
    nodes: int = 1
    created: datetime
    started: datetime | None = None
    ended: datetime | None = None
    reason: str | None = None  # why it waits, or didn't complete
    failure: Failure | None = None
    build_failure: BuildFailure | None = None
    warnings: list[str] = []
    usage: Usage | None = None  # once it has ended, if it had a monitor
    last_seen: str | None = None  # where its ranks were, if it was stopped and had a monitor
    tracking_uri: str | None = None
    mlflow_run_id: str | None = None
    type: str = "command"
    parent: str | None = None  # of a step or a trial
    children: dict[str, "Run"] = {}  # a pipeline's steps, or a sweep's trials
    reused: bool = False  # if so, this is the earlier run that stands in for the step
    reuse: str | None = None  # "reused from NAME", or "ran: " and why
    parameters: dict[str, str] = {}  # the values that a trial drew
    primary_metric: str | None = None  # by which a sweep ranks its trials
    best: str | None = None  # the key of a sweep's best trial in `children`
    earlier_jobs: list[str] = []  # those that it replaced, in a retry or a move
    later_jobs: list[str] = []  # those that replaced it, in what `Client.get` returns
    cost: Cost | None = None  # an estimate, for a job on Azure that was read with its details

    @property
    def has_children(self) -> bool:
        """Whether it is a pipeline or a sweep, and so has no ranks or logs of its own."""
        return self.type in ("pipeline", "sweep")

    @property
    def is_sweep(self) -> bool:
        """Whether it is a sweep, even one that has no trials yet."""
        return self.type == "sweep"

    @property
    def steps(self) -> dict[str, "Run"]:
        """A pipeline's steps by their names. Any other job has none."""
        return self.children if self.type == "pipeline" else {}

    @property
    def trials(self) -> dict[str, "Run"]:
        """A sweep's trials, as `trial_0` and so on. Any other job has none."""
        return self.children if self.is_sweep else {}

    @property
    def best_trial(self) -> "Run | None":
        """The trial with the best value of a sweep's primary metric, once that is known."""
        return self.children[self.best] if self.best else None

    @property
    def all_warnings(self) -> list[str]:
        """Its own warnings and those of its steps or trials, reused ones included, once each."""
        of_children = (each for child in self.children.values() for each in child.all_warnings)
        return list(dict.fromkeys([*self.warnings, *of_children]))

    def replace(self, **changes: Any) -> "Run":
        """Return a copy with these fields changed. A field that it lacks is a TypeError."""
        for name in changes.keys() - Run.model_fields.keys():
            raise TypeError(f"Run has no field '{name}'.")
        return self.model_copy(update=changes)

    def located(self, folder: Path) -> "Run":
        """Return a copy whose `dir` is this folder."""
        return self.replace(dir=str(folder))

    def updated(self, newer: "Run") -> "Run":
        """Return a child's newer state, with the fields that only its parent knows kept."""
        return newer.replace(reused=self.reused, reuse=self.reuse, parameters=self.parameters)

    def waiting_child(self, key: str, plan: Plan) -> "Run":
        """Return a placeholder for a step or a trial that hasn't started, and so is no job yet."""
        return Run(
            name=child_name(self.name, key),
            status=Status.NOT_STARTED,
            stack=self.stack,
            versions=plan.versions,
            nodes=plan.job.nodes,
            created=self.created,
            type=plan.kind,
            parent=self.name,
        )


OnSubmitting = Callable[[Run], object]


def unless_refused(ask: Callable[[], _T]) -> _T | None:
    """Return the service's answer, or None if it refuses to give one. An outage still raises."""
    try:
        return ask()
    except UnreachableError:
        raise
    except RefusedError:
        return None


def blame_steps(steps: Mapping[str, Run]) -> str | None:
    """Return why a pipeline failed. A step that was canceled for another's sake isn't named."""
    for status in (Status.FAILED, Status.CANCELED):
        if names := [name for name, run in steps.items() if run.status is status]:
            return f"These steps didn't complete: {', '.join(names)}."
    return None


def child_name(parent: str, key: str) -> str:
    """Return the job name of a step or a trial, shortened to Azure's limit if need be."""
    name = f"{parent}-{key}"
    return name if len(name) <= _LONGEST_NAME else f"{name[:200]}-{version_of(name)}"


def new_job_name(job: Labelled) -> str:
    """Return a name made of the job's experiment, the time and a random suffix."""
    stem = (job.experiment_name or "job")[:60]
    return f"{stem}-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def is_finite(value: float) -> bool:
    """Return whether a metric is finite. MLflow's database keeps infinity as the largest float."""
    return abs(value) < sys.float_info.max


def finite_metrics(last: Mapping[str, float]) -> dict[str, float | None]:
    """Return the metrics by name, with None for a value that JSON can't hold."""
    return {name: last[name] if is_finite(last[name]) else None for name in sorted(last)}


class Backend(Hardware, Protocol):
    """Runs plans and reports on jobs. One is made for each operation, and may cache answers."""

    stack: str
    default_job: str
    longest_poll_seconds: float

    def prepare(self, draft: AnyDraft, findings: Findings, *, dry_run: bool) -> AnyDraft:
        """Return the draft with all that depends on the stack decided, and add the findings."""

    def submit(
        self,
        plan: AnyPlan,
        *,
        detach: bool,
        resume: str | None = None,
        on_submitting: OnSubmitting | None = None,
    ) -> Run:
        """Start the plan. `resume` names an ended job, whose mounted outputs it starts from.

        `on_submitting` is given the job as soon as it may exist. A RefusedError, other than an
        UnconfirmedCreationError, means that it doesn't.
        """

    def plan_to_repeat(self, name: str, findings: Findings, nodes: int | None = None) -> AnyPlan:
        """Return an earlier job's plan, and add the findings on whether it can run again."""

    def get(self, name: str, *, detailed: bool = False) -> Run:
        """Return a job. `detailed` adds what is slow to get: its metrics, and why it failed."""

    def history(self, run: Run, metrics: Sequence[str]) -> dict[str, list[MetricPoint]]:
        """Return all the logged points of each metric, in no order."""

    def plan_of(self, name: str) -> AnyPlan | None:
        """Return the plan that a job ran, or None if another tool submitted it."""

    def files_of(self, part: Plan, aspect: Aspect) -> dict[str, str] | None:
        """Return the SHA-256 of each file of a plan's code or build context, if it is known."""

    def runs(self, findings: Findings) -> Iterator[Run]:
        """Yield the jobs, the newest first. One that can't be read becomes a finding."""

    def read_log(self, name: str, rank: int, offset: int) -> bytes:
        """Return the next bytes of a rank's log, which are none if it hasn't grown."""

    def cancel(self, name: str) -> None:
        """Ask the job to stop, without waiting for it."""

    def download(self, name: str, target: Path, *, named_outputs: bool = True) -> list[Finding]:
        """Copy the job's own files, not its children's, and return a warning of any left out."""


@runtime_checkable
class HasLateMetrics(Protocol):
    """A back end whose jobs' metrics may arrive after they have ended."""

    def with_late_metrics(self, run: Run, most_seconds: float) -> Run:
        """Return a job that has just ended, with the metrics that come within a short wait."""
