"""All that Azure compares before it reuses a step, and what differs between two runs of one."""

from collections.abc import Callable

from jobs.plan._files.snapshots import version_of
from jobs.plan.plan import PipelinePlan, Plan
from jobs.plan.staging import VERSIONS_VARIABLE
from jobs.spec.job import DataInput
from jobs.spec.pipeline import Source, sources_of

Signature = dict[str, str]  # a version for each aspect, by the name that a person would give it
LABELS = (
    "name",
    "display_name",
    "experiment_name",
    "description",
    "tags",
    "properties",
    "comment",
)
FOLLOWS_FROM_OTHERS = ("AMLSTACK_INPUT_", "AMLSTACK_WORD_", VERSIONS_VARIABLE)
_MOST_NAMED = 4


def signature(plan: Plan, run_of: Callable[[str], str]) -> Signature:
    """`run_of` tells one run of an earlier step from another."""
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
        if not name.startswith(FOLLOWS_FROM_OTHERS)
    }
    covered = ("code", "environment", "inputs", "outputs", "environment_variables", *LABELS)
    aspects |= {key: value for key, value in data.items() if key not in covered}
    return {name: version_of(value) for name, value in aspects.items()}


def planned_signatures(plan: PipelinePlan) -> dict[str, Signature]:
    """Before it runs, an earlier step is known only by its own signature."""
    signatures: dict[str, Signature] = {}
    for name, part in plan.steps.items():
        signatures[name] = signature(part, lambda step: version_of(signatures[step]))
    return signatures


def why_never_reused(plan: PipelinePlan, name: str) -> str | None:
    if plan.job.settings.force_rerun:
        return "force_rerun is set"
    return None if plan.job.steps[name].is_deterministic else "is_deterministic is false"


def changes(earlier: Signature, now: Signature, plan: Plan) -> str | None:
    changed = [name for name in now | earlier if earlier.get(name) != now.get(name)]
    writers = {f"input {key}": source.step for key, source in sources_of(plan.job).items()}
    named = [f"{name} (from {writers[name]})" if name in writers else name for name in changed]
    more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
    return f"{', '.join(named[:_MOST_NAMED])}{more} changed" if named else None
