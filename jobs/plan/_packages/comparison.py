"""Compare what a job's code imports with what its environment has."""

import os
import posixpath
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from jobs.findings import Finding, Findings, Level
from jobs.plan._command.invocations import find_invocations
from jobs.plan._files.sources import RUNTIME, Sources
from jobs.plan._files.tree import all_files
from jobs.plan._packages.commands import Commands
from jobs.plan._packages.contents import Contents
from jobs.plan._packages.imports import Code, possible_files
from jobs.plan._packages.names import (
    LocalPackages,
    is_standard,
    package_of,
    well_known_distributions,
)
from jobs.shipped import PACKAGES_FOLDER
from jobs.spec.job import BaseJob, CommandJob, is_remote
from jobs.spec.requirements import allows
from jobs.spec.script import launches_a_script

_THE_COMMAND = "the command"
# Code that is written for one major version of these commonly fails on another.
_BREAK_BETWEEN_MAJORS = (
    "lightning", "mlflow-skinny", "numpy", "pandas", "pydantic", "pytorch-lightning", "sqlalchemy",
    "torch",
)  # fmt: skip


def check_imports(
    job: BaseJob, sources: Sources, findings: Findings, reported: Collection[str] = ()
) -> None:
    """Warn of each module that the job's code needs, and that its environment or snapshot lacks.

    `reported` has the command's modules that have a warning already.
    """
    if not sources.code or not isinstance(job, CommandJob):
        return
    program = _Program(job, sources.code, sources.requirements, LocalPackages())
    needed = [(_THE_COMMAND, each) for each in program.command.modules if each not in reported]
    ignored: dict[str, str] = {}  # with the place of each file's first import
    for name, each in list(program.code.needed_by(program.entries(), program.roots)):
        file = program.ignored_file(each.module, name, sources.own_code)
        if file:
            ignored.setdefault(file, f"{name}:{each.line}")
        elif not each.module.startswith("."):
            needed.append((f"{name}:{each.line}", each.module))
    for file, where in ignored.items():
        findings.warn(
            where,
            f"The job imports {file}, which an ignore file leaves out of the snapshot. Remove "
            "that rule from .amlignore or .gitignore.",
        )
    places = {package_of(module): where for where, module in reversed(needed)}
    for package in dict.fromkeys(package_of(module) for _, module in needed):
        if not program.is_own(package) and program.lacks(package):
            findings.warn(places[package], program.missing(package))


def compare_with_rehearsal(
    job: BaseJob, ran: Collection[str], loaded: Mapping[str, Path], places: Mapping[str, str]
) -> list[Finding]:
    """Return a warning for each package that a rehearsal used, and that a node has otherwise.

    `job` is staged, and `ran` names the Python files of its snapshot that were run. `loaded` gives
    each top-level module from outside the snapshot and the standard library that was loaded, with
    the folder in which it was found. `places` says where the job's own code or its command was
    seen to import one, as `file.py:LINE` or as "the command".
    """
    if not loaded:
        return []
    files = all_files(Path(job.code)) if job.code and not is_remote(job.code) else {}
    program = _Program(job, files, None, LocalPackages(loaded.values()))
    if not program.contents.can_be_judged:
        return []
    found: dict[str, Finding] = {}  # by distribution, as one may have several packages
    for where, package, is_optional in dict.fromkeys(program.imports_seen(sorted(ran), places)):
        if package.partition(".")[0] not in loaded or is_standard(package):
            continue
        # A module that no distribution installed is a file of this machine, and is reported as one.
        owners = program.local.owners(package)
        if not owners or min(owners) in found:
            continue
        if program.lacks(package):
            message = None if is_optional else program.missing(package)
        else:
            message = program.other_version(package, owners, where)
        if message:
            found[min(owners)] = Finding(Level.WARNING, where, message)
    return list(found.values())


