"""What the command line asks of a back end, and what it gets back."""

from collections.abc import Iterator
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel, ConfigDict

from jobs.findings import Findings
from jobs.plan.plan import Plan, Versions
from jobs.plan.planner import Draft, Hardware


class Status(StrEnum):
    """In Azure ML's words."""

    NOT_STARTED = "NotStarted"
    STARTING = "Starting"
    RUNNING = "Running"
    FINALIZING = "Finalizing"
    COMPLETED = "Completed"
    FAILED = "Failed"
    CANCELED = "Canceled"

    @property
    def is_final(self) -> bool:
        return self in (Status.COMPLETED, Status.FAILED, Status.CANCELED)


class Failure(BaseModel):
    """The process that failed first."""

    rank: int
    node: int
    exit_code: int  # negative for a signal
    log: str  # below the job's folder
    log_tail: str


class Run(BaseModel):
    """A submitted job, as `--json` prints it."""

    model_config = ConfigDict(frozen=True)

    name: str
    status: Status
    stack: str
    attempts: int = 0
    versions: Versions
    metrics: dict[str, float | None] = {}  # the last value of each; None if it isn't finite
    dir: str | None = None
    display_name: str | None = None
    experiment_name: str | None = None
    nodes: int = 1
    created: datetime
    started: datetime | None = None
    ended: datetime | None = None
    reason: str | None = None  # why it didn't complete
    failure: Failure | None = None
    warnings: list[str] = []
    tracking_uri: str | None = None
    mlflow_run_id: str | None = None


class Backend(Hardware, Protocol):
    stack: str

    def check(self, draft: Draft, findings: Findings, *, dry_run: bool) -> None:
        """Add what this back end has to say about the job."""

    def submit(self, plan: Plan, *, detach: bool) -> Run: ...

    def plan_to_repeat(self, name: str, findings: Findings) -> Plan:
        """The plan of an earlier job, once it is checked that it can run again."""

    def get(self, name: str, *, live_metrics: bool = False) -> Run: ...

    def runs(self, findings: Findings) -> Iterator[Run]:
        """Newest first."""

    def read_log(self, name: str, rank: int, offset: int) -> bytes:
        """The next bytes of a rank's log, or none for now."""

    def cancel(self, name: str) -> None:
        """Ask the job to stop, without waiting for it."""

    def download(self, name: str, target: Path) -> None: ...
