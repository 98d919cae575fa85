"""Find the files in which `connect` saves a project's workspaces.

The Tab key needs this, so it uses only the standard library.
"""

import os
import re
from pathlib import Path

from jobs._project import is_own, project_folders, project_root

FOLDER = ".amlworkspaces"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def is_valid_name(name: str) -> bool:
    """Return whether a workspace can be saved under this name, which becomes a file's."""
    return bool(_NAME.fullmatch(name)) and name.lower() != "local"


def saved_files() -> dict[str, Path]:
    """Return the file of each saved workspace by its name. Of two with a name, the nearer wins."""
    found: dict[str, Path] = {}
    for folder in _existing_folders():
        for file in sorted(folder.glob("*.json")):
            if is_valid_name(file.stem):
                found.setdefault(file.stem, file)
    return found


def file_for(name: str) -> Path:
    """Return where a workspace is saved, or else where to save it.

    That is beside the others, or at the project's root, or failing both in the current folder.
    """
    existing, root = _existing_folders(), project_root()
    is_usable = root and _is_trusted(root) and not os.path.lexists(root / FOLDER)
    new = (root if root and is_usable else Path.cwd()) / FOLDER
    return saved_files().get(name) or next(iter(existing), new) / f"{name}.json"


def _existing_folders() -> list[Path]:
    """Return the project's folders of saved workspaces, with the nearest first."""
    here = Path.cwd()
    above = (each / FOLDER for each in project_folders() if each != here)
    return [each for each in (here / FOLDER, *filter(_is_trusted, above)) if each.is_dir()]


def _is_trusted(path: Path) -> bool:
    """Return whether a path is this user's, or that of whoever owns the current folder.

    A saved workspace decides where code is sent, so one that a stranger left doesn't count. In a
    container, though, a whole checkout often has another owner.
    """
    try:
        return is_own(path) or (os.name == "posix" and path.lstat().st_uid == Path().stat().st_uid)
    except OSError:
        return False
