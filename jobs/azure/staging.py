"""Put the bytes of a declared data asset where its version points."""

import json
from pathlib import Path

from pydantic import BaseModel

from jobs.azure.blobs import BlobFolder
from jobs.azure.workspace import Workspace
from jobs.data.assets import AssetVersion
from jobs.data.cache import fingerprint, local_source, materialise
from jobs.findings import RefusedError, refusal
from jobs.plan.snapshots import data_version, file_digest
from jobs.plan.tree import data_files
from jobs.progress import Progress

FORMAT_VERSION = 1


class Manifest(BaseModel):
    """Written last, so a version that has one is whole."""

    format_version: int = FORMAT_VERSION
    files: dict[str, str]  # the SHA-256 of each
    sources: list[str]  # the fingerprints that are known to give these files


def stage_asset(
    workspace: Workspace, asset: AssetVersion, home: Path, progress: Progress, *, thorough: bool
) -> bool:
    """Whether anything was uploaded. Unless `thorough`, a large local source isn't read again."""
    folder = workspace.folder(asset.declared.path)
    if asset.declared.source is None:
        require_bytes(folder, asset)
        return False
    # Beside the data rather than in it, where a job would find it.
    manifests = BlobFolder(folder.session, folder.container, f".manifests/{asset.name}")
    manifest_name = f"{asset.declared.version}.json"
    manifest = _read_manifest(manifests, manifest_name, asset)
    # `submit` looks for one blob, and `data push` for each.
    present = folder.list(most=None if thorough else 1)
    is_there = bool(
        manifest and present and (not thorough or manifest.files.keys() <= present.keys())
    )
    source = local_source(asset)
    if is_there and source and not (source.exists() and (thorough or data_version(source))):
        return False
    known_as = fingerprint(asset)
    if is_there and manifest and known_as in manifest.sources:
        return False

    ready = materialise(asset, home, progress)
    files = data_files(ready) if ready.is_dir() else {"": ready}
    if not files:
        raise refusal(str(asset), "Its source has no files. Check it.")
    digests = {name: file_digest(file) for name, file in files.items()}
    if manifest and manifest.files != digests:
        raise _other_bytes(asset, "was staged from other data")
    present = folder.list()
    if others := [name for name, blob in present.items() if blob.sha256 != digests.get(name, "")]:
        raise _other_bytes(asset, f"already holds other data ({others[0] or folder.path})")
    missing = {name: file for name, file in files.items() if name not in present}
    folder.upload(missing, str(asset), progress)
    sources = [*(manifest.sources if manifest else []), known_as]
    manifests.write(
        manifest_name, Manifest(files=digests, sources=sources).model_dump_json().encode()
    )
    return bool(missing)


def require_bytes(folder: BlobFolder, asset: AssetVersion) -> None:
    if not folder.list(most=1):
        raise refusal(
            str(asset),
            f"It has no source, and {asset.declared.path} is empty. Copy the data there, or give "
            "the version a source.",
        )


def _read_manifest(manifests: BlobFolder, name: str, asset: AssetVersion) -> Manifest | None:
    if (data := manifests.read(name)) is None:
        return None
    try:
        if json.loads(data)["format_version"] > FORMAT_VERSION:
            raise refusal(str(asset), "A later release staged it. Upgrade amlstack.")
        return Manifest.model_validate_json(data)
    except (ValueError, KeyError, TypeError):
        return None  # the blobs' own checksums still say what is there


def _other_bytes(asset: AssetVersion, what: str) -> RefusedError:
    return refusal(
        str(asset),
        f"This version {what}, and a version never changes. Declare the source as a new version, "
        "and run `pulumi up`.",
    )
