"""Fetch a job's files into the layout that a local job has."""

from collections.abc import Mapping
from pathlib import Path

from jobs.azure._results.job import SubmittedJob
from jobs.azure._service.blobs import BlobFolder
from jobs.azure._service.signing import is_denial
from jobs.azure._service.workspace import Workspace
from jobs.backend import UnreachableError
from jobs.findings import RefusedError, refusal
from jobs.progress import Progress

# These folders of a job's artifacts keep their place. All else goes below artifacts/.
_AT_THE_TOP = ("azureml-logs", "logs", "outputs", "system_logs", "user_logs")


def download_job(
    workspace: Workspace,
    job: SubmittedJob,
    writers: Mapping[str, tuple[SubmittedJob, str]],
    target: Path,
    progress: Progress,
) -> None:
    """Download a job's artifacts and named outputs into `target`.

    For each named output, `writers` has the run that wrote it, and the output's key in that run.
    """
    found = job.artifacts.list()
    total = sum(blob.size for blob in found.values())
    transfers: list[tuple[BlobFolder, dict[str, Path]]] = [
        (job.artifacts, {name: _artifact_path(target, name) for name in found})
    ]
    for key, (writer, output) in writers.items():
        folder = None
        try:
            folder = workspace.folder(writer.output_uri(output))
            found = folder.list()
        except UnreachableError:
            raise
        except RefusedError as refused:
            # A team's jobs may write where only its clusters can read.
            if folder and (workspace.outputs.made_by_pulumi or not is_denial(refused)):
                raise
            progress.say(f"The output '{key}' is left out. {refused.findings[0].message}")
            continue
        if not found:
            progress.say(f"The output '{key}' has no files at {folder.url}.")
        total += sum(blob.size for blob in found.values())
        below = _inside(target, f"named-outputs/{key}")
        transfers.append((folder, {name: _inside(below, name or key) for name in found}))
    must_have_files = job.description.runs_a_command and not job.description.parent
    if must_have_files and not any(files for _, files in transfers):
        raise refusal(
            job.name, "The job has no files in storage. `amlstack show` says how it ended."
        )
    with progress.transfer(f"Downloading {job.name}", total) as advance:
        for folder, files in transfers:
            folder.download(files, advance)


def _artifact_path(target: Path, name: str) -> Path:
    return _inside(target if name.partition("/")[0] in _AT_THE_TOP else target / "artifacts", name)


def _inside(folder: Path, name: str) -> Path:
    """Return a blob's path in a folder, escaping any `..`, backslash or drive in its name."""
    parts = [part.replace("\\", "%5C").replace(":", "%3A") for part in name.split("/")]
    return folder.joinpath(*(part.replace(".", "%2E") if part == ".." else part for part in parts))
