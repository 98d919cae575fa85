"""What the command line asks of a back end, and what it gets back."""

import secrets
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from pydantic import BaseModel, ConfigDict, computed_field

from jobs.findings import Findings, RefusedError
from jobs.logs import likely_cause
from jobs.plan._files.snapshots import version_of
from jobs.plan.plan import AnyPlan, Plan, Versions
from jobs.plan.planner import AnyDraft, Hardware
from jobs.spec.job import Labelled

DEFAULT_EXPERIMENT = "amlstack"
_LONGEST_NAME = 255
Aspect = Literal["code", "environment"]


class Status(StrEnum):
    """In Azure ML's words."""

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
        return self in (Status.COMPLETED, Status.FAILED, Status.CANCELED)


class UnreachableError(RefusedError):
    """The service didn't answer, or was overloaded. Asking again later may work."""


class LogReplacedError(Exception):
    """The log is now shorter than what has been read of it."""


class MetricPoint(NamedTuple):
    """One logged value of a metric."""

    step: int
    timestamp: int
    value: float


class Failure(BaseModel):
    """The process that failed first."""

    rank: int
    node: int
    exit_code: int | None  # negative for a signal; None where Azure doesn't say
    log: str  # below the job's folder
    log_tail: str

    @computed_field  # type: ignore[prop-decorator]
    @property
    def likely_cause(self) -> str | None:
        return likely_cause(self.log_tail, self.exit_code)


class Run(BaseModel):
    """A submitted job, as `--json` prints it."""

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
    warnings: list[str] = []
    tracking_uri: str | None = None
    mlflow_run_id: str | None = None
    type: str = "command"
    parent: str | None = None  # of a step or a trial
    children: dict[str, "Run"] = {}  # a pipeline's steps, or a sweep's trials
    reused: bool = False  # then this is the earlier run
    reuse: str | None = None  # "reused from NAME", or "ran: " and why
    parameters: dict[str, str] = {}  # a trial's
    primary_metric: str | None = None  # a sweep's
    best: str | None = None  # which of a sweep's children

    @property
    def has_children(self) -> bool:
        """Whether it is a pipeline or a sweep, and so has no ranks or logs of its own."""
        return self.type in ("pipeline", "sweep")

    @property
    def steps(self) -> dict[str, "Run"]:
        """A pipeline's steps by their names. Any other job has none."""
        return self.children if self.type == "pipeline" else {}

    @property
    def trials(self) -> dict[str, "Run"]:
        """A sweep's trials, as `trial_0` and so on. Any other job has none."""
        return self.children if self.type == "sweep" else {}

    @property
    def best_trial(self) -> "Run | None":
        """The trial with the best value of a sweep's primary metric, once that is known."""
        return self.children[self.best] if self.best else None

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


def blame_steps(steps: Mapping[str, Run]) -> str | None:
    """Return why a pipeline failed. A step that was canceled for another's sake isn't named."""
    for status in (Status.FAILED, Status.CANCELED):
        if names := [name for name, run in steps.items() if run.status is status]:
            return f"These steps didn't complete: {', '.join(names)}."
    return None


def child_name(parent: str, key: str) -> str:
    name = f"{parent}-{key}"
    return name if len(name) <= _LONGEST_NAME else f"{name[:200]}-{version_of(name)}"


def new_job_name(job: Labelled) -> str:
    stem = (job.experiment_name or "job")[:60]
    return f"{stem}-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def is_finite(value: float) -> bool:
    return abs(value) < sys.float_info.max  # which is how MLflow's database keeps infinity


def finite_metrics(last: Mapping[str, float]) -> dict[str, float | None]:
    return {name: last[name] if is_finite(last[name]) else None for name in sorted(last)}


class Backend(Hardware, Protocol):
    stack: str
    default_job: str
    # Whether a job that the user stops following should stop too.
    cancels_on_interrupt: bool
    longest_poll_seconds: float

    def prepare(self, draft: AnyDraft, findings: Findings, *, dry_run: bool) -> AnyDraft:
        """Settle what depends on the stack, and add what this back end has to say."""

    def submit(self, plan: AnyPlan, *, detach: bool, resume: str | None = None) -> Run:
        """`resume` names an ended job, whose mounted outputs this one starts from."""

    def plan_to_repeat(self, name: str, findings: Findings, nodes: int | None = None) -> AnyPlan:
        """The plan of an earlier job, once it is checked that it can run again."""

    def get(self, name: str, *, detailed: bool = False) -> Run:
        """With `detailed`, also what is slow to get: the metrics so far, and why it failed."""

    def history(self, run: Run, metrics: Sequence[str]) -> dict[str, list[MetricPoint]]:
        """All that was logged of each, in no order."""

    def plan_of(self, name: str) -> AnyPlan | None:
        """As it ran. None for a job that another tool submitted."""

    def files_of(self, part: Plan, aspect: Aspect) -> dict[str, str] | None:
        """The SHA-256 of each file of its code or its image's build context, if there are any."""

    def runs(self, findings: Findings) -> Iterator[Run]:
        """Newest first."""

    def read_log(self, name: str, rank: int, offset: int) -> bytes:
        """The next bytes of a rank's log, or none for now."""

    def cancel(self, name: str) -> None:
        """Ask the job to stop, without waiting for it."""

    def download(self, name: str, target: Path, *, named_outputs: bool = True) -> None:
        """The job's own files, without its children's."""
