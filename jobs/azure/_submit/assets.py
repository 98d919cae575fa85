"""Stage a declared data asset: upload its files to the path that its version points at."""

import functools
import json
from pathlib import Path

from pydantic import BaseModel

from jobs.azure._service.blobs import BlobFolder
from jobs.azure._service.prefetch import Lookup
from jobs.azure._service.workspace import Workspace
from jobs.data.assets import AssetVersion
from jobs.data.cache import fingerprint, local_source, materialise
from jobs.findings import RefusedError, refusal
from jobs.plan._files.snapshots import data_version, file_digest
from jobs.plan._files.tree import data_files
from jobs.progress import Progress

FORMAT_VERSION = 1


class Manifest(BaseModel):
    """The record of a staged version. It is written last, so a version that has one is whole."""

    format_version: int = FORMAT_VERSION
    files: dict[str, str]  # the SHA-256 of each
    sources: list[str]  # the fingerprints that are known to give these files


class Staging:
    """The staging of one version of a data asset.

    Unless it is `thorough`, it takes a manifest and one blob as proof that the version is staged,
    and doesn't read a large source again.
    """

    def __init__(self, workspace: Workspace, asset: AssetVersion, *, thorough: bool) -> None:
        self._asset, self._thorough = asset, thorough
        self._folder = folder = workspace.folder(asset.declared.path)
        # The manifest is kept outside the data's folder, so that a job doesn't find it there.
        self._manifests = BlobFolder(folder.session, folder.container, f".manifests/{asset.name}")
        self._manifest_name = f"{asset.declared.version}.json"
        self._manifest = functools.cache(self._read_manifest)
        self._present = functools.cache(lambda: folder.list(most=None if thorough else 1))

    def lookups(self) -> list[Lookup]:
        """Return the lookups that `stage` will make."""
        return [self._present, *([self._manifest] if self._asset.declared.source else [])]

    def stage(self, home: Path, progress: Progress) -> bool:
        """Upload the files that are missing, and return whether there were any."""
        asset, folder = self._asset, self._folder
        if asset.declared.source is None and not self._present():
            raise refusal(
                str(asset),
                f"It has no source, and {asset.declared.path} is empty. Copy the data there, or "
                "give the version a source.",
            )
        if asset.declared.source is None or self._is_staged():
            return False
        ready, manifest = materialise(asset, home, progress), self._manifest()
        files = data_files(ready) if ready.is_dir() else {"": ready}
        if not files:
            raise refusal(str(asset), "Its source has no files. Check it.")
        digests = {name: file_digest(file) for name, file in files.items()}
        if manifest and manifest.files != digests:
            raise _other_bytes(asset, "was staged from other data")
        present = folder.list()
        others = [name for name, blob in present.items() if blob.sha256 != digests.get(name, "")]
        if others:
            raise _other_bytes(asset, f"already holds other data ({others[0] or folder.path})")
        missing = {name: file for name, file in files.items() if name not in present}
        folder.upload(missing, str(asset), progress)
        sources = [*(manifest.sources if manifest else []), fingerprint(asset)]
        written = Manifest(files=digests, sources=sources).model_dump_json()
        self._manifests.write(self._manifest_name, written.encode())
        return bool(missing)

    def _is_staged(self) -> bool:
        manifest, present = self._manifest(), self._present()
        if not manifest or not present:
            return False
        if self._thorough and manifest.files.keys() - present.keys():
            return False
        source = local_source(self._asset)
        if source and not source.exists():
            return True  # Whoever lacks the source uses what is staged.
        if source and not self._thorough and not data_version(source):
            return True  # The source is too large to read at every submission.
        return fingerprint(self._asset) in manifest.sources

    def _read_manifest(self) -> Manifest | None:
        data = self._manifests.read(self._manifest_name)
        if data is None:
            return None
        try:
            if json.loads(data)["format_version"] > FORMAT_VERSION:
                raise refusal(str(self._asset), "A later release staged it. Upgrade amlstack.")
            return Manifest.model_validate_json(data)
        except (ValueError, KeyError, TypeError):
            return None  # The blobs' own checksums still say what is there.


def _other_bytes(asset: AssetVersion, what: str) -> RefusedError:
    """Return the refusal to put other data under a version that already has some."""
    return refusal(
        str(asset),
        f"This version {what}, and a version never changes. Declare the source as a new version, "
        "and run `pulumi up`.",
    )
