"""Gather what the nodes wrote into the job's folder, losing nothing."""

import filecmp
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from jobs.local._nodes.folders import COLLECTED
from jobs.local.store import NAMED_OUTPUTS, JobFolder
from jobs.spec.script import launches_a_script

_LEFT_BEHIND = "left-behind"  # the folder for what a script wrote outside outputs/ and logs/


def collect(folder: JobFolder) -> list[str]:
    """Move the nodes' results to the job's folder, remove their folders, and return warnings."""
    working = folder.path / "nodes"
    job = folder.single_plan().job
    moves = []
    for node in _node_folders(folder):
        for name in COLLECTED:
            if job.code:
                _drop_unchanged(node / "code" / name, Path(job.code, name))
            moves.append((node / "code" / name, folder.path / name, node.name))
        for upload in node.glob(f"{NAMED_OUTPUTS}/*"):
            moves.append((upload, folder.path / NAMED_OUTPUTS / upload.name, node.name))
    for root in [*folder.path.glob(f"{NAMED_OUTPUTS}/*"), *(source for source, _, _ in moves)]:
        _repair_links(root, working)
    clashes = [aside for move in moves for aside in _merge(*move)]
    warnings = _keep_left_behind(folder, Path(str(job.code))) if launches_a_script(job) else []
    shutil.rmtree(working, ignore_errors=True)
    if not clashes:
        return warnings
    return [
        *warnings,
        f"Several nodes wrote different files of one name, {len(clashes)} in all. The first "
        "node's has the name, and the others are kept as in "
        f"{clashes[0].relative_to(folder.path)}. Write from rank 0 alone, as on Azure one may "
        "replace the other.",
    ]


def _node_folders(folder: JobFolder) -> list[Path]:
    return sorted(folder.path.glob("nodes/*"), key=lambda path: int(path.name))


def _keep_left_behind(folder: JobFolder, snapshot: Path) -> list[str]:
    """Keep the files that a script wrote beside its code, and return a warning if there are any.

    A script that wasn't written for Azure saves its model wherever it likes.
    """
    kept = folder.path / _LEFT_BEHIND
    for node in _node_folders(folder):
        code = node / "code"
        _drop_unchanged(code, snapshot)
        for unwanted in (*(code / name for name in COLLECTED), *code.rglob("__pycache__")):
            shutil.rmtree(unwanted, ignore_errors=True)
        if any(_files(code)):
            list(_merge(code, kept, node.name))
    names = sorted(entry.name for entry in kept.glob("*"))
    if not names:
        return []
    return [
        f"The script wrote {', '.join(names[:5])} outside outputs/, where Azure keeps nothing. "
        f"Here the files are in {kept}. Write results to outputs/, and checkpoints to an --output."
    ]


def _drop_unchanged(root: Path, in_snapshot: Path) -> None:
    """Delete the files that came with the code and weren't changed, as they are no results."""
    if root.is_symlink():
        return
    for relative in _files(in_snapshot):
        copy, original = root / relative, in_snapshot / relative
        if copy.is_file() and copy.stat().st_mtime_ns == original.stat().st_mtime_ns:
            copy.unlink()


def _repair_links(root: Path, working: Path) -> None:
    """Rewrite each link so that it outlives the job's temporary paths and survives a download.

    A link within `root` becomes relative, and one to elsewhere in a working folder becomes a copy.
    """
    if root.is_symlink():
        return
    for link in [root / relative for relative in _files(root) if (root / relative).is_symlink()]:
        target = link.resolve()
        link.unlink()
        if target.is_relative_to(root):
            link.symlink_to(os.path.relpath(target, link.parent))
        elif not target.is_relative_to(working) or link.is_relative_to(target):
            link.symlink_to(target)
        elif target.is_dir():
            shutil.copytree(target, link, symlinks=True)
        else:
            shutil.copy2(target, link)


def _merge(source: Path, target: Path, node: str) -> Iterator[Path]:
    """Move a node's files into `target`, and yield those that were put aside for a name clash."""
    target.mkdir(parents=True, exist_ok=True)
    for relative in list(_files(source)):
        file, destination = source / relative, target / relative
        if _is_taken(destination, target):
            if _is_same(file, destination):
                continue
            destination = target / f"node_{node}" / relative
            yield destination
        destination.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():  # What it points to isn't ours to move.
            shutil.copy2(file, destination, follow_symlinks=False)
        else:
            file.rename(destination)


def _files(root: Path, below: Path = Path()) -> Iterator[Path]:
    """Yield the relative path of each file and link, leaving out pipes, sockets and dead links."""
    folder = root / below
    if not folder.is_dir():
        return
    if not root.is_symlink():  # A job may leave a folder read-only.
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            yield from _files(root, below / entry.name)
        elif entry.is_file() or entry.is_dir():
            yield below / entry.name


def _is_taken(path: Path, root: Path) -> bool:
    """Return whether a path exists, or a file or a link stands where it needs a folder."""
    parents = (p for p in path.parents if p.is_relative_to(root) and p != root)
    return os.path.lexists(path) or any(p.is_file() or p.is_symlink() for p in parents)


def _is_same(first: Path, second: Path) -> bool:
    if first.is_symlink() or second.is_symlink():
        return first.is_symlink() and second.is_symlink() and first.readlink() == second.readlink()
    return second.is_file() and filecmp.cmp(first, second, shallow=False)
