"""Turn each `@latest` into a version, and find out now if an asset is missing."""

import dataclasses
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from jobs.findings import Findings
from jobs.plan.planner import Draft
from jobs.plan.references import Reference
from jobs.spec.document import KeyPath
from jobs.spec.job import Job
from jobs.spec.passed import PassedJob

if TYPE_CHECKING:
    from jobs.azure.workspace import Workspace

_CURATED = "AzureML-"  # the service resolves these itself, and a workspace may not list them


def note_unpinned(draft: Draft, findings: Findings) -> Draft:
    for at, _, reference in _references(draft):
        if not reference.version:
            findings.note(draft.document.where(*at), f"{reference} is pinned only when you submit.")
    return draft


def pin(draft: Draft, workspace: "Workspace", findings: Findings) -> Draft:
    for at, kind, reference in list(_references(draft)):
        where = draft.document.where(*at)
        if not reference.version and not reference.means_latest:
            findings.warn(
                where, f"{reference} can't be pinned, so a rerun may differ. Name a version."
            )
        elif version := workspace.find_version(kind, reference):
            draft = dataclasses.replace(draft, job=_pinned(draft.job, at, reference.at(version)))
        elif not reference.name.startswith(_CURATED):
            declare = "Declare it under data_assets and run `pulumi up`"
            remedy = declare if kind == "data" and not reference.registry else "Register it"
            findings.object_to(where, f"Azure has no {reference}. {remedy}, or mend the name.")
        elif not reference.version:
            findings.warn(
                where,
                f"{reference} can't be pinned, so a rerun may differ. Use azureml://registries/"
                f"azureml/environments/{reference.name.removeprefix(_CURATED)}/labels/latest.",
            )
    _check_datastores(draft, workspace, findings)
    return draft


def _pinned(job: Job, at: KeyPath, reference: Reference) -> Job:
    if at[0] == "environment":
        return job.replace(environment=str(reference))
    if isinstance(job, PassedJob) and at[0] == "rest":
        return job.with_component(str(reference))
    data = job.data_inputs[str(at[1])].replace(path=str(reference))
    return job.replace(inputs=job.inputs | {str(at[1]): data})


def _check_datastores(draft: Draft, workspace: "Workspace", findings: Findings) -> None:
    for section, parts in (("inputs", draft.job.data_inputs), ("outputs", draft.job.outputs)):
        for key, part in parts.items():
            match = re.match(r"azureml://datastores/(\w+)/", part.path or "")
            if match and not workspace.datastore(match[1]):
                findings.object_to(
                    draft.document.where(section, key, "path"),
                    f"Azure has no {part.path}, nor that datastore. Mend its name.",
                )


def _references(draft: Draft) -> Iterator[tuple[KeyPath, str, Reference]]:
    job = draft.job
    if isinstance(job.environment, str) and (reference := Reference.parse(job.environment)):
        yield ("environment",), "environments", reference
    if isinstance(job, PassedJob) and (reference := Reference.parse(job.component or "")):
        yield ("rest", "component"), "components", reference
    for key, data in job.data_inputs.items():
        if reference := Reference.parse(data.path):
            kind = "models" if (data.type or "").endswith("_model") else "data"
            yield ("inputs", key, "path"), reference.kind or kind, reference
