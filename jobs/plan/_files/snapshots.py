"""Version files by their content, and keep a copy of each version."""

import contextlib
import hashlib
import json
import shutil
import stat
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from jobs import settings
from jobs._claims import claim
from jobs.findings import RefusedError, refusal
from jobs.plan._files.data import list_data
from jobs.plan._files.tree import Tree, all_files

VERSION_LENGTH = 20
# Past this, reading a data folder would hold up the start of a job.
MAX_VERSIONED_BYTES = 2 * 10**9
Role = Literal["code", "environment"]  # what a staged folder is to a job


@dataclass(frozen=True)
class Contents:
    """The files' digests and sizes when they were versioned, which an upload has to match."""

    files: Tree
    digests: dict[str, str]  # the SHA-256 of each
    sizes: dict[str, int]
    version: str

    @classmethod
    def read(cls, tree: Tree) -> Self:
        digests, sizes = {}, {}
        for name, file in tree.items():
            with file.open("rb") as stream:
                digests[name] = hashlib.file_digest(stream, "sha256").hexdigest()
                sizes[name] = stream.tell()
        version = version_of({name: [digests[name], is_executable(tree[name])] for name in tree})
        return cls(tree, digests, sizes, version)

    def renamed(self, rename: Callable[[str], str]) -> Self:
        """Return the same version, with its files under other names."""
        return type(self)(
            {rename(name): file for name, file in self.files.items()},
            {rename(name): digest for name, digest in self.digests.items()},
            {rename(name): size for name, size in self.sizes.items()},
            self.version,
        )


def changed_meanwhile(path: Path) -> RefusedError:
    """Return the refusal of a file or a folder that no longer matches the version that it got."""
    return refusal(
        str(path),
        "It changed while amlstack was reading it. Wait until nothing writes to it, and try again.",
    )


def version_of(value: object) -> str:
    """Return a version that is computed from any value that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:VERSION_LENGTH]


def tree_version(tree: Tree) -> str:
    """Return a version from the files' relative paths, bytes and executable bits alone."""
    return Contents.read(tree).version


def data_version(path: Path) -> str | None:
    """Return a local input's version, or None if it is too large or can't be read."""
    try:
        data = list_data(path, quickly=True)
        if data.has_too_many_files:
            return None
        if sum(file.stat().st_size for file in data.files.values()) > MAX_VERSIONED_BYTES:
            return None
        return tree_version(data.files)
    except (OSError, RefusedError):
        return None


def stage(tree: Tree, home: Path) -> Path:
    """Copy the files to a folder that is named by their version, and return that folder."""
    from filelock import FileLock  # It is slow to import, and `check` stages nothing.

    snapshots = settings.home_folder(home, "snapshots")
    known = snapshots / tree_version(tree)
    claim(known)
    if is_intact(known):
        return known
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=snapshots) as scratch:
        copy = Path(scratch, "copy")
        copy.mkdir()
        for name, file in tree.items():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy / name)
            (copy / name).chmod(0o755 if is_executable(file) else 0o644)
        # The version is taken from the copy, as a file may have been edited since it was read.
        target = snapshots / tree_version({name: copy / name for name in tree})
        if target != known:
            claim(target)
        with FileLock(snapshots / ".lock"):
            if not is_intact(target):
                shutil.rmtree(target, ignore_errors=True)
                copy.rename(target)
    return target


def role_marker(staged: Path, role: Role) -> Path:
    """Return the empty file whose presence says that a folder was staged in this role."""
    return staged.with_name(f".{staged.name}.{role}")


def mark_role(staged: Path, role: Role) -> None:
    """Record what a folder was staged as, since `clean` frees an environment's only on request."""
    with contextlib.suppress(OSError):  # `clean` then judges by the folder's files.
        role_marker(staged, role).touch()


def is_intact(snapshot: Path) -> bool:
    """Return whether a staged snapshot exists, and still holds what its name says."""
    return snapshot.is_dir() and tree_version(all_files(snapshot)) == snapshot.name


def file_digest(file: Path) -> str:
    """Return a file's SHA-256, in hexadecimal."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def is_executable(file: Path) -> bool:
    """Return whether a file's owner may execute it, which is the one mode that snapshots keep."""
    return bool(file.stat().st_mode & stat.S_IXUSR)
