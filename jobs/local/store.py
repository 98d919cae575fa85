"""A local job's folder, through which the back end and the job's processes talk to each other.

HOME/jobs/NAME/
    job.json        the record: the job's status, its plan, and how it is run here
    job.yml         the plan as a job file, for people to read
    .lock           locked while the job's supervisor or scheduler lives
    .cancel         present once the job is asked to stop, and holds the reason
    .later          the jobs that have replaced or resumed it, if any have
    .reserve        disk space that is kept for the last record, in case the job fills the disk
    user_logs/      a log for each rank
    system_logs/    the logs of the supervisor and of mpirun, and the monitors' reports
    named-outputs/  a folder for each of the job's `outputs`
    nodes/          each node's working folder, while the job runs
"""

import contextlib
import fcntl
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import MAXYEAR, MINYEAR, UTC, datetime
from pathlib import Path
from typing import IO, Any, Self, TypedDict

from pydantic import BaseModel

from jobs import settings
from jobs.backend import Run, new_job_name
from jobs.findings import RefusedError, refusal, suggest
from jobs.local import _trees
from jobs.local._environments.containers import Container
from jobs.local._environments.mpirun import Mpirun
from jobs.local._isolation.settings import Isolation
from jobs.local._nodes.machine import Share
from jobs.logs import log_name
from jobs.plan.plan import AnyPlan, Env, Plan, from_stored
from jobs.spec._containers import StepName
from jobs.spec.job import BaseJob, Environment, Labelled

FORMAT_VERSION = 1
NAMED_OUTPUTS = "named-outputs"
LINKS_FILE = ".later"
# Only amlstack itself has a use for these. `.job-*` is a file that is being written.
PRIVATE_FILES = (".lock", ".cancel", ".reserve", ".job-*", LINKS_FILE)
_RESERVE_BYTES = 128 * 1024
_TRIALS_KEY = ""  # In a sweep's record, `setups` has its trials' setup under this key.


class Setup(BaseModel):
    """What stands in for a job's image on this machine, and where its code came from."""

    container: Container | None = None
    conda: Path | None = None  # the prefix of the environment that it runs in
    mpirun: Mpirun | None = None
    isolation: Isolation | None = None  # None unless its nodes are isolated
    origin: Path | None = None  # the user's folder from which its code was copied
    fails_when_evicted: bool = False  # rather than restart, so that a retry is rehearsed

    def to_record(self, plan: Plan) -> "SetupFields":
        """Return the fields of the record of a job, other than a pipeline, that has this setup."""
        return setup_fields(plan.job, {None: self})


class SetupFields(TypedDict, total=False):
    """The fields of a `Record` that hold the setup of the job, or those of its children."""

    container: Container | None
    conda: Path | None
    mpirun: Mpirun | None
    isolation: Isolation | None
    origin: Path | None
    fails_when_evicted: bool
    setups: dict[str, Setup]


def setup_fields(job: Labelled, setups: Mapping[StepName, Setup]) -> SetupFields:
    """Return the record's fields for these setups, which are keyed as a plan's `all_jobs` is.

    A pipeline or a sweep runs no command of its own, so it only keeps them for its children.
    """
    if job.has_children:
        return {"setups": {step or _TRIALS_KEY: setup for step, setup in setups.items()}}
    own = setups[None]
    return {
        "container": own.container,
        "conda": own.conda,
        "mpirun": own.mpirun,
        "isolation": own.isolation,
        "origin": own.origin,
        "fails_when_evicted": own.fails_when_evicted,
    }


class Record(Setup):
    """The content of `job.json`: the job's run, its plan, and how it is run on this machine."""

    format_version: int = FORMAT_VERSION
    run: Run
    job: dict[str, Any]  # the plan's job
    steps: dict[str, Any] = {}  # the plan of each step of a pipeline
    setups: dict[str, Setup] = {}  # a pipeline's by step; for a sweep, see `trial_setup`
    token: str  # a random text in the environment of the job's processes, by which we find them
    share: Share | None = None  # the cores and GPUs that a step or a trial may use
    preempt_after: float | None = None  # the seconds after which an eviction is rehearsed
    preempt_on: str | None = None  # or the pattern of the file that sets it off; see `_eviction`
    resumes: str | None = None  # the job whose mounted outputs it starts from
    keeps_scratch: bool = False  # whether its working folders may have files moved from an input
    links: str | None = None  # the job's temporary links folder; see `_nodes.folders`

    @property
    def trial_setup(self) -> Setup:
        """The setup that each trial of a sweep runs with."""
        return self.setups[_TRIALS_KEY]

    @property
    def origins(self) -> dict[StepName, Path | None]:
        """The folder that each job's code came from, keyed as a plan's `all_jobs` is."""
        return {None: self.origin} | {key or None: each.origin for key, each in self.setups.items()}

    @property
    def env(self) -> Env | None:
        """What the job or its children run in, or None if that is just the host."""
        setups = [self, *self.setups.values()]
        if any(setup.container for setup in setups):
            return "container"
        if any(setup.conda for setup in setups):
            return "conda"
        return None

    @property
    def any_isolation(self) -> Isolation | None:
        """How the nodes of the job or of its children are isolated, or None if they aren't."""
        return next(
            (each.isolation for each in (self, *self.setups.values()) if each.isolation), None
        )


