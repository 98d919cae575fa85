"""Find the files in which `connect` saves a project's workspaces.

The Tab key needs this, so it uses only the standard library.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

FOLDER = ".amlworkspaces"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_PROJECT_FILES = (".git", "Pulumi.yaml", "pyproject.toml")


def is_valid_name(name: str) -> bool:
    """Return whether a workspace can be saved under this name, which becomes a file's."""
    return bool(_NAME.fullmatch(name)) and name.lower() != "local"


def saved_files() -> dict[str, Path]:
    """Return the file of each saved workspace by its name. Of two with a name, the nearer wins."""
    found: dict[str, Path] = {}
    for folder in _searched_folders():
        for file in sorted((folder / FOLDER).glob("*.json")):
            if is_valid_name(file.stem):
                found.setdefault(file.stem, file)
    return found


def file_for(name: str) -> Path:
    """Return where a workspace is saved, or else where to save it.

    That is beside the others, or at the project's root, or failing both in the current folder.
    """
    folders = list(_searched_folders())
    with_others = (each for each in folders if (each / FOLDER).is_dir())
    roots = (each for each in folders if any((each / file).exists() for file in _PROJECT_FILES))
    folder = next(with_others, None) or next(roots, folders[0])
    return saved_files().get(name) or folder / FOLDER / f"{name}.json"


def _searched_folders() -> Iterator[Path]:
    """Yield the current folder and those above it, up to the top of its repository.

    A saved workspace decides where code is sent, so the search stops before the home folder, and
    passes over a folder in which another user may have left one.
    """
    here, home = Path.cwd(), Path(os.path.expanduser("~")).resolve()  # noqa: PTH111 (never raises)
    owners = {here.stat().st_uid, os.getuid() if os.name == "posix" else 0}
    for folder in (here, *here.parents):
        if folder != here and folder == home:
            return
        saved = folder / FOLDER
        owner = (saved if os.path.exists(saved) else folder).stat().st_uid  # noqa: PTH110
        if folder == here or owner in owners:
            yield folder
        if os.path.exists(folder / ".git"):  # noqa: PTH110 (nor does this)
            return
