"""Find the versions that a `uv.lock` or a `poetry.lock` gives a project on a node.

A lock covers every platform, every Python and every group. So its packages are followed from the
project's own dependencies, through those whose markers hold on the node.
"""

import collections
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import parse_qs

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import Field

from jobs.spec._dependencies import poetry
from jobs.spec._dependencies.common import (
    Dependency,
    Table,
    UnreadableError,
    git_url,
    in_subdirectory,
    read_toml,
    requirement,
)
from jobs.spec._dependencies.pyproject import Project
from jobs.spec._markers import applies, marker_holds
from jobs.spec.requirements import allows, name_of

LOCK_FILES = ("uv.lock", "poetry.lock")


class StaleError(Exception):
    """The project has changed since it was locked. The message names a package that shows it."""


@dataclass(frozen=True)
class _Package:
    pin: Dependency
    version: str
    needs: Mapping[str, Sequence[Requirement]]  # for each extra, and under "" for none
    markers: Sequence[str] = ()  # that must hold for this version, of a package that has several


@dataclass(frozen=True)
class Lock:
    """A lock's packages, and those of them that the project itself asks for."""

    packages: Sequence[_Package]  # in the lock's order, which has a package's newest version last
    roots: Sequence[Requirement]
    python_marker: str  # It holds for the Pythons that the lock was made for.
    project: Project

    @classmethod
    def read(cls, file: Path, project: Project) -> Self:
        """Read a lock, or raise an UnreadableError or a StaleError."""
        if file.name == "poetry.lock":
            keys = read_toml(file, _PoetryLock)
            roots = [each.requirement for each in project.dependencies]
            python = poetry.python_marker(keys.metadata.python_versions)
            return cls([each.as_package() for each in keys.package], roots, python, project)
        lock = read_toml(file, _UvLock)
        if lock.version != 1:
            raise UnreadableError(
                f"it has version {lock.version} of uv's format, and amlstack reads only version 1"
            )
        packages = lock.as_packages(project.indexes)
        own = next((each.needs for each in packages if each.pin.name == project.name), {})
        wanted = {each.name for each in project.dependencies}
        edges = (each for extra in ("", *project.extras) for each in own.get(extra, ()))
        roots = [each for each in edges if name_of(each) in wanted]
        lock.check_extras(project)
        return cls(packages, roots, poetry.python_marker(lock.requires_python), project)

    def covers(self, python: str) -> bool:
        return marker_holds(self.python_marker, python)

    def pins(self, python: str, is_leaf: Callable[[str], bool]) -> list[Dependency]:
        """Return what the project needs with this Python, or raise a StaleError.

        The dependencies of a package for which `is_leaf` holds aren't followed.
        """
        versions = collections.defaultdict(list)
        for package in reversed(self.packages):
            versions[package.pin.name].append(package)
        chosen: dict[str, _Package] = {}
        followed: set[tuple[str, str]] = set()
        waiting = collections.deque(each for each in self.roots if applies(each.marker, python))
        while waiting:
            wanted = waiting.popleft()
            name = name_of(wanted)
            if not versions[name]:
                raise StaleError(name)
            package = chosen.get(name) or _choose(versions[name], wanted, python)
            chosen[name] = package
            for extra in ["", *sorted(map(canonicalize_name, wanted.extras))]:
                if (name, extra) not in followed and not is_leaf(name):
                    followed.add((name, extra))
                    needs = [*package.needs.get("", ()), *package.needs.get(extra, ())]
                    waiting += [each for each in needs if applies(each.marker, python, extra)]
        self._check_fresh(chosen, python)
        return [chosen[name].pin for name in sorted(chosen)]

    def _check_fresh(self, chosen: Mapping[str, _Package], python: str) -> None:
        for each in self.project.dependencies:
            wanted = each.requirement
            if not applies(wanted.marker, python) or each.name in self.project.overridden:
                continue
            if each.name not in chosen or not allows(wanted, chosen[each.name].version):
                raise StaleError(each.name)


def find_lock(project: Project) -> Path | None:
    """Return the lock beside a project, or that of the uv workspace of which it is a member."""
    folder = project.file.parent
    beside = next(filter(Path.is_file, (folder / name for name in LOCK_FILES)), None)
    above = next(filter(Path.is_file, (each / "uv.lock" for each in folder.parents)), None)
    if beside or not above:
        return beside
    try:
        packages = read_toml(above, _UvLock).package
    except UnreadableError:  # It may well be another project's.
        return None
    path = folder.relative_to(above.parent).as_posix()
    is_member = any(path in (each.source.editable, each.source.virtual) for each in packages)
    return above if is_member else None


