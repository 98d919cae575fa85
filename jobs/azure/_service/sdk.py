"""Make jobs and environments with azure-ai-ml, whose loader has the last word on a job file."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from azure.ai.ml import MLClient, load_environment, load_job
from azure.ai.ml.exceptions import MlException
from marshmallow import ValidationError

from jobs.azure._service.session import RETRIES
from jobs.azure._service.workspace import Workspace
from jobs.findings import RefusedError, refusal
from jobs.plan._files.snapshots import version_of
from jobs.plan.job_file import dump_yaml

T = TypeVar("T")

logging.getLogger("azure.ai.ml").setLevel(logging.ERROR)  # it remarks on each experimental class


def check_job(data: dict[str, Any]) -> None:
    _load(load_job, data)


def create_job(workspace: Workspace, data: dict[str, Any]) -> dict[str, Any] | None:
    """Returns Azure's reply.

    All that it names must be in Azure already, or the SDK would upload it in its own way.
    """
    replies = {}

    def keep(reply: Any) -> None:
        replies[reply.http_request.url.partition("?")[0].rpartition("/")[2]] = reply.http_response

    client = _client(workspace, raw_response_hook=keep)
    # Loaded anew for each try, as the SDK changes the object that it is given.
    try:
        workspace.session.call(
            "create the job",
            lambda: client.jobs.create_or_update(_load(load_job, data)),
        )
    except MlException as error:  # it checks a pipeline only now
        raise _refusal(error) from None
    return dict(replies[data["name"]].json()) if data["name"] in replies else None


def create_environment(workspace: Workspace, data: dict[str, Any]) -> None:
    workspace.session.call(
        "register the environment",
        lambda: _client(workspace).environments.create_or_update(_load(load_environment, data)),
    )


def _load(loader: Callable[[Path], T], data: dict[str, Any]) -> T:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "plan.yml")
        file.write_text(dump_yaml(data), encoding="utf-8")
        try:
            return loader(file)
        except (ValidationError, MlException) as error:
            raise _refusal(error) from None


def _refusal(error: Exception) -> RefusedError:
    return refusal("", f"azure-ai-ml refuses the job: {' '.join(str(error).split())[:600]}")


def _client(workspace: Workspace, **options: Any) -> MLClient:
    cloud, outputs = workspace.session.cloud, workspace.outputs
    # All six keys, or the SDK would ask the public cloud for them. It never reaches storage for us.
    metadata = cloud.model_dump(exclude={"blob_endpoint"}) | {"storage_endpoint": "invalid"}
    return MLClient(
        workspace.session.login,
        outputs.subscription_id,
        outputs.resource_group,
        outputs.workspace,
        cloud=f"amlstack-{version_of(metadata)}",  # a name can be given endpoints only once
        cloud_metadata=metadata,
        enable_telemetry=False,
        **RETRIES,
        **options,
    )
