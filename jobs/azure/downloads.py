"""Fetch a job's files into the layout that a local job has."""

import re
from pathlib import Path

from jobs.azure.blobs import BlobFolder
from jobs.azure.runs import AzureJob
from jobs.azure.workspace import DEFAULT_DATASTORE, Workspace
from jobs.findings import refusal
from jobs.progress import Progress

_AT_THE_TOP = ("azureml-logs", "logs", "outputs", "system_logs", "user_logs")


def download_job(workspace: Workspace, job: AzureJob, target: Path, progress: Progress) -> None:
    found = job.artifacts.list()
    total = sum(blob.size for blob in found.values())
    transfers: list[tuple[BlobFolder, dict[str, Path]]] = [
        (job.artifacts, {name: _artifact_path(target, name) for name in found})
    ]
    for key, output in (job.properties.get("outputs") or {}).items():
        if key == "default":
            continue
        folder = workspace.folder(_output_uri(job.name, key, output))
        found = folder.list()
        if not found:
            progress.say(f"The output '{key}' has no files at {folder.url}.")
        total += sum(blob.size for blob in found.values())
        below = _inside(target, f"named-outputs/{key}")
        transfers.append((folder, {name: _inside(below, name or key) for name in found}))
    if not any(files for _, files in transfers):
        raise refusal(
            job.name, "The job has no files in storage. `amlstack show` says how it ended."
        )
    with progress.transfer(f"Downloading {job.name}", total) as advance:
        for folder, files in transfers:
            folder.download(files, advance)


def _output_uri(job: str, key: str, output: dict[str, str] | None) -> str:
    usual = f"azureml://datastores/{DEFAULT_DATASTORE}/paths/azureml/{job}/{key}/"
    # Azure fills these in when the job runs, and may report the path as it was given.
    names = {"name": job, "output_name": key, "default_datastore": DEFAULT_DATASTORE}
    uri = (output or {}).get("uri") or usual
    return re.sub(r"\$\{\{\s*(\w+)\s*\}\}", lambda match: names.get(match[1], match[0]), uri)


def _artifact_path(target: Path, name: str) -> Path:
    return _inside(target if name.partition("/")[0] in _AT_THE_TOP else target / "artifacts", name)


def _inside(folder: Path, name: str) -> Path:
    """A blob's name may hold `..`, a backslash or a drive, and must stay a name."""
    parts = [part.replace("\\", "%5C").replace(":", "%3A") for part in name.split("/")]
    return folder.joinpath(*(part.replace(".", "%2E") if part == ".." else part for part in parts))
