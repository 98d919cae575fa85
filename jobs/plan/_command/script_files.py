"""Read the shell scripts that a job's snapshot holds."""

from collections.abc import Mapping
from pathlib import Path

from jobs.plan._command import programs
from jobs.spec.text import decode

LARGEST_SCRIPT = 64 * 1024


def read_script(code: Mapping[str, Path], path: str | None) -> bytes | None:
    """Return the bytes of a snapshot's file, or None if it is missing or too large."""
    file = code.get(path or "")
    return file.read_bytes() if file and file.stat().st_size <= LARGEST_SCRIPT else None


def is_shell_script(content: bytes) -> bool:
    """Return whether a shell would read this file, were it started as a program."""
    text = decode(content, errors="replace")
    if text.startswith("#!"):
        return any(map(programs.is_shell, text[2:].partition("\n")[0].split()))
    return "\0" not in text
