"""What the client's methods return, where that isn't a Run."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from jobs.findings import Finding, Level
from jobs.plan.job_file import dump_yaml
from jobs.plan.plan import AnyPlan, Versions

if TYPE_CHECKING:
    from jobs.plan._command.processes import Processes


@dataclass(frozen=True)
class _WithFindings:
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        """Whether no finding is an error. Warnings and notes don't count."""
        return all(finding.level is not Level.ERROR for finding in self.findings)


@dataclass(frozen=True)
class CheckResult(_WithFindings):
    """The errors, warnings and notes that `Client.check` found in a job."""

    job: str


@dataclass(frozen=True)
class Diagnosis(_WithFindings):
    """The result of `Client.doctor`: its `findings`, and the checks that `passed`."""

    passed: list[str]


@dataclass(frozen=True)
class Drift:
    """How Azure differs from a stack's state, from `Client.drift`."""

    stack: str
    resources: int  # how many were compared
    changes: list[dict[str, str]]  # each has the `resource`, and a `message`

    @property
    def ok(self) -> bool:
        """Whether nothing has drifted."""
        return not self.changes


@dataclass(frozen=True)
class DryRun:
    """A job as it would be submitted, from `Client.plan`."""

    stack: str
    _plan: AnyPlan = field(repr=False)
    _file_to_keep: str | None = field(default=None, repr=False)
    _processes: "Processes | None" = field(default=None, repr=False)

    def __repr__(self) -> str:
        return f"DryRun(stack={self.stack!r}, versions={self.versions!r}, job={self.job!r})"

    @property
    def name(self) -> str | None:
        """The job's own `name`. Without one, it is given a name when it is submitted."""
        return self._plan.job.name

    @property
    def versions(self) -> Versions:
        """The versions of its code, its environment and its data."""
        return self._plan.versions

    @property
    def job(self) -> dict[str, Any]:
        """The resolved job, as the keys of a file that `az ml job create` accepts."""
        return self._plan.to_data()

    @property
    def nodes(self) -> int | None:
        """The number of its nodes, or of each trial's. A pipeline has None."""
        return self._processes.nodes if self._processes else None

    @property
    def processes_per_node(self) -> int | None:
        """How many processes train on a node, counting those of a launcher such as torchrun.

        This is None for a pipeline, and where the count is known only once the job runs.
        """
        return self._processes.per_node if self._processes else None

    @property
    def processes(self) -> int | None:
        """How many processes train on all nodes together, or None if that isn't known."""
        return self._processes.total if self._processes else None

    def to_yaml(self) -> str:
        """Return the job file that `--dry-run` prints.

        A script's file names your folder rather than today's snapshot, so you can keep and edit it.
        """
        return self._file_to_keep or dump_yaml(self.job)


@dataclass(frozen=True)
class PushedAsset:
    """A version of a data asset that is now in its datastore."""

    asset: str  # NAME:VERSION
    path: str
    uploaded: bool  # False if it was there already


@dataclass(frozen=True)
class BuiltImage:
    """A built image, named by its local tag, or once it is pushed by its digest."""

    image: str
    version: str | None  # of the environment that it was built from
