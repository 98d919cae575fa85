"""List a folder as a job reads it: through its links, but never round a loop."""

import os
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from jobs.findings import refusal

# Links may repeat a folder many times, as cross-validation does. In a maze, the repeats multiply at
# each level. So a listing may be this many times as long as what is on disk, plus an allowance.
MAX_REPEATS, ALWAYS_ALLOWED_ENTRIES = 100, 50_000


@dataclass
class Listing:
    """The entries below a folder, each by its relative path."""

    files: list[str] = field(default_factory=list)
    irregular: list[str] = field(default_factory=list)  # dangling links, pipes and the like
    loops: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)  # folders
    links_above: bool = False  # whether a loop leads up to a folder that isn't itself listed


@dataclass
class _Folder:
    """One folder's own entries, which are read once however many links lead to it."""

    files: list[str] = field(default_factory=list)
    irregular: list[str] = field(default_factory=list)
    subfolders: dict[str, str] = field(default_factory=dict)  # the real path of each

    def __len__(self) -> int:
        return len(self.files) + len(self.irregular) + len(self.subfolders)


def is_loop(real: str, real_parents: Iterable[str]) -> bool:
    """Return whether a folder is, or contains, one of the folders through which it was reached."""
    prefix = real.removesuffix(os.sep) + os.sep
    return any(parent == real or parent.startswith(prefix) for parent in real_parents)


def list_folder(root: Path, without: Collection[str], most: int = sys.maxsize) -> Listing:
    """List all below `root` but the folders named in `without`. Stop soon after `most` files.

    A folder that is reached twice is listed under both paths. A maze of links is refused.
    """
    listing = Listing()
    for prefix, folder in _reach_folders(root, without, most, listing):
        if len(listing.files) > most:
            break
        listing.files += (prefix + name for name in folder.files)
        listing.irregular += (prefix + name for name in folder.irregular)
    return listing


def _reach_folders(
    root: Path, without: Collection[str], most: int, listing: Listing
) -> list[tuple[str, _Folder]]:
    """Return each path to a folder, and add to `listing` those that can't be entered.

    Files are only counted here, so that a maze is refused before they are multiplied.
    """
    known: dict[str, _Folder] = {}
    reached: list[tuple[str, _Folder]] = []
    files, entries_left = 0, ALWAYS_ALLOWED_ENTRIES
    waiting: list[tuple[str, tuple[str, ...]]] = [("", (os.path.realpath(root),))]
    while waiting and files <= most:
        prefix, real_parents = waiting.pop()
        real = real_parents[-1]
        if real not in known:
            try:
                known[real] = _read_folder(real, without)
            except (PermissionError, FileNotFoundError, NotADirectoryError):
                listing.unreadable.append(prefix.removesuffix("/") or ".")
                continue
            files += len(known[real].files)
            entries_left += MAX_REPEATS * len(known[real])
        folder = known[real]
        entries_left -= len(folder)
        if entries_left < 0:
            raise refusal(
                str(root),
                f"Links in {root} lead to the same folders by so many paths that following them "
                f"all would give over {MAX_REPEATS} times as many entries as are on disk. Remove "
                f"some links, such as those on the way to {Path(prefix)}.",
            )
        reached.append((prefix, folder))
        for name, target in reversed(folder.subfolders.items()):
            if is_loop(target, real_parents):
                listing.loops.append(prefix + name)
                listing.links_above |= target not in real_parents
            else:
                waiting.append((f"{prefix}{name}/", (*real_parents, target)))
    return reached


def _read_folder(real: str, without: Collection[str]) -> _Folder:
    folder = _Folder()
    with os.scandir(real) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            is_link = entry.is_symlink()
            if is_link and not os.access(entry.path, os.F_OK):
                folder.irregular.append(entry.name)
            elif not entry.is_dir():
                (folder.files if entry.is_file() else folder.irregular).append(entry.name)
            elif entry.name not in without:
                target = os.path.realpath(entry.path) if is_link else entry.path
                folder.subfolders[entry.name] = target
    return folder
