"""The plan: a resolved job and the versions of all that it uses."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from jobs.plan._files.snapshots import version_of
from jobs.plan.job_file import pipeline_data
from jobs.spec._azure_only import AzureOnlyJob
from jobs.spec._containers import JobWithSteps, OneJob
from jobs.spec.job import BaseJob, CommandJob
from jobs.spec.pipeline import Pipeline
from jobs.spec.sweep import SweepJob

Env = Literal["host", "conda", "container"]  # what stands in for a local job's environment
# The key that tells each kind of stored job from a command job.
_STORED_KINDS: dict[str, type[BaseJob]] = {"rest": AzureOnlyJob, "search_space": SweepJob}


class Versions(BaseModel):
    """The versions of a job's code, environment and data."""

    model_config = ConfigDict(frozen=True)

    code: str | None
    environment: str | None  # None for a job that another tool submitted
    data: dict[str, str | None]  # by input; None for local data that is too large to read through


@dataclass(frozen=True)
class Plan(OneJob):
    """The plan of a job that isn't a pipeline, or of one step."""

    versions: Versions
    # For a rerun, what the earlier local job ran in. None leaves the choice to the back end.
    local_env: Env | None = field(default=None, compare=False)

    @property
    def kind(self) -> str:
        return self.job.kind

    def to_data(self) -> dict[str, Any]:
        """Return the keys of a job file that `az ml job create` accepts."""
        return self.job.to_job_file()

    def to_stored(self) -> dict[str, Any]:
        """Return the plan as JSON data, which `from_stored` reads."""
        return {"job": self.job.to_data(), "versions": self.versions.model_dump()}


@dataclass(frozen=True)
class PipelinePlan(JobWithSteps[Plan]):
    """The plan of a pipeline, which has a plan for each step."""

    job: Pipeline
    steps: Mapping[str, Plan]
    kind = "pipeline"

    @property
    def versions(self) -> Versions:
        """The steps' versions. Where they differ, one version stands for them all."""
        steps = {name: step.versions for name, step in self.steps.items()}
        return Versions(
            code=_combined(each.code for each in steps.values()),
            environment=_combined(each.environment for each in steps.values()),
            data={
                f"{name}.{key}": version
                for name, each in steps.items()
                for key, version in each.data.items()
            },
        )

    def to_data(self) -> dict[str, Any]:
        """Return the keys of a job file that `az ml job create` accepts."""
        return pipeline_data(self.job, {name: step.job for name, step in self.steps.items()})

    def to_stored(self) -> dict[str, Any]:
        """Return the plan as JSON data, which `from_stored` reads."""
        steps = {name: step.to_stored() for name, step in self.steps.items()}
        return {"job": self.job.to_data(), "versions": self.versions.model_dump(), "steps": steps}


AnyPlan = Plan | PipelinePlan


def from_stored(stored: Mapping[str, Any]) -> AnyPlan:
    """Return the plan that `to_stored` wrote."""
    steps = stored.get("steps")
    if steps:
        plans = {name: _one_from_stored(step) for name, step in steps.items()}
        return PipelinePlan(Pipeline.model_validate(stored["job"]), plans)
    return _one_from_stored(stored)


def _one_from_stored(stored: Mapping[str, Any]) -> Plan:
    """Return the stored plan of one job, whose kind shows only in the keys that it has."""
    data = stored["job"]
    model = next((model for key, model in _STORED_KINDS.items() if key in data), CommandJob)
    return Plan(model.model_validate(data), Versions.model_validate(stored["versions"]))


def _combined(versions: Iterable[str | None]) -> str | None:
    """Return the version that all share, or else one that is computed from them all."""
    distinct = sorted({version for version in versions if version})
    return version_of(distinct) if len(distinct) > 1 else next(iter(distinct), None)
