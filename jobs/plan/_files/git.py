"""Tags that say which commit a job's code came from."""

import os
import subprocess
from pathlib import Path


def git_tags(code: Path) -> dict[str, str]:
    """Return the commit, the branch and whether there are changes, or nothing outside git.

    The remote is left out, since its URL can hold a token.
    """
    folder = code if code.is_dir() else code.parent
    status = ["status", "--porcelain=v2", "--branch", "--", "."]
    try:
        lines = subprocess.run(
            ["git", "--no-optional-locks", "-C", folder, *status],
            capture_output=True,
            check=True,
            timeout=20,
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return {}
    head = dict(os.fsdecode(line).split(" ", 2)[1:] for line in lines if line.startswith(b"# "))
    if head["branch.oid"] == "(initial)":
        return {}
    return {
        "git.commit": head["branch.oid"],
        "git.branch": head["branch.head"],
        "git.dirty": str(any(not line.startswith(b"# ") for line in lines)).lower(),
    }