def now() -> datetime:
    """Return the current time in UTC."""
    return datetime.now(UTC)


@dataclass(frozen=True)
class JobFolder:
    """The folder of one local job, step or trial."""

    path: Path

    @classmethod
    def named(cls, home: Path, name: str) -> Self:
        """Return the folder of an existing job, or refuse with the nearest name."""
        if not cls.exists(home, name):
            names = [folder.name for folder in cls.all(home)]
            remedy = suggest(name, names, "`amlstack list` shows the jobs.")
            on_azure = "For a job on Azure, add --stack."
            raise refusal(name[:256], f"There is no such job in {home}. {remedy} {on_azure}")
        return cls(home / "jobs" / name)

    @staticmethod
    def exists(home: Path, name: str) -> bool:
        """Return whether a job has this name. Its folder is enough, as its record may be lost."""
        is_name = re.fullmatch(r"[\w-]{1,255}", name, re.ASCII)
        return bool(is_name) and (home / "jobs" / name).is_dir()

    @classmethod
    def all(cls, home: Path) -> list[Self]:
        """Return the folder of every job in the home, steps and trials included."""
        names = set(settings.local_job_names(home))
        for sign in ("job.yml", "user_logs"):  # These come after the record, which may be lost.
            names.update(path.parent.name for path in home.glob(f"jobs/*/{sign}"))
        return [cls(home / "jobs" / name) for name in sorted(names)]

    @classmethod
    def create(cls, home: Path, job: Labelled) -> Self:
        """Make the folder of a new job, under the job's `name` or a generated one.

        Making the folder claims the name, even against a job that is started at the same moment.
        """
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
        """The file whose presence asks the job to stop."""
        return self.path / ".cancel"

    @property
    def _record_file(self) -> Path:
        return self.path / "job.json"

    @property
    def _reserve(self) -> Path:
        return self.path / ".reserve"

    @property
    def supervisor_log(self) -> Path:
        return self.path / "system_logs" / "supervisor.log"

    @property
    def mpirun_log(self) -> Path:
        return self.path / "system_logs" / "mpirun.log"

    @property
    def monitor_reports(self) -> Path:
        """The folder in which each rank's monitor keeps its newest report."""
        return self.path / "system_logs" / "monitor"

    def named_output(self, key: str) -> Path:
        """Return the folder of one of the job's `outputs`."""
        return self.path / NAMED_OUTPUTS / key

    def log(self, job: BaseJob, rank: int) -> Path:
        """Return the path of a rank's log, which is named as on Azure."""
        return self.path / log_name(rank, distributed=job.distribution is not None)

    def read(self) -> Record:
        """Return the job's record, or refuse one that is damaged or of a later release."""
        file = self._record_file
        try:
            if not file.is_file():  # Reading a pipe would never end.
                raise FileNotFoundError
            content = file.read_bytes()
            version = json.loads(content)["format_version"]
            if version > FORMAT_VERSION:
                raise refusal(
                    str(file),
                    f"This record has format {version}, and this release reads up "
                    f"to {FORMAT_VERSION}. Upgrade amlstack.",
                )
            record = Record.model_validate_json(content)
            _check_run(record.run)
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise self._unreadable("This record", type(error).__name__) from None
        record.run = record.run.replace(name=self.name)  # The folder may be a renamed copy.
        return record

    def plan(self) -> AnyPlan:
        """Return the plan that the job runs from, or refuse if that is damaged."""
        record = self.read()
        stored = {"job": record.job, "versions": record.run.versions, "steps": record.steps}
        try:
            return from_stored(stored).map_jobs(lambda _, each: self._with_current_paths(each))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise self._unreadable("The plan in this record", type(error).__name__) from None

    def single_plan(self) -> Plan:
        """Return the plan of a job that is known not to be a pipeline."""
        plan = self.plan()
        if not isinstance(plan, Plan):
            raise self._unreadable("The plan in this record", "it has steps")
        return plan

    def _unreadable(self, what: str, cause: str) -> RefusedError:
        return refusal(
            str(self._record_file),
            f"{what} can't be read ({cause}). The job's logs and outputs are beside it, and "
            f"`amlstack download {self.name}` copies them. `amlstack delete {self.name}` removes "
            "them.",
        )

    def _with_current_paths(self, plan: Plan) -> Plan:
        """Return the plan with its snapshots' paths in this home, which may have been moved."""
        environment, snapshots = plan.job.environment, self.home / "snapshots"
        if plan.versions.code:
            plan = plan.with_job(code=str(snapshots / plan.versions.code))
        if isinstance(environment, Environment) and isinstance(environment.conda_file, str):
            moved = snapshots.joinpath(*Path(environment.conda_file).parts[-2:])
            if moved.is_file():
                plan = plan.with_job(environment=environment.replace(conda_file=str(moved)))
        return plan

    def request_cancel(self, reason: str) -> None:
        """Ask the job to stop. Its supervisor or scheduler notices that, and records the reason."""
        self._write_atomically(self.cancel_request, reason.encode())

    def write_links(self, content: bytes) -> None:
        """Replace the file that names later jobs. This needs no lock, as the job has ended."""
        self._write_atomically(self.path / LINKS_FILE, content)

    def write(self, record: Record) -> None:
        """Replace the job's record. Only the holder of the lock may."""
        self._write_atomically(self._record_file, _as_json(record))

    def reserve_space(self) -> None:
        """Take up some disk space, if there is any, for `write_last` to use."""
        with contextlib.suppress(OSError):
            # Random bytes take their room on a disk that compresses too.
            self._reserve.write_bytes(os.urandom(_RESERVE_BYTES + len(_as_json(self.read()))))

    def write_last(self, record: Record) -> None:
        """Write the record of a job that has ended, in the space that was reserved for it."""
        for file in (self._reserve, self.cancel_request):
            with contextlib.suppress(OSError):
                file.unlink()
        self._write_atomically(self._record_file, _as_json(record))

    def _write_atomically(self, target: Path, content: bytes) -> None:
        """Write a file so that readers see all of the old content or all of the new."""
        descriptor, name = tempfile.mkstemp(dir=self.path, prefix=".job-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fchmod(descriptor, 0o644)
                os.fsync(descriptor)
            _trees.make_way_for_file(target)
            Path(name).replace(target)
        finally:
            Path(name).unlink(missing_ok=True)

    def update(self, **changes: Any) -> Record:
        """Change fields of the job's run, and return the new record.

        Only the holder of the lock may. A field that `Run` lacks is a TypeError.
        """
        record = self.read()
        record.run = record.run.replace(**changes)
        self.write(record)
        return record

    @contextlib.contextmanager
    def lock(self) -> Iterator[IO[bytes] | None]:
        """Take the job's lock and yield its file, or yield None if another process has it.

        The kernel frees it when its last holder dies, which a process id in a file can't promise.
        """
        _trees.make_way_for_file(self.path / ".lock")
        with (self.path / ".lock").open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield None
            else:
                yield file


class SupervisedFolder(JobFolder):
    """A job's folder as its supervisor or scheduler has it, who alone writes the record.

    The record is kept in memory, so neither a full disk nor a command that damages `job.json`
    stops the job. The next write that succeeds puts the file right.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._record = super().read()

    def read(self) -> Record:
        return self._record.model_copy()

    def write(self, record: Record) -> None:
        self._record = record
        with contextlib.suppress(OSError):
            super().write(record)


def _as_json(record: Record) -> bytes:
    return record.model_dump_json(indent=2).encode() + b"\n"


def _check_run(run: Run) -> None:
    """Raise ValueError for a value that has the right type, but that no reader could use."""
    for time in filter(None, (run.created, run.started, run.ended)):
        if not time.tzinfo or not MINYEAR < time.year < MAXYEAR:
            raise ValueError(time)
    if run.best and run.best not in run.children:
        raise ValueError(run.best)
    for child in run.children.values():
        _check_run(child)