class _Program:
    """A job's command and code, beside the packages that its nodes and this machine have."""

    def __init__(
        self, job: BaseJob, files: Mapping[str, Path], layer: str | None, local: LocalPackages
    ) -> None:
        self._job, self._files, self.local = job, files, local
        self.code = Code(files)
        self.command = Commands(files)
        if isinstance(job, CommandJob):
            self.command.read(job.command)
            self.command.follow(find_invocations(job, dict(files)))
        self.contents = Contents(job, layer, self.command, local)
        # The folders of the snapshot in which Python looks for modules.
        self.roots = list(dict.fromkeys([*map(posixpath.dirname, self.command.scripts), "", "src"]))

    def entries(self) -> list[str]:
        """Return the files that the command runs."""
        entries = list(self.command.scripts)
        for module in self.command.modules:
            entries += self.code.files_of(f"{module}.__main__", "", self.roots)
        if self._job.command_contains(f"{RUNTIME}.kedro"):
            entries += [name for name in self._files if name.endswith("/pipeline_registry.py")]
        return entries

    def imports_seen(
        self, ran: Collection[str], places: Mapping[str, str]
    ) -> Iterator[tuple[str, str, bool]]:
        """Yield the place and the package of each import that ran, and whether it is optional.

        Python reports only a module's first import. So where a library came first, the import has
        to be one that runs whenever its file does.
        """
        # A script in a branch of the command may have run too, and imports from beside itself.
        roots = list(dict.fromkeys([*self.roots, *map(posixpath.dirname, ran)]))
        optional_files = self.code.optional_among(ran, roots)
        for top, where in places.items():
            name, _, number = where.rpartition(":")
            line = int(number) if number.isdecimal() else 0
            source = self.code.source(name)
            written = (each.module for each in source.every if each.line == line)
            modules = [module for module in written if module.partition(".")[0] == top]
            for module in modules or [top]:
                yield where, package_of(module), name in optional_files or source.is_guarded(line)
        entries = self.entries()
        for name in ran:
            source = self.code.source(name)
            for each in source.needed_as_main if name in entries else source.needed:
                is_optional = name in optional_files or source.is_guarded(each.line)
                yield f"{name}:{each.line}", package_of(each.module), is_optional

    @property
    def _changes_path(self) -> bool:
        is_set = "PYTHONPATH" in self._job.environment_variables
        return is_set or self.code.changes_path or self.command.changes_path

    def is_own(self, package: str) -> bool:
        """Return whether a package comes with Python, or with the job's code."""
        roots = None if self._changes_path else self.roots
        return is_standard(package) or self.code.has_module(package.partition(".")[0], roots)

    def ignored_file(self, module: str, importer: str, folder: Path | None) -> str | None:
        """Return the file that an import runs in the code's `folder`, if a node won't have it."""
        command = self.command
        may_be_made = command.installs_more or command.installed or command.changes_path
        if not folder or may_be_made or self.code.installs_packages or is_standard(module):
            return None
        for names in possible_files(module, importer, self.roots):
            here = [name for name in names if os.path.isfile(folder / name)]  # noqa: PTH113
            if not here:
                continue
            # This machine may not mind a name's case, as in `from models import Net`.
            if here[-1] in self._files or here[-1].lower() in map(str.lower, self._files):
                return None
            # Unless the snapshot has the rest of the package, the image may have all of it.
            is_ours = module.startswith(".") or names[0] in self._files
            return here[-1] if is_ours or self.lacks(package_of(module)) else None
        return None

    def lacks(self, package: str) -> bool:
        """Return whether a node surely has no such package."""
        if self.code.installs_packages:
            return False
        return self.contents.lacks(package, may_be_anywhere=self._changes_path)

    def missing(self, package: str) -> str:
        """Return the message for a package that a node lacks."""
        known = [*well_known_distributions(package), *self.local.owners(package)]
        if "amlstack" in (package, *known):
            return (
                f"The job imports {package}, but amlstack isn't installed on a node. Use only "
                f"{RUNTIME} there, which travels with the code."
            )
        wanted = known[0] if known else "the package that has it"
        if self.contents.is_conda:
            lacking, remedy = "its conda environment", f"Add {wanted} to the conda file"
        elif launches_a_script(self._job) or self._job.command_contains(f"{RUNTIME}.kedro"):
            lacking = "its image"
            remedy = f"Add {wanted} to the project's requirements or to the image's Dockerfile"
        else:
            lacking = "its image"
            remedy = f"Add {wanted} with --requirements FILE, or in the image's Dockerfile"
        folder = self.code.folder_with(package)
        if not known and folder:
            remedy += f". If you mean the module in {folder}/, put that folder on PYTHONPATH"
        elif not known:
            remedy += ". If it is your own module, put it in the job's code"
        return f"The job imports {package}, which {lacking} doesn't have. {remedy}."

    def other_version(self, package: str, owners: Mapping[str, str], where: str) -> str | None:
        """Return the message for a package whose version on a node differs, if that matters."""
        name, here = min(owners.items())
        wanted = self.contents.requirement(package, owners)
        option = "--env conda" if self.contents.is_conda else "--env container"
        if wanted and not allows(wanted, here):
            return (
                f"The rehearsal imported {package} {here}, but the job asks for "
                f"{wanted.name}{wanted.specifier}. Install that here, or rehearse with {option}."
            )
        if name not in _BREAK_BETWEEN_MAJORS or self._is_shipped(where.rpartition(":")[0]):
            return None
        there = self.contents.image_version(name)
        if not there or there.split(".")[0] == here.split(".")[0]:
            return None
        if wanted and not allows(wanted, there):  # The requirement replaces the image's.
            return None
        return (
            f"The rehearsal imported {package} {here}, but the image has {there}, another major "
            f"version. Install {name}=={there} here, or rehearse with {option}."
        )

    def _is_shipped(self, name: str) -> bool:
        """Return whether a file is one of amlstack's, which work with several major versions."""
        ours = PACKAGES_FOLDER / name
        if name not in self._files or not name.startswith(("training/", f"{RUNTIME}/")):
            return False
        return ours.is_file() and ours.read_bytes() == self._files[name].read_bytes()
