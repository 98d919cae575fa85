"""A local job's folder: its record, its plan, and the lock that says its supervisor is alive."""

import contextlib
import fcntl
import json
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, Self

from pydantic import BaseModel

from jobs import settings
from jobs.backend import Run, new_job_name
from jobs.findings import refusal, suggest
from jobs.local._environments.containers import Container
from jobs.local._environments.mpirun import Mpirun
from jobs.local._nodes.machine import Share
from jobs.logs import log_name
from jobs.plan.plan import AnyPlan, Plan, from_stored
from jobs.spec.job import BaseJob, Environment, Labelled

FORMAT_VERSION = 1
NAMED_OUTPUTS = "named-outputs"


class Setup(BaseModel):
    """What stands in for a job's image on this machine."""

    container: Container | None = None
    conda: Path | None = None  # the prefix of the environment that it runs in
    mpirun: Mpirun | None = None

    def to_record(self, plan: Plan) -> dict[str, Any]:
        """A sweep only hands it on to its trials."""
        return {"setups": {"": self}} if plan.job.has_children else dict(self)


class Record(Setup):
    """The content of `job.json`."""

    format_version: int = FORMAT_VERSION
    run: Run
    job: dict[str, Any]  # the plan's
    steps: dict[str, Any] = {}  # the plan of each, in a pipeline
    setups: dict[str, Setup] = {}  # for each step, or for a sweep's trials
    token: str  # in the environment of each of the job's processes
    share: Share | None = None  # of this machine, for a step or a trial
    preempt_after: float | None = None  # seconds
    preempt_on: str | None = None  # a pattern of files below the named outputs
    resumes: str | None = None  # the job whose mounted outputs it starts from
    links: str | None = None  # the temporary folder of links without spaces


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class JobFolder:
    path: Path

    @classmethod
    def named(cls, home: Path, name: str) -> Self:
        if not _is_job(home, name):
            names = [folder.name for folder in cls.all(home)]
            remedy = suggest(name, names, "`amlstack list` shows the jobs.")
            raise refusal(name[:256], f"There is no such job in {home}. {remedy}")
        return cls(home / "jobs" / name)

    @classmethod
    def all(cls, home: Path) -> list[Self]:
        return [cls(record.parent) for record in home.glob("jobs/*/job.json")]

    @classmethod
    def create(cls, home: Path, job: Labelled) -> Self:
        """Making the folder claims the name, even against a job started at the same moment."""
        jobs = settings.home_folder(home, "jobs")
        while True:
            name = job.name or new_job_name(job)
            try:
                (jobs / name).mkdir()
            except FileExistsError:
                if job.name:
                    raise refusal(
                        name,
                        "A job of this name exists, and names are unique, as on Azure. "
                        "Remove `name` to have one made, and use `display_name` instead.",
                    ) from None
            else:
                return cls(jobs / name)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def home(self) -> Path:
        return self.path.parents[1]

    @property
    def cancel_request(self) -> Path:
        return self.path / ".cancel"

    @property
    def supervisor_log(self) -> Path:
        return self.path / "system_logs" / "supervisor.log"

    @property
    def mpirun_log(self) -> Path:
        return self.path / "system_logs" / "mpirun.log"

    def named_output(self, key: str) -> Path:
        return self.path / NAMED_OUTPUTS / key

    def log(self, job: BaseJob, rank: int) -> Path:
        return self.path / log_name(rank, distributed=job.distribution is not None)

    def read(self) -> Record:
        file = self.path / "job.json"
        try:
            data = json.loads(file.read_bytes())
            if data["format_version"] > FORMAT_VERSION:
                raise refusal(
                    str(file),
                    f"This record has format {data['format_version']}, and this release reads up "
                    f"to {FORMAT_VERSION}. Upgrade amlstack.",
                )
            return Record.model_validate(data)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise refusal(
                str(file),
                f"This record can't be read ({type(error).__name__}). The job's logs and outputs "
                "are beside it; delete the folder when you no longer need them.",
            ) from None

    def plan(self) -> AnyPlan:
        record = self.read()
        stored = {"job": record.job, "versions": record.run.versions, "steps": record.steps}
        return from_stored(stored).map_jobs(lambda _, part: self._at_home(part))

    def single_plan(self) -> Plan:
        plan = self.plan()
        assert isinstance(plan, Plan)
        return plan

    def _at_home(self, plan: Plan) -> Plan:
        """The home may have been moved since, with the project."""
        environment, snapshots = plan.job.environment, self.home / "snapshots"
        if version := plan.versions.code:
            plan = plan.with_job(code=str(snapshots / version))
        if isinstance(environment, Environment) and isinstance(environment.conda_file, str):
            moved = snapshots.joinpath(*Path(environment.conda_file).parts[-2:])
            if moved.is_file():
                plan = plan.with_job(environment=environment.replace(conda_file=str(moved)))
        return plan

    def request_cancel(self, reason: str) -> None:
        self._replace(self.cancel_request, reason.encode())

    def write(self, record: Record) -> None:
        self._replace(self.path / "job.json", record.model_dump_json(indent=2).encode() + b"\n")

    def _replace(self, target: Path, content: bytes) -> None:
        """Readers see the old file or the new one, never a part."""
        with tempfile.NamedTemporaryFile(dir=self.path, prefix=".job-", delete=False) as file:
            file.write(content)
            file.flush()
            os.fchmod(file.fileno(), 0o644)
            os.fsync(file.fileno())
        Path(file.name).replace(target)

    def update(self, **changes: Any) -> Record:
        """Change the run's fields. Only the holder of the lock may."""
        record = self.read()
        record.run = record.run.model_copy(update=changes)
        self.write(record)
        return record

    @contextlib.contextmanager
    def lock(self) -> Iterator[IO[bytes] | None]:
        """The locked file, or None if another process has it.

        The kernel frees it when its last holder dies, which a process id in a file can't promise.
        """
        with (self.path / ".lock").open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield None
            else:
                yield file


def _is_job(home: Path, name: str) -> bool:
    is_name = re.fullmatch(r"[\w-]{1,255}", name, re.ASCII)
    return bool(is_name) and (home / "jobs" / name / "job.json").is_file()
