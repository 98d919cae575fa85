"""Do each side's work against the stand-in, in a process that has finished its imports."""

import contextlib
import io
import os
from collections.abc import Callable
from pathlib import Path

from azure.ai.ml import MLClient, load_job
from azure.ai.ml._artifacts._blob_storage_helper import BlobStorageClient

from benchmarks.harness import seconds
from jobs.azure._service.cloud import current_cloud
from jobs.azure._service.login import Login
from jobs.cli.main import main


def enter(folder: Path, variables: dict[str, str]) -> None:
    os.chdir(folder)
    for name in [name for name in os.environ if name.startswith(("AZURE", "AMLSTACK"))]:
        del os.environ[name]  # so that the only login is the stand-in's
    os.environ.update(variables)


def _quietly(work: Callable[[], object]) -> float:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return seconds(work)


def ours(*arguments: str) -> float:
    def run() -> None:
        status = main([*arguments, "--stack-outputs", "outputs.json"])
        if status:
            raise RuntimeError(f"amlstack {' '.join(arguments)} ended with {status}")

    return _quietly(run)


def sdk_submit(subscription: str, group: str, workspace: str) -> float:
    cloud = current_cloud()
    metadata = cloud.model_dump(exclude={"blob_endpoint"}) | {"storage_endpoint": "invalid"}

    def run() -> None:
        login = Login(cloud, None)
        client = MLClient(
            login,
            subscription,
            group,
            workspace,
            cloud="stand-in",
            cloud_metadata=metadata,
            enable_telemetry=False,
        )
        client.jobs.create_or_update(load_job("job.yml"))

    return _quietly(run)


def sdk_upload(folder: str, signed_url: str) -> float:
    """Time the SDK's upload of a local folder, without the hashing that comes before it."""
    return _quietly(lambda: BlobStorageClient(None, signed_url).upload(folder, "images", "1"))  # type: ignore[arg-type]
