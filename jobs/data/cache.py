"""Make an asset's files from its source once, and keep them in amlstack's home folder."""

import shutil
from pathlib import Path

from filelock import FileLock

from infra.config.data import is_url
from jobs import settings
from jobs.data.assets import AssetVersion
from jobs.data.packing import is_archive, is_packed, pack_images, unpack
from jobs.findings import refusal
from jobs.plan._files.snapshots import file_digest, tree_version, version_of
from jobs.plan._files.tree import data_files
from jobs.progress import Progress


def local_source(asset: AssetVersion) -> Path | None:
    """Return the path of an asset's source, unless that is a URL or in the datastore."""
    source = asset.declared.source
    return asset.project / Path(source).expanduser() if source and not is_url(source) else None


def fingerprint(asset: AssetVersion) -> str:
    """Return a version of the source's content, from its bytes, its checksum or else its URL."""
    path, declared = local_source(asset), asset.declared
    if path is None:
        return version_of([asset.format, declared.sha256 or declared.source])
    if not path.exists():
        raise refusal(str(asset), f"Its source {path} isn't on this machine. Copy it there.")
    if path.is_dir():
        return version_of([asset.format, tree_version(data_files(path))])
    digest = file_digest(path)
    if declared.sha256 and digest != declared.sha256:
        raise refusal(
            str(asset),
            f"{path} has the SHA-256 {digest}, but the stack declares {declared.sha256}. "
            "If the data has changed, declare it as a new version.",
        )
    return version_of([asset.format, digest])


def materialise(asset: AssetVersion, home: Path, progress: Progress) -> Path:
    """Return the file or folder that a job gets for an asset, fetching and packing it if needed."""
    source, url = local_source(asset), asset.declared.source
    if url is None:
        raise refusal(str(asset), "It has no source, so it is only in the datastore.")
    folder = settings.home_folder(home, "data") / f"{asset.name[:60]}-{fingerprint(asset)}"
    ready = folder / "ready"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / ".lock"):
        if ready.exists():
            return ready
        name = source.name if source else url.partition("?")[0].rpartition("/")[2]
        if source is None:
            from jobs.data.download import download  # requests takes a while to import

            source = folder / "download" / _file_name(asset, name)
            source.parent.mkdir(exist_ok=True)
            download(url, source, asset.declared.sha256, progress)
        if asset.format == "file":
            if source.is_dir():
                raise refusal(str(asset), f"{source} is a folder. Declare `format: folder`.")
            return source
        if asset.format == "images" and not is_packed(source):
            pack_images(source, ready, url, progress)
        elif source.is_dir():
            return source
        else:
            partial = folder / "partial"
            shutil.rmtree(partial, ignore_errors=True)
            if is_archive(name):
                unpack(source, partial, url)
            else:
                partial.mkdir()
                shutil.copyfile(source, partial / source.name)
            partial.rename(ready)
        shutil.rmtree(folder / "download", ignore_errors=True)
    return ready


def _file_name(asset: AssetVersion, from_url: str) -> str:
    """Return a safe name for an asset's download."""
    name = asset.declared.path.rpartition("/")[2] or from_url
    safe = "".join(char if char.isalnum() or char in "._-" else "_" for char in name)
    return safe.strip(".") or "data"
