"""Fetch a job's files into the layout that a local job has."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from infra.config.data import BUILT_IN_DATASTORES
from jobs.azure._results.job import SubmittedJob
from jobs.azure._service.blobs import Blob, BlobFolder
from jobs.azure._service.session import GET_PAST_FIREWALL, is_denial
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
        folder, uri = None, writer.output_uri(output)
        try:
            folder = workspace.folder(uri)
            found = _list_output(workspace, uri)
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


def _list_output(workspace: Workspace, uri: str) -> dict[str, Blob]:
    """Return an output's files, less the empty blobs with which some tools stand for folders."""
    try:
        found = workspace.folder(uri).list()
    except RefusedError as refused:
        remedy = _how_to_get_in(workspace, uri, refused) if is_denial(refused) else None
        if not remedy:
            raise
        raise refusal("", f"Azure refused to list {uri}. {remedy}") from refused.__cause__
    folders = {parent for name in found for parent in PurePosixPath(name).parents}
    return {
        name: blob
        for name, blob in found.items()
        if blob.size or PurePosixPath(name) not in folders
    }


def _how_to_get_in(workspace: Workspace, uri: str, refused: RefusedError) -> str | None:
    """Return the remedy for a denial in another storage account than the workspace's own.

    The session's remedies are about the workspace's account, and would change nothing here.
    """
    name, store = workspace.locate(uri).datastore, workspace.datastore_of(uri)
    code = getattr(refused.__cause__, "error_code", None)
    if name in BUILT_IN_DATASTORES:
        return None
    if code == "AuthorizationFailure":
        return (
            f"The firewall of the account {store.account_name} doesn't admit your address. "
            f"{GET_PAST_FIREWALL}."
        )
    # Submitters get their role on a datastore of the config from the stack, as the session says.
    is_explained = store.has_secrets or name in workspace.outputs.datastores
    if is_explained or code != "AuthorizationPermissionMismatch":
        return None
    return (
        f"You lack a role. Ask the owner of the account {store.account_name} for Storage Blob Data "
        f"Reader on its container {store.container_name or store.filesystem}."
    )


def _artifact_path(target: Path, name: str) -> Path:
    return _inside(target if name.partition("/")[0] in _AT_THE_TOP else target / "artifacts", name)


def _inside(folder: Path, name: str) -> Path:
    """Return a blob's path in a folder, escaping any `..`, backslash or drive in its name."""
    parts = [part.replace("\\", "%5C").replace(":", "%3A") for part in name.split("/")]
    return folder.joinpath(*(part.replace(".", "%2E") if part == ".." else part for part in parts))
