"""One way to reach the jobs in a loaded job, a draft or a plan, whether or not it is a pipeline."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from jobs.spec.job import BaseJob
from jobs.spec.pipeline import Pipeline

StepName = str | None  # None for a job that isn't a step of a pipeline


@dataclass(frozen=True)
class OneJob:
    """Holds a job that isn't a pipeline. It may be a step of one."""

    job: BaseJob

    @property
    def steps(self) -> Mapping[str, Self]:
        """No steps, since only a pipeline has any."""
        return {}

    @property
    def all_jobs(self) -> Mapping[StepName, Self]:
        """This job alone, without a step's name."""
        return {None: self}

    def map_jobs(self, change: Callable[[StepName, Self], Self]) -> Self:
        """Return what `change` makes of this job."""
        return change(None, self)

    def with_job(self, **changes: Any) -> Self:
        """Return a copy in which the job has these keys changed."""
        return dataclasses.replace(self, job=self.job.replace(**changes))


S = TypeVar("S", bound=OneJob)


class JobWithSteps(Generic[S]):
    """Holds a pipeline and its steps, each after those that it needs. A subclass is a dataclass."""

    job: Pipeline
    steps: Mapping[str, S]

    @property
    def all_jobs(self) -> Mapping[StepName, S]:
        """The steps, by their names."""
        return dict[StepName, S](self.steps.items())

    def map_jobs(self, change: Callable[[StepName, S], S]) -> Self:
        """Return a copy in which each step is what `change` makes of it."""
        return self._with(steps={name: change(name, step) for name, step in self.steps.items()})

    def with_job(self, **changes: Any) -> Self:
        """Return a copy in which the pipeline has these keys of its own changed."""
        return self._with(job=self.job.replace(**changes))

    def _with(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]
