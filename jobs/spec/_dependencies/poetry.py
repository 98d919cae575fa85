"""Translate Poetry's notation for dependencies, such as `numpy = "^2.1"`, into pip's."""

import re
from collections.abc import Iterator, Mapping

from packaging.requirements import Requirement

from jobs.spec._dependencies.common import (
    Table,
    UnreadableError,
    git_url,
    in_subdirectory,
    requirement,
)

_CLAUSE = re.compile(r"(\^|~=?|[<>]=?|={1,3}|!=)?\s*v?(\d[\w.*+!-]*)")


class Entry(Table):
    """One dependency, written in full."""

    version: str = "*"
    extras: list[str] = []
    markers: str = ""
    python: str = "*"
    platform: str | None = None
    optional: bool = False
    source: str = ""  # the name of an index
    path: str | None = None
    url: str | None = None
    git: str | None = None
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    subdirectory: str | None = None

    def as_requirement(self, name: str) -> Requirement:
        alternatives = _alternatives(self.version)
        # pip has no "or", so it may then take any version.
        version = ",".join(map("".join, alternatives[0])) if len(alternatives) == 1 else ""
        if self.git:
            revision = self.rev or self.tag or self.branch
            version = f"@ {git_url(self.git, revision, self.subdirectory)}"
        elif self.url:
            version = f"@ {in_subdirectory(self.url, self.subdirectory)}"
        platform = f"sys_platform == '{self.platform}'" if self.platform else ""
        markers = [self.markers, python_marker(self.python), platform]
        return requirement(name, self.extras, version, markers)


Entries = Mapping[str, str | Entry | list[Entry]]


def each_entry(entries: Entries) -> Iterator[tuple[str, Entry]]:
    """Yield each dependency's name with its entry, or with each of several."""
    for name, value in entries.items():
        for entry in value if isinstance(value, list) else [value]:
            if name != "python":
                yield name, Entry(version=entry) if isinstance(entry, str) else entry


def python_marker(constraint: str) -> str:
    """Return the marker that holds for the Pythons that a constraint allows, or "" for all."""

    def as_marker(operator: str, version: str) -> str:
        is_short = version.count(".") == 1 and "*" not in version
        return f"python_{'' if is_short else 'full_'}version {operator} '{version}'"

    alternatives = [
        " and ".join(as_marker(*clause) for clause in clauses)
        for clauses in _alternatives(constraint)
    ]
    return " or ".join(alternatives) if all(alternatives) else ""


def _alternatives(constraint: str) -> list[list[tuple[str, str]]]:
    """Return the operators and versions of each side of a constraint's `||`."""
    if _CLAUSE.sub("", constraint).strip("*|,() "):
        shown = "a URL" if re.search("[@/]", constraint) else f"'{constraint[:40]}'"  # or its login
        raise UnreadableError(f"{shown} isn't a version constraint")
    return [
        [bound for clause in _CLAUSE.findall(side) for bound in _bounds(*clause)]
        for side in re.split(r"\|+", constraint)
    ]


def _bounds(operator: str, version: str) -> list[tuple[str, str]]:
    """Spell out `^1.2`, which keeps the first number that isn't 0, and `~1.2`, which keeps two."""
    if operator.startswith(("<", ">", "~=")):  # pip takes no wildcard after these.
        return [(operator, version.removesuffix(".*"))]
    if operator not in ("^", "~"):
        return [("==" if operator in ("", "=") else operator, version)]
    version = version.removesuffix(".*")
    numbers = [int(each) for each in re.split(r"[^\d.]", version)[0].split(".") if each]
    last = len(numbers) - 1
    first_positive = next((index for index, number in enumerate(numbers) if number), last)
    kept = first_positive if operator == "^" else min(1, last)
    return [(">=", version), ("<", ".".join(map(str, [*numbers[:kept], numbers[kept] + 1])))]
