"""Register the output of a job in Azure as a model of its workspace."""

import re
from dataclasses import replace
from http import HTTPStatus
from typing import Annotated, Any

from pydantic import Field

from jobs.azure._results.history import RunHistory
from jobs.azure._service import job_replies
from jobs.azure._service.blobs import BlobFolder
from jobs.azure._service.job_replies import OtherAsEmpty
from jobs.azure._service.models import ModelRoutes
from jobs.azure._service.replies import Reply, parse
from jobs.azure._service.session import status_behind
from jobs.azure._service.workspace import Workspace
from jobs.backend import Run, unless_refused
from jobs.data._models import (
    CUSTOM,
    MLFLOW,
    MOST_FILES_LISTED,
    SOURCE_LABEL,
    TRITON,
    JobOutput,
    ModelVersion,
    NewModel,
    Outline,
)
from jobs.findings import Findings, RefusedError, refusal
from jobs.plan._files.snapshots import version_of
from jobs.plan.plan import Versions
from jobs.plan.references import Reference
from jobs.spec.pipeline import Source

_MOST_FILES = 1500  # Azure's documented limit for one version
_MOST_TRIES = 10
_ASSET_TYPES = {"custommodel": CUSTOM, "mlflowmodel": MLFLOW, "tritonmodel": TRITON}
_ASSET_ID = re.compile(r".*/workspaces/[^/]+/\w+/([^/]+)/versions/([^/]+)")


class _Port(Reply):
    """An input or an output of a job."""

    uri: str | None = None
    job_output_type: str | None = None


class _Command(Reply):
    """What runs in a job, in a sweep's trial or in a pipeline's step."""

    code_id: str | None = None
    component_id: str | None = None
    environment_id: str | None = None


class _Definition(_Command):
    """A job's definition in Resource Manager, which stands in for a stored plan."""

    inputs: dict[str, Annotated[_Port, OtherAsEmpty]] = Field({})
    outputs: dict[str, Annotated[_Port, OtherAsEmpty]] = Field({})
    trial: _Command | None = None
    jobs: dict[str, Annotated[_Command, OtherAsEmpty]] = Field({})


