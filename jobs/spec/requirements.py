"""Read a list of packages that is to be installed in an image."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from jobs.findings import Findings
from jobs.spec.text import decode

_MAX_BYTES = 256 * 1024
_LOCAL_REFERENCE = re.compile(
    r"\s*(-[rc]|--(requirement|constraint)\b|(-e\s*|--editable[ =])?[./])|.*file:"
)
_LOGIN = re.compile(r"://(?!git@)[^/\s]+@")


def read_requirements(file: Path, findings: Findings) -> str | None:
    if not file.is_file() or file.stat().st_size > _MAX_BYTES:
        findings.refuse("--requirements", f"{file} is no file of up to 256 KiB. Check the path.")
        return None
    lines = decode(file.read_bytes(), errors="replace").rstrip().split("\n")
    return check_requirements(lines, lambda number: f"{file}:{number}", findings)


def check_requirements(
    lines: Sequence[str], where: Callable[[int], str], findings: Findings
) -> str:
    """Returns them as the text of a file."""
    for number, line in enumerate(lines, start=1):
        if _LOGIN.search(line):
            findings.refuse(where(number), "This URL's login would be in the image. Remove it.")
        elif _LOCAL_REFERENCE.match(line.partition("#")[0]):
            findings.refuse(
                where(number), "The image's build can't see other files. List the packages here."
            )
    return "\n".join(lines) + "\n"
