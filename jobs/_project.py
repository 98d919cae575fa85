"""Find the project that the current folder is a part of."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

# In a worktree or a submodule, `.git` is a file.
_MARKS_OF_A_ROOT = (".git", ".hg", "Pulumi.yaml", "pyproject.toml", "setup.py")
# A project's subfolders often have these too, as a build context does.
_WEAK_MARKS = ("requirements.txt", "environment.yml", "environment.yaml")
_PERSONAL_FOLDERS = ("Desktop", "Documents", "Downloads")


def project_root() -> Path | None:
    """Return the top of the project that the current folder is in, if anything marks it.

    That is the nearest folder that is a repository, a Python package or a Pulumi project. If there
    is none, it is the outermost that lists packages.
    """
    folders = list(_possible_roots())
    for marks, candidates in ((_MARKS_OF_A_ROOT, folders), (_WEAK_MARKS, folders[::-1])):
        for folder in candidates:
            if any(os.path.lexists(folder / name) for name in marks):
                return folder
    return None


def project_folders() -> list[Path]:
    """Return the folders in which to look for a project's own file, from the current one upwards.

    The list ends at the project's root. If nothing marks a root, it ends before the first folder
    that can't be a project's, such as the user's home. In such a folder itself, the list is empty.
    """
    folders, root = list(_possible_roots()), project_root()
    return folders[: folders.index(root) + 1] if root else folders


def is_personal(folder: Path) -> bool:
    """Return whether a folder holds a person's things of all kinds, and so is never one project."""
    home = _users_home()
    return folder in (home, *home.parents, *(home / name for name in _PERSONAL_FOLDERS))


def is_own(path: Path) -> bool:
    """Return whether this user owns a path, and if it is a link, also the link's target.

    Windows has no user ids. There, only what is in another user's profile counts as another's.
    """
    if not hasattr(os, "getuid"):
        home = _users_home()
        return path.is_relative_to(home) or not path.is_relative_to(home.parent)
    try:
        return path.lstat().st_uid == path.stat().st_uid == os.getuid()
    except OSError:
        return False


def _possible_roots() -> Iterator[Path]:
    """Yield the current folder and those above it, until one that can't be a project's.

    As in git, these are the real folders, whatever links the shell has come through.
    """
    here = Path.cwd()
    for folder in (here, *here.parents):
        if folder == folder.parent or is_personal(folder) or _is_shared(folder):
            return
        if folder.name == "nodes" and os.path.lexists(folder.with_name("job.json")):
            return  # A local job works below here. On Azure it has no project around it either.
        yield folder


def _is_shared(folder: Path) -> bool:
    """Return whether a folder is for everybody's or every program's files, as /tmp is."""
    if not hasattr(os, "getuid"):
        return folder == Path(os.environ.get("TEMP") or folder.anchor).resolve()
    try:
        return bool(folder.stat().st_mode & stat.S_ISVTX)
    except OSError:
        return True


def _users_home() -> Path:
    # Unlike Path.home, this doesn't raise for a user whom the system doesn't know.
    return Path(os.path.expanduser("~")).resolve()  # noqa: PTH111
