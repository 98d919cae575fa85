"""What differs between two jobs: their files, their data, their settings and their results."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel

from jobs.backend import Aspect, Backend, Run
from jobs.plan.plan import Plan
from jobs.plan.signatures import DERIVED_VARIABLES, LABELS
from jobs.spec._containers import StepName
from jobs.spec.job import Environment

Pair = tuple[str | None, str | None]  # None where a job has no such thing
Change = Literal["added", "changed", "removed"]
V = TypeVar("V")


@dataclass(frozen=True)
class ComparedJob:
    """One of the two jobs, with the back end that has its files."""

    backend: Backend
    run: Run
    plans: Mapping[StepName, Plan]  # empty for a job that another tool submitted

    @classmethod
    def load(cls, backend: Backend, name: str) -> Self:
        run, plan = backend.get(name, detailed=True), backend.plan_of(name)
        return cls(backend, run, plan.all_jobs if plan else {})


class Files(BaseModel):
    """Two versions of the code or of the image, and the files that differ between them."""

    versions: Pair
    # From the first job to the second. None if the files of either are out of reach.
    changes: dict[str, Change] | None


class Comparison(BaseModel):
    """What differs between two jobs. Each pair has the first job's value, and then the second's."""

    jobs: tuple[Run, Run]
    code: Files
    environment: Files
    data: dict[str, Pair]  # only those that differ, or can't be told to be the same
    settings: dict[str, Pair]  # only those that differ, by their keys for --set
    metrics: dict[str, tuple[float | None, float | None]]


def compare_jobs(first: ComparedJob, second: ComparedJob) -> Comparison:
    """Return what differs between the two jobs, beside the last values of their metrics."""
    a, b = first.run, second.run
    data = _paired(a.versions.data, b.versions.data)
    # Azure's plan has only the image's version, so names are compared only where those differ.
    with_image = a.versions.environment != b.versions.environment
    settings = _paired(dict(_settings(first, with_image)), dict(_settings(second, with_image)))
    return Comparison(
        jobs=(a, b),
        code=_files("code", first, second),
        environment=_files("environment", first, second),
        data={key: pair for key, pair in data.items() if pair[0] != pair[1] or None in pair},
        settings={key: pair for key, pair in settings.items() if pair[0] != pair[1]},
        metrics=_paired(metrics_of(a), metrics_of(b)),
    )


def metrics_of(run: Run) -> dict[str, float | None]:
    """Return the last value of each of a job's metrics. A pipeline has its steps', as STEP.NAME."""
    of_steps = {
        f"{key}.{name}": value
        for key, step in run.steps.items()
        for name, value in metrics_of(step).items()
    }
    return run.metrics | of_steps


def _paired(
    first: Mapping[str, V], second: Mapping[str, V]
) -> dict[str, tuple[V | None, V | None]]:
    return {key: (first.get(key), second.get(key)) for key in sorted({*first, *second})}


def _files(aspect: Aspect, first: ComparedJob, second: ComparedJob) -> Files:
    """Compare the files of the two jobs' code or images, step by step."""
    versions = (getattr(first.run.versions, aspect), getattr(second.run.versions, aspect))
    if versions[0] == versions[1]:
        return Files(versions=versions, changes={} if first.plans and second.plans else None)
    # Steps often share their files, so each pair of versions is listed once.
    pairs = {}
    for step in sorted(first.plans.keys() & second.plans.keys(), key=str):
        a, b = first.plans[step], second.plans[step]
        pairs[getattr(a.versions, aspect), getattr(b.versions, aspect)] = a, b
    changes: dict[str, Change] = {}
    for a, b in (plans for (old, new), plans in pairs.items() if old != new):
        before, after = first.backend.files_of(a, aspect), second.backend.files_of(b, aspect)
        if before is None or after is None:
            return Files(versions=versions, changes=None)
        for name, (old, new) in _paired(before, after).items():
            if old is None or new is None:
                changes[name] = "added" if old is None else "removed"
            elif old != new:
                changes[name] = "changed"
    return Files(versions=versions, changes=changes or None)


def _settings(compared: ComparedJob, with_image: bool) -> Iterator[tuple[str, str]]:
    """Yield each setting's key, as `--set` spells it, and its value.

    Labels are left out, as they change no result, and so is what the versions already cover.
    """
    for step, plan in compared.plans.items():
        job = plan.job
        data = job.to_data() | {"resources": job.resources.model_dump(exclude_none=True)}
        for key in (*LABELS, "code", "environment"):
            data.pop(key, None)
        if isinstance(job.environment, Environment) and job.environment.image and with_image:
            data["environment"] = {"image": job.environment.image}
        for key in job.swept_inputs:  # they have no value until a trial is drawn
            del data["inputs"][key]
        for key in job.data_inputs:
            if plan.versions.data.get(key):  # it says more than the path, which may have moved
                del data["inputs"][key]["path"]
        data["environment_variables"] = {
            name: value
            for name, value in job.environment_variables.items()
            if not name.startswith(DERIVED_VARIABLES)
        }
        data["outputs"] = {
            key: output.to_data() or "mounted" for key, output in job.outputs.items()
        }
        yield from _flattened(f"jobs.{step}." if step else "", data)


def _flattened(prefix: str, data: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from _flattened(f"{prefix}{key}.", value)
        else:
            yield f"{prefix}{key}", str(value)