class AzureModels:
    """The models of a workspace. The `ModelRegistry` protocol describes its methods."""

    def __init__(self, workspace: Workspace, history: RunHistory) -> None:
        self._workspace, self._history = workspace, history
        self._routes = ModelRoutes(workspace)

    def outline(self, run: Run) -> Outline:
        job = self._history.job(run.name, fresh=False)
        reply = job.description.reply
        if not isinstance(reply, job_replies.Job):
            data = unless_refused(lambda: self._workspace.runs.run_data(run.name))
            assets = data.assets if data else {}
            types = {key: _ASSET_TYPES.get((a.type or "").lower()) for key, a in assets.items()}
            return Outline({key: types.get(key) for key in job.output_names})
        ports = self._definition(run).outputs
        bound = {key: job.description.source_of(key) for key in job.output_names}
        sources = {key: Source(*source) for key, source in bound.items() if source}
        return Outline({key: ports[key].job_output_type for key in job.output_names}, sources)

    def files(self, output: JobOutput) -> list[str] | None:
        return unless_refused(lambda: sorted(self._folder(output).list(most=MOST_FILES_LISTED)))

    def location(self, output: JobOutput) -> str:
        return self._place(output) + ("" if self.files(output) == [""] else "/")

    def versions(self, job: Run, writer: Run) -> Versions:
        definition = self._definition(job)
        steps = (key for key, step in job.steps.items() if step.name == writer.name)
        command = definition.jobs.get(next(steps, "")) or definition.trial or definition
        data = {key: _short(each.uri) for key, each in definition.inputs.items() if each.uri}
        return Versions(
            code=job.versions.code or _short(command.code_id or command.component_id),
            environment=job.versions.environment or _short(command.environment_id),
            data=job.versions.data or data,
        )

    def has_data(self, name: str) -> bool:
        return bool(unless_refused(lambda: self._workspace.find_version("data", Reference(name))))

    def add(self, model: NewModel, findings: Findings) -> tuple[ModelVersion, bool]:
        """Point a version at the output. Azure makes no copy, so the job's URI identifies it."""
        source = version_of(_job_uri(model.output))
        number = self._routes.next_version(model.name)
        newest = number > 1 and self._workspace.find_version("models", Reference(model.name))
        latest = self._routes.find(model.name, newest) if newest else None
        if latest and latest.labels.get(SOURCE_LABEL) == source:
            return latest, False
        self._report_risks(model, findings)
        for _ in range(_MOST_TRIES):
            # A PUT could change the labels of a version that somebody has just made.
            found = self._routes.find(model.name, str(number))
            found = found or self._create(model, str(number), source)
            if found.labels.get(SOURCE_LABEL) == source:
                return found, True
            number = max(number + 1, self._routes.next_version(model.name))
        raise refusal(
            model.name, "Others keep registering this model's next version first. Try again."
        )

    def _create(self, model: NewModel, version: str, source: str) -> ModelVersion:
        """Try to create a version, and return it. Somebody else may have created it first."""
        try:
            return self._send(model, version, source, _job_uri(model.output))
        except RefusedError as refused:
            if status_behind(refused) != HTTPStatus.BAD_REQUEST:
                raise
            # No source shows that Azure finds the output of every step and trial by the job's name.
            return self._send(model, version, source, self._datastore_uri(model.output))

    def _send(self, model: NewModel, version: str, source: str, uri: str) -> ModelVersion:
        # The SDK and Microsoft's examples tell a folder below an output by its last slash.
        is_folder = "/paths/" in uri and model.files not in (None, [""])
        properties: dict[str, Any] = {
            "description": model.description,
            "isAnonymous": False,
            "isArchived": False,
            "modelType": model.type,
            "modelUri": f"{uri}/" if is_folder else uri,
            "properties": {SOURCE_LABEL: source},  # Unlike a tag, a property can't be changed.
            "tags": dict(model.labels),
        }
        try:
            created = self._routes.create(model.name, version, properties)
        except RefusedError:
            # A try whose reply was lost may have worked, or somebody else may have been quicker.
            found = self._routes.find(model.name, version)
            if not found:
                raise
            return found
        # A reply without the label is taken as ours, or `add` would create another version.
        return replace(created, labels={SOURCE_LABEL: source, **created.labels})

    def _report_risks(self, model: NewModel, findings: Findings) -> None:
        output = model.output
        if len(model.files or ()) > _MOST_FILES:
            findings.warn(
                output.label,
                f"It has over {_MOST_FILES:,} files, which is Azure's documented limit for a "
                "model. If a job can't use it, register a subfolder with --output.",
            )
        place = self._place(output) if output.key else None
        if place and output.writer.name not in place:
            findings.note(
                output.label,
                f"The model points at the files in {place} and isn't a copy, so a job that "
                "writes there changes it.",
            )

    def _definition(self, run: Run) -> _Definition:
        """Return a job's definition. Resource Manager has none for a step or a trial."""
        reply = self._history.job(run.name, fresh=False).description.reply
        if not isinstance(reply, job_replies.Job):
            return _Definition()
        return parse(_Definition, reply.received["properties"], f"read the job {run.name}")

    def _folder(self, output: JobOutput) -> BlobFolder:
        if output.key:
            return self._workspace.folder(self._place(output))
        return self._history.job(output.writer.name, fresh=False).artifacts.below(output.path)

    def _place(self, output: JobOutput) -> str:
        """Return an output's URI in its datastore, with no slash at its end."""
        job = self._history.job(output.writer.name, fresh=False)
        if output.key:
            root = job.output_uri(output.key)
        else:
            root = f"azureml://datastores/workspaceartifactstore/paths/{job.artifacts.path}"
        return f"{root.rstrip('/')}/{output.path}".rstrip("/")

    def _datastore_uri(self, output: JobOutput) -> str:
        """Return an output's place in the long form, which is what the SDK sends for a model."""
        outputs = self._workspace.outputs
        workspace = (
            f"subscriptions/{outputs.subscription_id}/resourcegroups/{outputs.resource_group}"
            f"/workspaces/{outputs.workspace}"
        )
        return self._place(output).replace("azureml://data", f"azureml://{workspace}/data", 1)


def _job_uri(output: JobOutput) -> str:
    """Return the URI by which Azure finds an output, and links the model to its job."""
    root = f"azureml://jobs/{output.writer.name}/outputs/{output.key or 'artifacts'}"
    return f"{root}/paths/{output.path}" if output.path else root


def _short(uri: str | None) -> str | None:
    """Return the id of a workspace's asset as `azureml:NAME:VERSION`, and any other unchanged."""
    match = _ASSET_ID.fullmatch(uri or "")
    return str(Reference(*match.groups())) if match else uri
