"""Stage a declared data asset: upload its files to the path that its version points at."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import BaseModel

from jobs.azure._service.blobs import Blob, BlobFolder
from jobs.azure._service.prefetch import Lookup
from jobs.azure._service.workspace import Workspace
from jobs.data.assets import AssetVersion
from jobs.data.cache import files_for, fingerprint, local_source, source_in_place
from jobs.findings import RefusedError, refusal
from jobs.plan._files.data import list_data
from jobs.plan._files.snapshots import Contents, data_version
from jobs.plan._files.tree import name_some
from jobs.progress import Progress

T = TypeVar("T")
FORMAT_VERSION = 1
_MOST_NAMED = 5


class Manifest(BaseModel):
    """The record of a staged version. It is written last, so a version that has one is whole."""

    format_version: int = FORMAT_VERSION
    files: dict[str, str]  # the SHA-256 of each
    sources: list[str]  # the fingerprints that are known to give these files


class _Source(NamedTuple):
    """The files that a source gives, and the fingerprint that it had when it gave them."""

    contents: Contents
    fingerprint: str
    loops: tuple[str, ...]  # the links that were left out, each ending in a slash

    def without_loops(self, files: dict[str, T]) -> dict[str, T]:
        """Leave out what an earlier release staged through a link to a folder above the source."""
        return {name: each for name, each in files.items() if not name.startswith(self.loops)}


class Staging:
    """The staging of one version of a data asset.

    Without `thorough`, a manifest and one blob are taken as proof that the version is staged, and a
    large source isn't read again.
    """

    def __init__(self, workspace: Workspace, asset: AssetVersion, *, thorough: bool) -> None:
        self._workspace, self._asset, self._thorough = workspace, asset, thorough
        self._manifest_name = f"{asset.declared.version}.json"
        self._manifest = functools.cache(self._read_manifest)
        self._all_present = functools.cache(lambda: self._folder.list())
        self._present: Callable[[], dict[str, Blob]] = (
            self._all_present if thorough else functools.cache(lambda: self._folder.list(most=1))
        )
        self._has_files = functools.partial(workspace.look_for_files, asset.declared.path)

    @property
    def _folder(self) -> BlobFolder:
        return self._workspace.folder(self._asset.declared.path)

    @property
    def _manifests(self) -> BlobFolder:
        """The manifests' folder, which is outside the data's so that a job doesn't find it."""
        folder = self._folder
        return BlobFolder(folder.session, folder.container, f".manifests/{self._asset.name}")

    def lookups(self) -> list[Lookup]:
        """Return the lookups that `stage` will make."""
        return [self._present, self._manifest] if self._asset.declared.source else [self._has_files]

    def stage(self, home: Path, progress: Progress) -> bool:
        """Upload the files that are missing, and return whether there were any."""
        asset = self._asset
        if asset.declared.source is None:
            self._check_in_place(progress)
            return False
        if self._is_staged_without_reading():
            return False
        source = self._read_source(home, progress)
        contents, manifest = source.contents, self._manifest()
        is_known = bool(manifest and source.fingerprint in manifest.sources)
        if manifest and source.without_loops(manifest.files) != contents.digests:
            self._refuse_other_files(manifest, source)
            manifest = None  # The blobs are right, so it is written anew.
        if manifest and is_known and self._present() and not self._thorough:
            return False
        present = source.without_loops(self._all_present())
        self._refuse_other_blobs(contents, present, is_known=is_known)
        missing = {name: file for name, file in contents.files.items() if name not in present}
        self._folder.upload(missing, str(asset), progress, contents.digests)
        manifest = manifest or Manifest(files=contents.digests, sources=[])
        if source.fingerprint not in manifest.sources:
            manifest.sources.append(source.fingerprint)
            self._manifests.write(self._manifest_name, manifest.model_dump_json().encode())
        return bool(missing)

    def _check_in_place(self, progress: Progress) -> None:
        """Refuse a version without a source if its path is seen to be empty."""
        asset, has_files = self._asset, self._has_files()
        if has_files is False:
            raise refusal(str(asset), asset.why_empty)
        if has_files is None and self._thorough:
            progress.say(
                f"{asset} wasn't checked, as {asset.declared.path} can't be listed from here. It "
                "is used where it is, so there is nothing to upload."
            )

    def _is_staged_without_reading(self) -> bool:
        """Return whether the manifest is proof enough, with no need for the files themselves."""
        asset, manifest, present = self._asset, self._manifest(), self._present()
        if not manifest or not present:
            return False
        if self._thorough and manifest.files.keys() - present.keys():
            return False
        source = local_source(asset)
        if source and not source.exists():  # Whoever lacks the source uses what is staged.
            if self._thorough:
                files = manifest.files.items()
                self._refuse_changed([n for n, d in files if present[n].sha256 not in (d, None)])
            return True
        if source and not self._thorough and not data_version(source):
            return True  # The source is too large to read at every submission.
        # An earlier release took the fingerprint after the upload, so it may be of other bytes.
        return not source_in_place(asset) and fingerprint(asset) in manifest.sources

    def _read_source(self, home: Path, progress: Progress) -> _Source:
        """Make the version's files and read them, and note what is left out."""
        asset, ready, version = self._asset, source_in_place(self._asset), None
        if ready is None:
            version = fingerprint(asset)
            ready = files_for(asset, version, home, progress)
        data = list_data(ready)
        for note in data.notes(str(asset)):
            progress.say(str(note))
        if not data.files:
            raise refusal(str(asset), "Its source has no files. Check it.")
        contents = Contents.read(data.files if ready.is_dir() else {"": ready})
        loops = tuple(f"{name}/" for name in data.listing.loops)
        return _Source(contents, version or fingerprint(asset, contents), loops)

    def _refuse_other_files(self, manifest: Manifest, source: _Source) -> None:
        """Refuse a source whose files aren't those in the manifest, unless the blobs have them."""
        contents, staged = source.contents, source.without_loops(manifest.files)
        names = sorted(staged | contents.digests)
        different = [name for name in names if staged.get(name) != contents.digests.get(name)]
        if source.fingerprint in manifest.sources:
            # The source changed while an earlier release staged it, perhaps before it was sent.
            present = self._all_present()
            whole = {n for n in contents.files if n in present and present[n].holds(contents, n)}
            self._refuse_changed([name for name in different if name not in whole])
            return
        real = {name: file.resolve() for name, file in contents.files.items()}
        uploaded = {real.get(name) for name in staged}
        if all(name not in staged and real[name] in uploaded for name in different):
            raise self._other_bytes(
                f"was staged incompletely: it lacks {name_some(different, _MOST_NAMED)}. Earlier "
                "releases kept only one of the paths by which links reach a folder",
            )
        raise self._other_bytes("was staged from other data")

    def _refuse_other_blobs(
        self, contents: Contents, present: dict[str, Blob], *, is_known: bool
    ) -> None:
        """Refuse blobs that aren't the source's files.

        If the source `is_known` to have been staged here, blobs that others added are ignored.
        """
        others = [
            name for name, blob in present.items() if blob.sha256 != contents.digests.get(name, "")
        ]
        if others and not is_known:
            what = others[0] or self._folder.path
            raise self._other_bytes(f"already holds other data ({what})")
        self._refuse_changed(
            [
                name
                for name, blob in present.items()
                if blob.sha256 and name in contents.files and not blob.holds(contents, name)
            ]
        )

    def _refuse_changed(self, names: list[str]) -> None:
        """Refuse the version if any files changed while an earlier release uploaded them."""
        if names:
            named = name_some(names, _MOST_NAMED) or "its file"
            what = f"was staged incompletely: {named} changed during the upload"
            raise self._other_bytes(what)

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

    def _other_bytes(self, what: str) -> RefusedError:
        """Return the refusal to put other data under a version that already has some."""
        then = ", and run `pulumi up`" if self._workspace.outputs.made_by_pulumi else ""
        return refusal(
            str(self._asset),
            f"This version {what}, and a version never changes. Declare the source as a new "
            f"version{then}.",
        )
