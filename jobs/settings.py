"""What the user may set through environment variables."""

import os
from pathlib import Path

from jobs._project import is_own, project_folders, project_root
from jobs.findings import refusal

_HOME_NAME = ".amlstack"


def home() -> Path:
    """Return the folder in which snapshots, local jobs and their metrics are kept."""
    chosen = os.environ.get("AMLSTACK_HOME")
    return (Path(chosen).expanduser() if chosen else _home_of_project()).resolve()


def _home_of_project() -> Path:
    """Return the nearest home in the project, or else the place for one at the project's root.

    Where that is another user's or can't be written, the current folder has a home of its own.
    """
    here = Path(_HOME_NAME)
    if os.path.lexists(here):
        return here
    for folder in project_folders():
        found = folder / _HOME_NAME
        if os.path.lexists(found):
            return found if _is_ours_to_write(found) else here
    root = project_root()
    return root / _HOME_NAME if root and _is_ours_to_write(root) else here


def _is_ours_to_write(folder: Path) -> bool:
    return is_own(folder) and folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)


def home_folder(home: Path, name: str) -> Path:
    """Return a folder in the home, making it if need be. A new home is ignored by git."""
    try:
        if not home.exists():
            home.mkdir(parents=True, exist_ok=True)
            (home / ".gitignore").write_text("*\n")
        (home / name).mkdir(exist_ok=True)
    except OSError as error:
        raise refusal(
            str(home), f"Can't write here ({error.strerror}). Set AMLSTACK_HOME to another folder."
        ) from None
    return home / name


def local_job_names(home: Path) -> list[str]:
    """Return the names of a home's jobs, without the local back end, which Windows can't load."""
    return [record.parent.name for record in home.glob("jobs/*/job.json")]


def max_local_processes() -> int:
    return _limit("AMLSTACK_MAX_PROCESSES", 64)


def max_snapshot_mb() -> int:
    return _limit("AMLSTACK_MAX_SNAPSHOT_MB", 300)


def _limit(name: str, default: int) -> int:
    text = os.environ.get(name, "").strip() or str(default)
    if not text.isdecimal() or len(text) > 9 or int(text) < 1:
        raise refusal(
            name, f"{text!r} isn't a valid limit. Set a whole number from 1 up, or unset it."
        )
    return int(text)
