"""Choose the files of local data, and say what is left out of its version and its upload.

Ignore files don't apply, since they often ignore all data.
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from jobs.findings import Finding, Findings, Level, RefusedError
from jobs.plan._files.ignore import CLUTTER, is_never_data
from jobs.plan._files.links import Listing, list_folder
from jobs.plan._files.tree import Tree, name_some

# Past this, reading a data folder would hold up the start of a job.
MAX_VERSIONED_FILES = 100_000


@dataclass(frozen=True)
class LocalData:
    """What is at the path of a local input, or of an asset's files."""

    root: Path
    files: Tree
    secrets: Tree = field(default_factory=dict)  # A local job reads these, but they are never sent.
    listing: Listing = field(default_factory=Listing)

    @property
    def has_too_many_files(self) -> bool:
        """Whether it has too many files to be looked through each time that a job is planned."""
        return len(self.listing.files) > MAX_VERSIONED_FILES

    def notes(self, where: str) -> list[Finding]:
        """Return a note for each kind of entry that is left out."""
        listing = self.listing
        kinds = [
            ("named like secrets", set(map(_secret_part, self.secrets)), "Rename any that is data"),
            ("dangling links or special files", listing.irregular, "Fix or remove them"),
            ("links to a folder that contains them", listing.loops, "Link to what the job needs"),
            ("folders that can't be read", listing.unreadable, "Check their permissions"),
        ]
        return [
            Finding(
                Level.NOTE,
                where,
                f"Left out of the version and the upload of {self.root}, as they are {kind}: "
                f"{name_some(sorted(names))}. {remedy}.",
            )
            for kind, names, remedy in kinds
            if names
        ]


def list_data(root: Path, *, quickly: bool = False) -> LocalData:
    """Return the data at a path. `quickly` stops once it has too many files to get a version."""
    if not root.is_dir():
        return LocalData(root, {root.name: root} if root.is_file() else {})
    listing = list_folder(root, CLUTTER, MAX_VERSIONED_FILES if quickly else sys.maxsize)
    data = LocalData(root, {}, {}, listing)
    for name in listing.files:
        if name.rpartition("/")[2] not in CLUTTER:
            (data.secrets if _secret_part(name) else data.files)[name] = root / name
    return data


def data_files(root: Path) -> Tree:
    """Return the files at a path that get a version and are uploaded."""
    return list_data(root).files


def check_data(root: Path, where: str, findings: Findings) -> None:
    """Refuse a maze of links, warn of data with no files, and note what is left out.

    Data with very many files gets its notes only when it is uploaded.
    """
    try:
        data = list_data(root, quickly=True)
    except RefusedError as refused:
        findings.refuse(where, refused.findings[0].message)
        return
    except OSError:  # A local job may not need what can't be listed, and an upload reports it.
        return
    if not data.has_too_many_files:
        findings.extend(data.notes(where))
    if not data.files and not data.has_too_many_files:
        findings.warn(
            where, f"{root} has no files to upload, so on Azure its path won't exist. Check it."
        )


def _secret_part(name: str) -> str:
    """Return a relative path up to its first part that is named like a secret, or else ""."""
    parts = name.split("/")
    for count, part in enumerate(parts, start=1):
        if is_never_data(part):
            return "/".join(parts[:count])
    return ""
