"""The plan: a resolved job and the versions of all that it uses."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from jobs.plan.job_file import job_data, pipeline_data
from jobs.plan.snapshots import version_of
from jobs.spec.job import Job
from jobs.spec.passed import PassedJob
from jobs.spec.pipeline import Pipeline
from jobs.spec.sweep import SweepJob


class Versions(BaseModel):
    model_config = ConfigDict(frozen=True)

    code: str | None
    environment: str | None  # None for a job that another tool submitted
    data: dict[str, str | None]  # by input; None for local data that is too large to read through


@dataclass(frozen=True)
class Plan:
    job: Job
    versions: Versions

    @property
    def kind(self) -> str:
        if isinstance(self.job, PassedJob):
            return str(self.job.rest["type"])
        return "sweep" if isinstance(self.job, SweepJob) else "command"

    @property
    def parts(self) -> Mapping[str, "Plan"]:
        """A pipeline's steps, or else the job itself, which has no step's name."""
        return {"": self}

    def map(self, change: Callable[[str, "Plan"], "Plan"]) -> "Plan":
        return change("", self)

    def with_job(self, **changes: Any) -> Self:
        return replace(self, job=self.job.replace(**changes))

    def to_data(self) -> dict[str, Any]:
        return job_data(self.job)

    def to_stored(self) -> dict[str, Any]:
        return {"job": self.job.to_data(), "versions": self.versions.model_dump()}


@dataclass(frozen=True)
class PipelinePlan:
    job: Pipeline
    parts: Mapping[str, Plan]
    kind = "pipeline"

    @property
    def versions(self) -> Versions:
        """Where the steps' versions differ, one that stands for them all."""
        parts = {name: part.versions for name, part in self.parts.items()}
        return Versions(
            code=_combined(each.code for each in parts.values()),
            environment=_combined(each.environment for each in parts.values()),
            data={
                f"{name}.{key}": version
                for name, each in parts.items()
                for key, version in each.data.items()
            },
        )

    def map(self, change: Callable[[str, Plan], Plan]) -> Self:
        return replace(self, parts={name: change(name, part) for name, part in self.parts.items()})

    def with_job(self, **changes: Any) -> Self:
        return replace(self, job=self.job.replace(**changes))

    def to_data(self) -> dict[str, Any]:
        return pipeline_data(self.job, {name: part.job for name, part in self.parts.items()})

    def to_stored(self) -> dict[str, Any]:
        steps = {name: part.to_stored() for name, part in self.parts.items()}
        return {"job": self.job.to_data(), "versions": self.versions.model_dump(), "steps": steps}


AnyPlan = Plan | PipelinePlan


def from_stored(stored: Mapping[str, Any]) -> AnyPlan:
    if steps := stored.get("steps"):
        parts = {name: _single(step) for name, step in steps.items()}
        return PipelinePlan(Pipeline.model_validate(stored["job"]), parts)
    return _single(stored)


def _single(stored: Mapping[str, Any]) -> Plan:
    data = stored["job"]
    model = PassedJob if "rest" in data else SweepJob if "search_space" in data else Job
    return Plan(model.model_validate(data), Versions.model_validate(stored["versions"]))


def _combined(versions: Iterable[str | None]) -> str | None:
    distinct = sorted({version for version in versions if version})
    return version_of(distinct) if len(distinct) > 1 else next(iter(distinct), None)
