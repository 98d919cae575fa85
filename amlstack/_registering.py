"""Register a job's output as a model."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from amlstack._later_jobs import warn_of_later_writers
from amlstack._model_outputs import OutputChooser
from amlstack._stack import ChosenStack
from jobs.backend import Backend, Run, Status, unless_refused
from jobs.data._models import (
    CUSTOM,
    MLFLOW,
    MLFLOW_FILE,
    TRITON,
    JobOutput,
    ModelRegistry,
    NewModel,
)
from jobs.findings import Findings, refusal
from jobs.plan.plan import AnyPlan, Versions
from jobs.plan.references import Reference
from jobs.plan.staging import without_token

if TYPE_CHECKING:
    from jobs.azure.backend import AzureBackend

_NAME = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9_-]{0,254}")  # as in Microsoft's schema
# Azure's limits for a run's tags are taken to hold for a model's, as none are published for those.
_MOST_DATA_LABELS, _LONGEST_KEY, _LONGEST_VALUE = 40, 100, 1000


@dataclass(frozen=True)
class RegisteredModel:
    """A version of a model, from `Client.register`."""

    name: str
    version: str
    type: str  # as an input's `type` spells it
    stack: str
    job: str
    output: str  # as `--output` spells it
    written_by: str  # the job itself, or its step or its best trial
    versions: Versions  # of the code, the image and the data that made it
    path: str  # where its files are
    is_new: bool  # False if this output was the latest version already

    @property
    def reference(self) -> str:
        """The path by which a job's input names this version."""
        return str(Reference(self.name, self.version))


def register(
    stack: ChosenStack, job: str, name: str, chosen: str | None, findings: Findings
) -> RegisteredModel:
    """Make a completed job's output the next version of a model, unless it is the latest one."""
    _check_name(name)
    backend = stack.backend()
    registry = registry_of(stack, backend)
    run = backend.get(job)
    _check_completed(run)
    warn_of_later_writers(backend, run, findings)
    plan = unless_refused(lambda: backend.plan_of(job))
    chooser = OutputChooser(registry, run, plan)
    output = chooser.likeliest(findings) if chosen is None else chooser.named(str(chosen))
    kind, writer = _model_type(chooser, output, findings), output.writer
    versions = _without_tokens(
        writer.versions.model_copy(update={"data": run.versions.data})
        if plan
        else registry.versions(run, writer)
    )
    if registry.has_data(name):
        findings.warn(
            "--as",
            f"A data asset is called {name} too, and an input with no type would get that asset. "
            f"Give the model's inputs `type: {kind}`, or register it under another name.",
        )
    description = f"The output '{output.label}' of the job {run.name}."
    labels = _labels(run, output, versions, plan)
    added, is_new = registry.add(
        NewModel(name, output, kind, chooser.files(output), description, labels), findings
    )
    return RegisteredModel(
        name=name,
        version=added.version,
        type=added.type,
        stack=backend.stack,
        job=run.name,
        output=output.label,
        written_by=writer.name,
        versions=versions,
        path=added.path,
        is_new=is_new,
    )


def registry_of(stack: ChosenStack, backend: Backend) -> ModelRegistry:
    """Return the models of a stack, given one of its back ends."""
    if not stack.is_local:
        return cast("AzureBackend", backend).models
    from jobs.local._tracking.models import LocalModels
    from jobs.local.backend import dev_assets

    return LocalModels(stack.home, dev_assets)


def _check_name(name: object) -> None:
    if isinstance(name, str) and _NAME.fullmatch(name):
        return
    if isinstance(name, str) and re.search("[:@]", name):
        raise refusal("--as", "Give only the model's name. Its version is the next number.")
    raise refusal(
        "--as",
        "This isn't a valid name for a model. Give up to 255 letters, digits, hyphens and "
        "underscores, starting with a letter or a digit.",
    )


def _check_completed(run: Run) -> None:
    """Refuse a job whose outputs may not be whole, and name any part of it that has completed."""
    if run.status is Status.COMPLETED:
        if run.is_sweep and not run.best_trial:
            raise refusal(run.name, "This sweep has no best trial. Register a trial by its name.")
        return
    if run.status.is_final:
        remedy = "Only a completed job's output is known to be whole, so run it again."
    else:
        remedy = "Wait until it has completed."
    parts = [run.best_trial] if run.best_trial else [*run.children.values()][::-1]
    done = [part.name for part in parts if part.status is Status.COMPLETED]
    if done:
        remedy += f" Or register a part of it that has completed, such as {done[0]}."
    raise refusal(run.name, f"Its status is {run.status}. {remedy}")


def _model_type(chooser: OutputChooser, output: JobOutput, findings: Findings) -> str:
    """Return the type of the model that an output makes, which its files decide if we see them."""
    files = chooser.files(output)
    if files is None:
        kind = output.type if output.type in (MLFLOW, TRITON) else CUSTOM
        findings.note(output.label, f"Its files can't be listed, so it is taken for a {kind}.")
        return kind
    if MLFLOW_FILE in files:
        return MLFLOW
    inner = chooser.mlflow_models_in(output)
    remedy = f"For its MLflow model, give --output {inner[0].label}." if inner else ""
    what = f"It has no {MLFLOW_FILE} at its top, so it is a {CUSTOM}."
    if output.type == MLFLOW:
        findings.warn(output.label, f"{what} {remedy or 'Write it with `save_model` of MLflow.'}")
    elif output.type == TRITON:
        return TRITON
    elif inner:
        findings.note(output.label, f"{what} {remedy}")
    return CUSTOM


def _without_tokens(versions: Versions) -> Versions:
    """Return the versions without any token, which the URLs of another tool's job may have."""
    data = {key: version and without_token(version) for key, version in versions.data.items()}
    code, image = (each and without_token(each) for each in (versions.code, versions.environment))
    return Versions(code=code, environment=image, data=data)


def _labels(
    run: Run, output: JobOutput, versions: Versions, plan: AnyPlan | None
) -> dict[str, str]:
    """Return the tags that say what a model was made from."""
    data = list(versions.data.items())[:_MOST_DATA_LABELS]
    ours = {
        "job": run.name,
        "output": output.label,
        "written_by": output.writer.name,
        "code": versions.code,
        "environment": versions.environment,
        **{f"data.{key}": version or "unversioned" for key, version in data},
    }
    labels = {f"amlstack.{key}": value for key, value in ours.items()}
    labels |= {key: plan.job.tags.get(key) for key in ("git.commit", "git.dirty") if plan}
    return {key[:_LONGEST_KEY]: value[:_LONGEST_VALUE] for key, value in labels.items() if value}
