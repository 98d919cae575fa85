"""Choose the requirements to layer on an image, and keep them from breaking what it has."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from jobs.findings import Findings
from jobs.spec._dependencies.common import Dependency, UnreadableError, parse, requirement
from jobs.spec._dependencies.locks import LOCK_FILES, Lock, StaleError, find_lock
from jobs.spec._dependencies.pyproject import Project
from jobs.spec._markers import PYTHONS, applies
from jobs.spec.paths import label_of
from jobs.spec.requirements import (
    COMPLETE,
    LEFT_OUT,
    allows,
    as_requirement,
    name_of,
    problem_with,
    read_requirements,
    requirement_lines,
    token_problem,
)

PYPROJECT = "pyproject.toml"
_TORCH = ("torch", "torchaudio", "torchvision")
# A lock's builds of these would overwrite those that the image's torch was built with.
_CUDA_LIBRARY = re.compile(
    r"(pytorch-)?triton|cuda-toolkit|nvidia-(cublas|cuda-(cupti|nvrtc|runtime)|cudnn|cufft|cufile"
    r"|curand|cusolver|cusparse|cusparselt|nccl|nvjitlink|nvshmem|nvtx)(-cu\d+)?"
)
_MLFLOW = ("mlflow", "mlflow-skinny", "mlflow-tracing")
_THE_PROJECT_ITSELF = re.compile(r"(?:-e\s*|--editable[ =]+)?\./?(?:\[(.*)\])?")


@dataclass(frozen=True)
class Target:
    """What is known of the image that the requirements are for."""

    python: str | None = None
    torch: Mapping[str, str] = field(default_factory=dict)  # its torch's and torchvision's versions
    mlflow: str | None = None  # the newest that its azureml-mlflow allows


def read_named(file: Path, target: Target, findings: Findings) -> str:
    """Return the requirements in a file that the user named, which may be a project or its lock."""
    if file.is_file() and (file.suffix == ".toml" or file.name in LOCK_FILES):
        project = file.with_name(PYPROJECT) if file.name in LOCK_FILES else file
        return _ProjectReader(project, target, findings, asked_for=True).requirements()
    return _read_list(file, target, findings)


def read_found(
    listed: Path | None, pyproject: Path | None, target: Target, findings: Findings
) -> str:
    """Return a project's requirements, from its `requirements.txt` or else its `pyproject.toml`."""
    text = _read_list(listed, target, findings) if listed else ""
    if not pyproject or (listed and _extras_asked_for(listed) is not None):
        return text
    if not text:
        return _ProjectReader(pyproject, target, findings).requirements()
    try:
        unlisted = {each.name for each in Project.read(pyproject).dependencies} - _names(text)
    except UnreadableError:
        return text
    if unlisted - {"amlstack", *_TORCH}:
        findings.note(
            _label(pyproject),
            "This file's dependencies aren't added to the image, as there is a requirements.txt. "
            "To install both, add the line `-e .` to that file.",
        )
    return text


def _read_list(file: Path, target: Target, findings: Findings) -> str:
    """Return a requirements file's lines. `-e .` stands for the dependencies of its project."""
    text = read_requirements(file, findings)
    extras, pyproject = _extras_asked_for(file), file.with_name(PYPROJECT)
    # With one hash in a list, pip wants them for all. Such a list is complete anyway.
    if extras is not None and pyproject.is_file() and "--hash" not in text:
        reader = _ProjectReader(pyproject, target, findings)
        text += reader.requirements(extras, apart_from=_names(text))
    lines = text.splitlines()
    if "azureml-mlflow" in _names(text):  # pip then finds an MLflow that this one allows.
        return text
    for index, wanted in enumerate(map(as_requirement, lines)):
        if wanted and _is_past_mlflow(wanted, target) and "--hash" not in text:
            findings.warn(_label(file), _mlflow_message(wanted, target))
            lines[index] = str(_with_version(wanted, f"=={target.mlflow}"))
    return "".join(f"{line}\n" for line in lines)


def _extras_asked_for(file: Path) -> list[str] | None:
    """Return the extras in a line such as `-e .[train]`, or None if there is no such line."""
    lines = filter(None, map(_THE_PROJECT_ITSELF.fullmatch, requirement_lines(file) or []))
    return next((re.findall(r"[\w.-]+", line[1] or "") for line in lines), None)


def _names(text: str) -> set[str]:
    return {name_of(each) for each in map(as_requirement, text.splitlines()) if each}


def _label(file: Path) -> str:
    return label_of(file.absolute())


