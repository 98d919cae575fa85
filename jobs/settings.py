"""What the user may set through environment variables."""

import os
from pathlib import Path

from jobs.findings import refusal


def home() -> Path:
    """Return the folder in which snapshots, local jobs and their metrics are kept."""
    return Path(os.environ.get("AMLSTACK_HOME") or ".amlstack").expanduser().resolve()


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
        raise refusal(name, f"{text!r} is no limit. Set a whole number from 1 up, or unset it.")
    return int(text)
