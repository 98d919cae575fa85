"""What differs between two jobs: their files, their data, their settings and their results."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel

from jobs.backend import Aspect, Backend, Run
from jobs.plan.plan import Plan
from jobs.plan.signatures import FOLLOWS_FROM_OTHERS, LABELS
from jobs.spec._containers import StepName
from jobs.spec.job import Environment

Pair = tuple[str | None, str | None]  # None where a job has no such thing


class Side(NamedTuple):
    backend: Backend
    run: Run
    parts: Mapping[StepName, Plan]  # none for a job that another tool submitted

    @classmethod
    def of(cls, backend: Backend, name: str) -> Self:
        run, plan = backend.get(name, detailed=True), backend.plan_of(name)
        return cls(backend, run, plan.all_jobs if plan else {})


class Files(BaseModel):
    versions: Pair
    # From the first job to the second. None if the files of either are out of reach.
    changes: dict[str, Literal["added", "changed", "removed"]] | None


class Comparison(BaseModel):
    jobs: tuple[Run, Run]
    code: Files
    environment: Files
    data: dict[str, Pair]  # only those that differ, or can't be told to be the same
    settings: dict[str, Pair]  # only those that differ, by their keys for --set
    metrics: dict[str, tuple[float | None, float | None]]


def compare(first: Side, second: Side) -> Comparison:
    a, b = first.run, second.run
    data = _paired(a.versions.data, b.versions.data)
    # Azure's plan has only the version, so a name is compared only where those differ.
    with_image = a.versions.environment != b.versions.environment
    settings = _paired(*(dict(_settings(side, with_image)) for side in (first, second)))
    return Comparison(
        jobs=(a, b),
        code=_files("code", first, second),
        environment=_files("environment", first, second),
        data={key: pair for key, pair in data.items() if pair[0] != pair[1] or None in pair},
        settings={key: pair for key, pair in settings.items() if pair[0] != pair[1]},
        metrics=_paired(metrics_of(a), metrics_of(b)),
    )


def metrics_of(run: Run) -> dict[str, float | None]:
    """A pipeline's are its steps', each as STEP.NAME."""
    steps = run.children.items() if run.type == "pipeline" else ()
    below = {f"{key}.{name}": v for key, step in steps for name, v in metrics_of(step).items()}
    return run.metrics | below


def _paired(first: Mapping[Any, Any], second: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: (first.get(key), second.get(key)) for key in sorted({*first, *second}, key=str)}


def _files(aspect: Aspect, first: Side, second: Side) -> Files:
    versions = (getattr(first.run.versions, aspect), getattr(second.run.versions, aspect))
    if versions[0] == versions[1]:
        return Files(versions=versions, changes={} if first.parts and second.parts else None)
    # Steps often share their files, which are then listed once.
    pairs = {
        (getattr(a.versions, aspect), getattr(b.versions, aspect)): (a, b)
        for a, b in _paired(first.parts, second.parts).values()
        if a and b
    }
    changes: dict[str, Any] = {}
    for a, b in (parts for (old, new), parts in pairs.items() if old != new):
        before, after = first.backend.files_of(a, aspect), second.backend.files_of(b, aspect)
        if before is None or after is None:
            return Files(versions=versions, changes=None)
        for name, (old, new) in _paired(before, after).items():
            if old != new:
                changes[name] = "changed" if old and new else "removed" if old else "added"
    return Files(versions=versions, changes=changes or None)


def _settings(side: Side, with_image: bool) -> Iterator[tuple[str, str]]:
    for step, part in side.parts.items():
        job = part.job
        data = job.to_data() | {"resources": job.resources.model_dump(exclude_none=True)}
        for key in (*LABELS, "code", "environment"):
            data.pop(key, None)
        if isinstance(job.environment, Environment) and job.environment.image and with_image:
            data["environment"] = {"image": job.environment.image}
        for key in data.get("search_space", ()):  # whose inputs have no value until a trial's draw
            del data["inputs"][key]
        for key in job.data_inputs.keys() & part.versions.data.keys():
            if part.versions.data[key]:  # which says more, as one version has many paths
                del data["inputs"][key]["path"]
        data["environment_variables"] = {
            name: value
            for name, value in job.environment_variables.items()
            if not name.startswith(FOLLOWS_FROM_OTHERS)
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
