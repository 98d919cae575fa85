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

_STRAYS = "left-behind"


def collect(folder: JobFolder) -> list[str]:
    """Also removes the working folders. Returns warnings."""
    working = folder.path / "nodes"
    job = folder.single_plan().job
    moves = []
    for node in _nodes(folder):
        for name in COLLECTED:
            if job.code:
                _drop_untouched(node / "code" / name, Path(job.code, name))
            moves.append((node / "code" / name, folder.path / name, node.name))
        for upload in node.glob(f"{NAMED_OUTPUTS}/*"):
            moves.append((upload, folder.path / NAMED_OUTPUTS / upload.name, node.name))
    for root in [*folder.path.glob(f"{NAMED_OUTPUTS}/*"), *(source for source, _, _ in moves)]:
        _settle_links(root, working)
    clashes = [aside for move in moves for aside in _merge(*move)]
    warnings = _keep_strays(folder, Path(str(job.code))) if launches_a_script(job) else []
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


def _nodes(folder: JobFolder) -> list[Path]:
    return sorted(folder.path.glob("nodes/*"), key=lambda path: int(path.name))


def _keep_strays(folder: JobFolder, snapshot: Path) -> list[str]:
    """A script that wasn't written for Azure saves its model wherever it likes."""
    kept = folder.path / _STRAYS
    for node in _nodes(folder):
        code = node / "code"
        _drop_untouched(code, snapshot)
        for unwanted in (*(code / name for name in COLLECTED), *code.rglob("__pycache__")):
            shutil.rmtree(unwanted, ignore_errors=True)
        if any(_files(code)):
            list(_merge(code, kept, node.name))
    if not (names := sorted(entry.name for entry in kept.glob("*"))):
        return []
    return [
        f"The script wrote {', '.join(names[:5])} outside outputs/, where Azure keeps nothing. "
        f"Here the files are in {kept}. Write results to outputs/, and checkpoints to an --output."
    ]


def _drop_untouched(root: Path, in_snapshot: Path) -> None:
    """What came with the code, from a run by hand, is no result of this job."""
    if root.is_symlink():
        return
    for relative in _files(in_snapshot):
        copy, original = root / relative, in_snapshot / relative
        if copy.is_file() and copy.stat().st_mtime_ns == original.stat().st_mtime_ns:
            copy.unlink()


def _settle_links(root: Path, working: Path) -> None:
    """Make each link outlive the job's temporary paths, and survive a download."""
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
    """Yields the files that had to be put aside."""
    target.mkdir(parents=True, exist_ok=True)
    for relative in list(_files(source)):
        file, destination = source / relative, target / relative
        if _is_taken(destination, target):
            if _is_same(file, destination):
                continue
            destination = target / f"node_{node}" / relative
            yield destination
        destination.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():  # what it points to isn't ours to move
            shutil.copy2(file, destination, follow_symlinks=False)
        else:
            file.rename(destination)


def _files(root: Path, below: Path = Path()) -> Iterator[Path]:
    """Files and links, without pipes, sockets and links to nothing."""
    folder = root / below
    if not folder.is_dir():
        return
    if not root.is_symlink():  # a job may leave a folder read-only
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            yield from _files(root, below / entry.name)
        elif entry.is_file() or entry.is_dir():
            yield below / entry.name


def _is_taken(path: Path, root: Path) -> bool:
    parents = (p for p in path.parents if p.is_relative_to(root) and p != root)
    return os.path.lexists(path) or any(p.is_file() or p.is_symlink() for p in parents)


def _is_same(first: Path, second: Path) -> bool:
    if first.is_symlink() or second.is_symlink():
        return first.is_symlink() and second.is_symlink() and first.readlink() == second.readlink()
    return second.is_file() and filecmp.cmp(first, second, shallow=False)
