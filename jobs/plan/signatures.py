"""A step's signature: all that Azure compares before it reuses an earlier run of the step."""

from collections.abc import Callable

from jobs.plan._files.snapshots import version_of
from jobs.plan._files.tree import name_some
from jobs.plan.plan import PipelinePlan, Plan
from jobs.plan.staging import VERSIONS_VARIABLE
from jobs.spec.job import DataInput
from jobs.spec.pipeline import Source, sources_of

Signature = dict[str, str]  # a version for each aspect, by the name that a person would give it
# These keys only describe a job, so a change to one doesn't stop its reuse.
LABELS = (
    "name",
    "display_name",
    "experiment_name",
    "description",
    "tags",
    "properties",
    "comment",
)
# The variables that start like this only repeat a job's inputs and versions.
DERIVED_VARIABLES = ("AMLSTACK_INPUT_", "AMLSTACK_WORD_", VERSIONS_VARIABLE)
_MOST_NAMED = 4


def signature(plan: Plan, run_of: Callable[[str], str]) -> Signature:
    """Return a step's signature. `run_of` identifies the run of an earlier step, by its name."""
    job, versions = plan.job, plan.versions
    data = job.to_data()
    aspects: dict[str, object] = {"code": versions.code, "environment": versions.environment}
    for key, value in job.inputs.items():
        if isinstance(value, DataInput):
            source = Source.parse(value.path)
            content = (run_of(source.step), source.output) if source else versions.data[key]
            aspects[f"input {key}"] = value.to_data() | {"path": content}
        else:
            aspects[f"input {key}"] = value
    aspects |= {f"output {key}": output.to_data() for key, output in job.outputs.items()}
    aspects |= {
        f"variable {name}": value
        for name, value in job.environment_variables.items()
        if not name.startswith(DERIVED_VARIABLES)
    }
    covered = ("code", "environment", "inputs", "outputs", "environment_variables", *LABELS)
    aspects |= {key: value for key, value in data.items() if key not in covered}
    return {name: version_of(value) for name, value in aspects.items()}


def planned_signatures(plan: PipelinePlan) -> dict[str, Signature]:
    """Return each step's signature before any has run.

    An earlier step has no run yet, so its own signature identifies it.
    """
    signatures: dict[str, Signature] = {}
    for name, step in plan.steps.items():
        signatures[name] = signature(step, lambda earlier: version_of(signatures[earlier]))
    return signatures


def why_never_reused(plan: PipelinePlan, name: str) -> str | None:
    """Return the setting that makes a step run every time, in words, or None."""
    if plan.job.settings.force_rerun:
        return "force_rerun is set"
    return None if plan.job.steps[name].is_deterministic else "is_deterministic is false"


def changes(earlier: Signature, now: Signature, plan: Plan) -> str | None:
    """Return what differs between two signatures of a step, in words, or None if nothing does."""
    changed = [name for name in now | earlier if earlier.get(name) != now.get(name)]
    writers = {f"input {key}": source.step for key, source in sources_of(plan.job).items()}
    named = [f"{name} (from {writers[name]})" if name in writers else name for name in changed]
    return f"{name_some(named, _MOST_NAMED)} changed" if named else None