class _ProjectReader:
    """Turns a project's dependencies into requirements.

    What can't be installed is left out with a warning, since the job may well run without it. Only
    a file that the user `asked_for`, and that can't be read at all, is refused.
    """

    def __init__(
        self, file: Path, target: Target, findings: Findings, *, asked_for: bool = False
    ) -> None:
        self._file, self._target, self._findings = file.absolute(), target, findings
        self._asked_for = asked_for
        self._left_out: list[str] = []
        self._where = _label(file)  # the file from which the versions come

    def requirements(self, extras: Collection[str] = (), apart_from: Collection[str] = ()) -> str:
        """Return the text to layer. A lock holds only if no other list has its own versions."""
        try:
            project = Project.read(self._file, extras)
        except UnreadableError as error:
            report = self._findings.refuse if self._asked_for else self._findings.warn
            report(
                self._where,
                f"This file's dependencies can't be added to the image, as {error}. Fix it, or "
                "name another list with --requirements.",
            )
            return ""
        lock_file = find_lock(project) if project.dependencies and not apart_from else None
        pins = self._pins(lock_file, project) if lock_file else None
        python = self._target.python
        declared = [
            each
            for each in project.dependencies
            if each.name not in apart_from and applies(each.requirement.marker, python)
        ]
        if lock_file and pins is not None:
            self._where = _label(lock_file)
        kept = self._fitted(declared if pins is None else pins, is_locked=pins is not None)
        if not kept:
            return ""
        count = len({each.name for each in kept})
        self._findings.note(
            self._where, f"{count} package(s) from this file are added to the image."
        )
        # Without the image's Python and torch, pip has to look for what they lack.
        is_complete = pins is not None and python is not None
        header = [f"{COMPLETE}{lock_file.name}"] if lock_file and is_complete else []
        options = _index_options(kept, self._usable_indexes(project) if pins is None else [])
        lines = [*header, *options, *(str(each.requirement) for each in kept)]
        lines += [LEFT_OUT + name for name in dict.fromkeys(self._left_out)]
        return "".join(f"{line}\n" for line in lines)

    def _usable_indexes(self, project: Project) -> list[str]:
        """Return the project's indexes that an image's build can search, and warn of the others."""
        usable = [url for url in project.searched_indexes if not _problem_with_address(url)]
        if len(usable) < len(project.searched_indexes) and not self._left_out:
            self._findings.warn(
                self._where,
                "One of this file's package indexes needs a login or is on this machine, so the "
                "image is built without it. Make sure that pip's other indexes have the same "
                "packages, or name another list with --requirements.",
            )
        return usable

    def _pins(self, file: Path, project: Project) -> list[Dependency] | None:
        """Return a lock's packages for the image, or None after saying why it can't be used."""
        python, tool = self._target.python, file.stem
        try:
            lock = Lock.read(file, project)
            pythons = list(filter(lock.covers, [python] if python else PYTHONS))
            if pythons:
                return _for_any_of({each: lock.pins(each, _is_leaf) for each in pythons})
            problem = f"This lock isn't made for the image's Python {python or 3}"
            remedy = f"Allow that Python in {PYPROJECT}, and run `{tool} lock`"
        except UnreadableError as error:
            problem, remedy = (
                f"This lock can't be read, as {error}",
                f"Make it again with `{tool} lock`",
            )
        except StaleError as error:
            problem = f"This lock doesn't match {PYPROJECT}, where {error} has changed"
            remedy = f"Run `{tool} lock`"
        self._findings.warn(
            _label(file), f"{problem}, so pip chooses the versions in the image. {remedy}."
        )
        return None

    def _fitted(self, wanted: Collection[Dependency], *, is_locked: bool) -> list[Dependency]:
        """Return the dependencies that can be installed, with the image's torch and MLflow."""
        has_own_plugin = any(each.name == "azureml-mlflow" for each in wanted)
        self._note_torch([each.requirement for each in wanted if each.name in _TORCH])
        kept = []
        for each in wanted:
            if each.name == "amlstack" or (is_locked and _CUDA_LIBRARY.fullmatch(each.name)):
                continue
            if each.name in _TORCH:
                if each.name not in self._target.torch:
                    kept.append(Dependency(_with_version(each.requirement, "")))
            elif _is_past_mlflow(each.requirement, self._target) and not has_own_plugin:
                if not any(other.name in _MLFLOW for other in kept):  # They go together.
                    message = _mlflow_message(each.requirement, self._target)
                    self._findings.note(self._where, message)
                capped = _with_version(each.requirement, f"=={self._target.mlflow}")
                kept.append(replace(each, requirement=capped))
            elif self._can_install(each):
                kept.append(each)
            else:
                self._left_out.append(each.name)
        return list({str(each.requirement): each for each in kept}.values())

    def _note_torch(self, wanted: Iterable[Requirement]) -> None:
        present = self._target.torch
        replaced = [
            f"{each.name} from a URL" if each.url else f"{each.name}{each.specifier}"
            for each in wanted
            if each.url
            or (each.specifier and not present)
            or not allows(each, present.get(name_of(each), ""))
        ]
        if replaced:
            own = f"The image keeps its own torch {present.get('torch', 'if it has one')}"
            self._findings.note(
                self._where,
                f"{own}, in place of {', '.join(dict.fromkeys(replaced))}. For another torch, "
                "name an image that has it with --set environment.image=NAME.",
            )

    def _can_install(self, dependency: Dependency) -> bool:
        """Return whether an image's build can fetch a package, and say so if not."""
        name, url = dependency.requirement.name, dependency.requirement.url
        if dependency.is_local:
            # Whether the job needs it, and finds it, shows in its imports.
            self._findings.note(
                self._where,
                f"{name} comes from a path on this machine, so it isn't installed in the image. A "
                "node has it only if it is inside the job's code.",
            )
            return False
        problem = _problem_with_address(url or dependency.index)
        if problem:
            self._findings.warn(
                self._where,
                f"{name} is left out of the image. {problem}, or name another list with "
                "--requirements.",
            )
        return not problem


