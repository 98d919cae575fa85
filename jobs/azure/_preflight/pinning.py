"""Turn each `@latest` into a version, and refuse a job whose assets are missing."""

import dataclasses
import functools
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from jobs.azure._service.prefetch import Lookup
from jobs.data._models import CUSTOM, as_model_input, is_model_type
from jobs.findings import Findings
from jobs.plan.planner import Draft
from jobs.plan.references import Reference
from jobs.spec._azure_only import AzureOnlyJob
from jobs.spec.document import KeyPath
from jobs.spec.job import BaseJob

if TYPE_CHECKING:
    from jobs.azure._service.workspace import Workspace

# Azure resolves names with this prefix itself, and a workspace may not list them.
_CURATED = "AzureML-"


def note_unpinned(draft: Draft, findings: Findings) -> Draft:
    """Note each reference that a dry run leaves without a version, and return the same draft."""
    for at, _, reference in _references(draft):
        if not reference.version:
            findings.note(draft.document.where(*at), f"{reference} is pinned only when you submit.")
    return draft


def lookups(drafts: Collection[Draft], workspace: "Workspace") -> Iterator[Lookup]:
    """Yield the lookups that `pin` will make, each once."""
    for kind, reference in {found[1:] for draft in drafts for found in _references(draft)}:
        yield functools.partial(workspace.find_version, kind, reference)


def pin(draft: Draft, workspace: "Workspace", findings: Findings) -> Draft:
    """Return the draft with each reference at a version, and check that each asset exists."""
    for at, kind, reference in list(_references(draft)):
        where = draft.document.where(*at)
        if not reference.version and not reference.means_latest:
            findings.warn(
                where, f"{reference} can't be pinned, so a rerun may differ. Name a version."
            )
            continue
        if kind == "data" and _is_only_a_model(reference, workspace):
            kind = "models"
        version = workspace.find_version(kind, reference)
        if version and kind == "models" and not reference.registry:
            draft = _with_model(draft, str(at[1]), reference.at(version), workspace, findings)
        elif version:
            draft = dataclasses.replace(draft, job=_pinned(draft.job, at, reference.at(version)))
        elif not reference.name.startswith(_CURATED):
            remedy = _how_to_make(kind, reference, workspace)
            findings.refuse_unless_forced(where, f"Azure has no {reference}. {remedy}")
        elif not reference.version:
            findings.warn(
                where,
                f"{reference} can't be pinned, so a rerun may differ. Use azureml://registries/"
                f"azureml/environments/{reference.name.removeprefix(_CURATED)}/labels/latest.",
            )
    return draft


def _is_only_a_model(reference: Reference, workspace: "Workspace") -> bool:
    """Return whether a model has a reference's name, and no data asset has.

    The lookup that was prefetched comes first, so that data costs no further request.
    """
    if reference.registry or workspace.find_version("data", reference):
        return False
    latest = Reference(reference.name, label="latest")
    return not workspace.find_version("data", latest) and bool(
        workspace.find_version("models", latest)
    )


def _with_model(
    draft: Draft, key: str, model: Reference, workspace: "Workspace", findings: Findings
) -> Draft:
    """Return the draft with an input at this version of a model, and with a model's type."""
    from jobs.azure._service.models import ModelRoutes  # A dry run loads no SDK.

    found = ModelRoutes(workspace).find(model.name, model.version or "")
    where, data = draft.document.where("inputs", key, "path"), draft.job.data_inputs[key]
    data = as_model_input(data, model, found.type if found else CUSTOM, where, findings)
    return draft.with_job(inputs=draft.job.inputs | {key: data})


def _how_to_make(kind: str, reference: Reference, workspace: "Workspace") -> str:
    """Return the remedy for a missing asset."""
    if kind == "models" and not reference.registry:
        return f"Make it with `amlstack register JOB --as {reference.name}`, or fix the name."
    if kind == "data" and not reference.registry and workspace.outputs.made_by_pulumi:
        return (
            "Declare it under data_assets and run `pulumi up`, or fix the name. If it is a model, "
            "make it with `amlstack register`."
        )
    return "Register it, or fix the name."


def _pinned(job: BaseJob, at: KeyPath, reference: Reference) -> BaseJob:
    """Return the job with this reference at the key `at`."""
    if at[0] == "environment":
        return job.replace(environment=str(reference))
    if at[0] == "rest":
        assert isinstance(job, AzureOnlyJob)  # No other job has a registered component.
        return job.with_component(str(reference))
    data = job.data_inputs[str(at[1])].replace(path=str(reference))
    return job.replace(inputs=job.inputs | {str(at[1]): data})


def _references(draft: Draft) -> Iterator[tuple[KeyPath, str, Reference]]:
    """Yield each reference to a registered asset, after its key and the kind of asset."""
    job = draft.job
    reference = Reference.parse(job.environment) if isinstance(job.environment, str) else None
    if reference:
        yield ("environment",), "environments", reference
    reference = Reference.parse(job.registered_component or "")
    if reference:
        yield ("rest", "component"), "components", reference
    for key, data in job.data_inputs.items():
        reference = Reference.parse(data.path)
        if reference:
            kind = "models" if is_model_type(data.type) else "data"
            yield ("inputs", key, "path"), reference.kind or kind, reference
