"""Read a list of packages that is to be installed in an image."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from jobs.findings import Findings
from jobs.spec.text import decode

# This starts a list that a lock gave, and that therefore has its packages' dependencies too.
COMPLETE = "# Complete, as pinned by "
LEFT_OUT = "# Left out: "  # This precedes the name of a dependency that no image can install.
_MAX_BYTES, _MAX_FILES = 256 * 1024, 20
# A URL, or a path with one of pip's variables in it, is left for pip.
_INCLUDE = re.compile(r"""(?:-r|--requirement\b)[ =]*["']?(?:file:(?://)?)?([^:"'{\0]+)["']?""")
# The project itself is in the snapshot, and so is all that a node needs of amlstack.
_IN_THE_SNAPSHOT = re.compile(
    r"(?i)(-e\s*|--editable[ =]+)?"
    r"(\./?(\[.*\])?|amlstack(?![\w.-]).*|\S+[/=]amlstack(\.git)?(@\S+)?)"
)
_LOCAL_REFERENCE = re.compile(
    r"-[rc]|--(requirement|constraint)\b|(-e\s*|--editable[ =])?[./]|.*file:"
    r"|(?!.*://)(-[ef]|--(editable|find-links)\b|.*\.(whl|zip|tar\.gz)$)"
)
_REMOTE_INCLUDE = re.compile(r"^(-[rc]|--requirement|--constraint)[ =]*(?=https?://)")
_LOGIN_IN_A_VARIABLE = re.compile(r"://(?:[^/\s:]+:)?\$\{\w+\}@")
_LOGIN = re.compile(rf"(?!{_LOGIN_IN_A_VARIABLE.pattern})://(?!git@)[^/\s]+@")
_TOKEN = re.compile(r"(?i)://\S*[?&]([\w-]*(token|signature|password|api[_-]?key)|sig)=(?!\$\{)")
_TOKEN_PROBLEM = "This URL's token would be in the image. Use a URL that needs none"

Line = tuple[str, str]  # where it is, and its text


def read_requirements(file: Path, findings: Findings) -> str:
    """Return the lines of a requirements file that an image's build can install."""
    return check_requirements(_lines(file, "--requirements", set(), findings), findings)


def requirement_lines(file: Path) -> list[str] | None:
    """Return all the lines of a requirements file and of those it includes, if they can be read."""
    findings = Findings()
    lines = [line for _, line in _lines(file, "", set(), findings) if line]
    return None if findings.refused else lines


def check_requirements(lines: Iterable[Line], findings: Findings) -> str:
    """Return the lines that can be installed as one file's text, and report the others."""
    kept = []
    for where, line in lines:
        if not line or _IN_THE_SNAPSHOT.fullmatch(line):
            continue
        problem = problem_with(line)
        if problem:
            findings.refuse_unless_forced(
                where, f"{problem}, or name another list with --requirements."
            )
            continue
        if token_problem(line):  # pip can install it, so it is the user's choice.
            findings.warn(where, f"{_TOKEN_PROBLEM}.")
        kept.append(f"{line}\n")
    return "".join(kept)


def conda_pip_lines(lines: Iterable[Line], folder: Path, findings: Findings) -> list[str]:
    """Return a conda file's pip lines, with each `-r FILE` replaced by that file's lines.

    Azure gets the conda file alone, so it could never read such a file. FILE starts from `folder`.
    """
    result: list[str] = []
    seen: set[Path] = set()
    for where, line in lines:
        included = _INCLUDE.fullmatch(line)
        name = included[1].replace("\\", "/") if included else ""
        is_in_the_image = name.startswith("/") and not os.path.exists(name)  # noqa: PTH110
        if not included or is_in_the_image:
            _report_pip_line(where, line, findings.warn)
            result.append(line)
            continue
        for at, inner in _lines(folder / name, where, seen, findings):
            if inner and not _IN_THE_SNAPSHOT.fullmatch(inner):
                # A login would now also be in the plan, which is printed and stored.
                report = findings.refuse_unless_forced if _LOGIN.search(inner) else findings.warn
                _report_pip_line(at, inner, report)
                result.append(inner)
    return result


def _report_pip_line(where: str, line: str, report: Callable[[str, str], None]) -> None:
    """Report what is wrong with a conda file's pip line. It may include a file from the web."""
    problem = problem_with(_REMOTE_INCLUDE.sub("", line)) or token_problem(line)
    if problem:
        report(where, f"{problem}.")


def as_requirement(line: str) -> Requirement | None:
    """Parse a line, or return None for an option, a bare URL or a line that pip can't read."""
    try:
        return Requirement(line.partition(" --")[0])
    except InvalidRequirement:
        return None


def name_of(requirement: Requirement) -> str:
    """Return a requirement's name in the one spelling by which names are compared."""
    return canonicalize_name(requirement.name)


def allows(requirement: Requirement, version: str) -> bool:
    """Return whether a version suits a requirement, whichever build it is, such as +cu126."""
    try:
        public = Version(version).public
    except InvalidVersion:
        return True
    pinned = pinned_version(requirement)
    if pinned and "+" in pinned:
        return Version(Version(pinned).public) == Version(public)
    return requirement.specifier.contains(public, prereleases=True)


def pinned_version(requirement: Requirement) -> str | None:
    """Return the version that a requirement gives after `==`, if it has one."""
    return next((each.version for each in requirement.specifier if each.operator == "=="), None)


def problem_with(line: str) -> str | None:
    """Return why an image's build can't install this line, with the remedy, or None."""
    if _LOGIN.search(line):
        return "This URL's login would be in the image. Remove it"
    if _LOGIN_IN_A_VARIABLE.search(line):
        return "The image's build can't see this machine's variables. Use a URL with no login"
    if _LOCAL_REFERENCE.match(line):
        return "The image's build can't see this machine's files. Name a package"
    if not (line.startswith("-") or "://" in line or as_requirement(line)):
        return "pip can't read this. Write NAME==VERSION"
    return None


def token_problem(line: str) -> str | None:
    """Return the message for a URL with a secret in its query, such as a SAS, or None."""
    return _TOKEN_PROBLEM if _TOKEN.search(line) else None


def _lines(file: Path, named_at: str, seen: set[Path], findings: Findings) -> Iterator[Line]:
    """Yield a file's lines without comments, with each `-r FILE` replaced by that file's lines."""
    if file.resolve() in seen:
        return
    seen.add(file.resolve())
    if len(seen) > _MAX_FILES:
        findings.refuse(
            named_at, f"Over {_MAX_FILES} files are included with -r. Merge some of them."
        )
        return
    if not os.path.isfile(file) or file.stat().st_size > _MAX_BYTES:  # noqa: PTH113
        findings.refuse(
            named_at, f"{file} is missing, isn't a file, or is over 256 KiB. Check the path."
        )
        return
    where = unfinished = ""  # the place and the text of a line that a backslash continues
    lines = [*decode(file.read_bytes(), errors="replace").split("\n"), ""]
    for number, raw in enumerate(lines, start=1):
        where = where if unfinished else f"{file}:{number}"
        line = unfinished + re.sub(r"(^|\s)#.*", "", raw).strip()
        unfinished = ""
        included = _INCLUDE.fullmatch(line)
        if line.endswith("\\"):
            unfinished = f"{line[:-1].rstrip()} "
        elif included:
            yield from _lines(file.parent / included[1], where, seen, findings)
        else:
            yield where, line.rstrip()