def _is_leaf(name: str) -> bool:
    """Return whether what a package depends on stays out of the layer, along with it."""
    return name in ("amlstack", *_TORCH)


def _for_any_of(pins: Mapping[str, list[Dependency]]) -> list[Dependency]:
    """Join the pins of several Pythons, with a marker on each that only some of them have."""
    pythons: dict[Dependency, list[str]] = {}
    for python, own in pins.items():
        for pin in own:
            pythons.setdefault(pin, []).append(python)

    def marked(pin: Dependency) -> Dependency:
        if len(pythons[pin]) == len(pins):
            return pin
        marker = " or ".join(f"python_version == '{each}'" for each in pythons[pin])
        return replace(pin, requirement=parse(f"{pin.requirement} ; {marker}"))

    return sorted(map(marked, pythons), key=lambda pin: pin.name)


def _problem_with_address(address: str | None) -> str | None:
    if address is None:
        return None
    if re.match(r"(git\+)?ssh:", address):
        return "The image's build has no SSH key. Use a public HTTPS address"
    if not re.fullmatch(r"[\w+]+://\S+", address):
        return (
            "Its package index isn't a URL that the image's build could reach. Give the index's URL"
        )
    # A password with a slash in it would hide its login.
    address = re.sub(r"://[^/:@]+:(?!\d+/)[^@]*/[^@]*@", "://login@", address)
    return problem_with(address) or token_problem(address)


def _index_options(kept: Collection[Dependency], searched: Iterable[str]) -> list[str]:
    """Return the options by which pip finds these packages."""
    used = list(dict.fromkeys(each.index for each in kept if not each.requirement.url))
    only = used[0] if len(used) == 1 else None
    others = [url for url in dict.fromkeys([*used, *searched]) if url and url != only]
    return [
        *([f"--index-url {only}"] if only else []),
        *(f"--extra-index-url {url}" for url in others),
    ]


def _is_past_mlflow(wanted: Requirement, target: Target) -> bool:
    """Return whether a requirement allows only a newer MLflow than the image's plugin does."""
    if name_of(wanted) not in _MLFLOW or not target.mlflow or allows(wanted, target.mlflow):
        return False
    lowest = (each for each in wanted.specifier if each.operator in ("==", ">", ">=", "~="))
    return any(
        Version(each.version.removesuffix(".*")) >= Version(target.mlflow) for each in lowest
    )


def _mlflow_message(wanted: Requirement, target: Target) -> str:
    return (
        f"The image gets MLflow {target.mlflow} in place of {wanted.name}{wanted.specifier}, since "
        "azureml-mlflow, through which a job logs to Azure, allows no newer one. Ask for "
        f"{wanted.name}<={target.mlflow}."
    )


def _with_version(wanted: Requirement, specifier: str) -> Requirement:
    return requirement(wanted.name, sorted(wanted.extras), specifier, [str(wanted.marker or "")])