def _choose(versions: Sequence[_Package], wanted: Requirement, python: str) -> _Package:
    """Return the first of a package's versions that suits the node and the requirement best."""

    def fit(package: _Package) -> list[bool]:
        holds = [marker_holds(each, python) for each in package.markers]
        return [all(holds), allows(wanted, package.version)]

    return max(versions, key=fit) if len(versions) > 1 else versions[0]


class _UvSource(Table):
    registry: str | None = None
    git: str | None = None
    url: str | None = None
    subdirectory: str | None = None
    editable: str | None = None
    virtual: str | None = None

    @property
    def pip_url(self) -> str | None:
        if not self.git:
            return self.url and in_subdirectory(self.url, self.subdirectory)
        address, _, commit = self.git.partition("#")
        repository, _, query = address.partition("?")
        return git_url(repository, commit, parse_qs(query).get("subdirectory", [""])[0])


class _UvEdge(Table):
    name: str
    version: str | None = None  # where the lock has several
    extra: list[str] = []
    marker: str = ""

    def as_requirement(self) -> Requirement:
        version = f"=={self.version}" if self.version else ""
        return requirement(self.name, self.extra, version, [self.marker])


class _UvDeclared(Table):
    name: str
    extras: list[str] = []


class _UvMetadata(Table):
    requires_dist: list[_UvDeclared] = []  # what a project declared when it was locked


class _UvPackage(Table):
    name: str
    version: str = ""  # A project whose version is dynamic has none.
    source: _UvSource
    dependencies: list[_UvEdge] = []
    optional_dependencies: dict[str, list[_UvEdge]] = {}
    metadata: _UvMetadata = Field(default_factory=_UvMetadata)


class _UvLock(Table):
    version: int
    requires_python: str = "*"
    package: list[_UvPackage] = []

    def check_extras(self, project: Project) -> None:
        """Raise a StaleError if the project asks a package for an extra that wasn't locked."""
        own = (each.metadata.requires_dist for each in self.package if each.name == project.name)
        locked = {(each.name, extra) for each in next(own, []) for extra in each.extras}
        for each in project.dependencies:
            extras = map(canonicalize_name, each.requirement.extras)
            if any((each.name, extra) not in locked for extra in extras):
                raise StaleError(each.name)

    def as_packages(self, declared_indexes: Iterable[str]) -> list[_Package]:
        # uv names the default index too. It is the commonest of those that the project doesn't.
        declared = set(map(_without_login, declared_indexes))
        registries = filter(None, (each.source.registry for each in self.package))
        counts = collections.Counter(r for r in registries if _without_login(r) not in declared)
        default = max(counts, key=counts.__getitem__, default=None)
        packages = []
        for each in self.package:
            url, registry = each.source.pip_url, each.source.registry
            version = f"@ {url}" if url else f"=={each.version}" if registry else ""
            index = None if registry == default else registry
            pin = Dependency(requirement(each.name, [], version), index, not version)
            edges = {"": each.dependencies} | each.optional_dependencies
            needs = {extra: [e.as_requirement() for e in edges[extra]] for extra in edges}
            packages.append(_Package(pin, each.version, needs))
        return packages


def _without_login(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url).rstrip("/")


class _PoetrySource(Table):
    type: str = ""
    url: str = ""
    resolved_reference: str | None = Field(None, alias="resolved_reference")
    subdirectory: str | None = None


class _PoetryPackage(Table):
    name: str
    version: str
    python_versions: str = "*"
    markers: str | dict[str, str] = ""  # or those of each group
    source: _PoetrySource = Field(default_factory=_PoetrySource)
    dependencies: poetry.Entries = {}
    extras: dict[str, list[str]] = {}

    def as_package(self) -> _Package:
        source = self.source
        version = {
            "git": f"@ {git_url(source.url, source.resolved_reference, source.subdirectory)}",
            "url": f"@ {in_subdirectory(source.url, source.subdirectory)}",
        }.get(source.type, f"=={self.version}")
        pin = Dependency(
            requirement(self.name, [], version),
            index=source.url if source.type == "legacy" else None,
            is_local=source.type in ("directory", "file"),
        )
        entries = list(poetry.each_entry(self.dependencies))
        needs = {"": [entry.as_requirement(name) for name, entry in entries if not entry.optional]}
        for extra, lines in self.extras.items():
            names = {canonicalize_name(re.split(r"[^\w.-]", line)[0]) for line in lines}
            needs[canonicalize_name(extra)] = [
                entry.as_requirement(name)
                for name, entry in entries
                if entry.optional and canonicalize_name(name) in names
            ]
        marker = self.markers if isinstance(self.markers, str) else self.markers.get("main", "")
        return _Package(
            pin, self.version, needs, [marker, poetry.python_marker(self.python_versions)]
        )


class _PoetryMetadata(Table):
    python_versions: str = "*"


class _PoetryLock(Table):
    package: list[_PoetryPackage] = []
    metadata: _PoetryMetadata
