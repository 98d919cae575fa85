"""Work out which packages Python finds on a node, from a job's image, conda file and command.

Nothing is resolved over the network. What a requirement brings with it is read from the copy that
is installed on this machine, and where there is none, the requirement may bring anything.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from jobs.findings import Findings, RefusedError
from jobs.plan._packages.commands import Commands
from jobs.plan._packages.image import Image
from jobs.plan._packages.names import (
    LocalPackages,
    is_named_for,
    variants_of,
    well_known_distributions,
)
from jobs.spec._conda import read_conda_file
from jobs.spec._markers import applies
from jobs.spec.job import BaseJob, Environment
from jobs.spec.requirements import COMPLETE, LEFT_OUT, allows, as_requirement, name_of

_IN_ANY_CONDA_ENVIRONMENT = dict.fromkeys(["pip", "setuptools", "wheel"], "")
_CONDA_NAMES = {
    "matplotlib-base": "matplotlib",
    "opencv": "opencv-python",
    "py-opencv": "opencv-python",
    "pytorch": "torch",
    "pytorch-cpu": "torch",
    "pytorch-gpu": "torch",
}
_CONDA_WITHOUT_MODULES = re.compile(
    r"_.*|lib(?!rosa).*|cuda(toolkit.*|-(?!python|bindings).*)?|cudnn|nccl|pytorch-cuda|cpuonly"
    r"|python(_abi)?|pip|setuptools|wheel|(gcc|gxx)(_.*)?|c?make|ninja|git|ffmpeg|mkl|blas"
    r"|mpich|openmpi|openjdk|openssl|ca-certificates"
)
# Another release or conda's build of a package often needs these, even if the local copy doesn't.
_COME_AND_GO = (
    "attrs click filelock jinja2 joblib numpy packaging pillow protobuf psutil python-dateutil "
    "pytz pyyaml requests scipy setuptools six tqdm typing-extensions tzdata urllib3"
)


@dataclass(frozen=True)
class _Brought:
    """The distributions that a job's requirements install, with all that those need."""

    names: frozenset[str]
    as_dependencies: frozenset[str]
    unseen: frozenset[str]  # those that aren't installed here, so that we can't look into them


class Contents:
    """The packages on a job's nodes."""

    def __init__(
        self, job: BaseJob, layer: str | None, command: Commands, local: LocalPackages
    ) -> None:
        """Work out the packages. `layer` has the requirements that the image has yet to get."""
        self._local = local
        self._installs_more = command.installs_more
        conda_file = (
            job.environment.conda_file if isinstance(job.environment, Environment) else None
        )
        self.is_conda = conda_file is not None
        self._image: Mapping[str, str] | None
        self._python: str | None = None
        self._complete: set[str] = set()  # the lines of a lock, which lists their dependencies too
        if self.is_conda:
            # Azure makes a new environment, which sees none of the image's packages.
            own = _conda_lines(conda_file)
            self._image = None if own is None else _IN_ANY_CONDA_ENVIRONMENT
            lines = own or []
        else:
            image = Image.of(job.environment)
            additions = image.additions()
            self._image, self._python = image.packages(), image.python
            self._installs_more |= additions.installs_more
            layer = layer or image.layer()
            lines = [*additions.installed, *layer.splitlines()]
            if layer.startswith(COMPLETE):
                self._complete = {name_of(each) for each in self._parse(layer.splitlines())}
        self._left_out = [
            line.removeprefix(LEFT_OUT) for line in lines if line.startswith(LEFT_OUT)
        ]
        # Of two lines for one package, the later is installed last.
        self._listed = list(self._parse([*lines, *command.installed]))
        self._requirements = {name_of(each): each for each in self._listed}

    def _parse(self, lines: Iterable[str]) -> Iterator[Requirement]:
        for line in lines:
            is_archive = line.endswith((".whl", ".zip", ".tar.gz")) and "@" not in line
            wanted = None if is_archive else as_requirement(line)
            if wanted and applies(wanted.marker, self._python):
                yield wanted
            elif not wanted and not re.match(r"#|$|-(?!e|r|-editable|-requirement)", line):
                self._installs_more = True  # It is a URL or a path, with no name.

    @property
    def can_be_judged(self) -> bool:
        """Whether anything can be said of the packages."""
        return self._image is not None or bool(self._requirements)

    def requirement(self, package: str, owners: Iterable[str]) -> Requirement | None:
        """Return the job's own requirement for a package, which is in `owners` on this machine."""
        names = [*well_known_distributions(package)[::-1], *owners]
        return next(
            (self._requirements[name] for name in names if name in self._requirements), None
        )

    def image_version(self, name: str) -> str | None:
        """Return a distribution's version in the image, unless the job's additions may move it."""
        version = (self._image or {}).get(name)
        if not version or self._installs_more or self._brought.unseen - self._complete:
            return None
        return None if name in self._brought.as_dependencies else version

    def lacks(self, package: str, *, may_be_anywhere: bool = False) -> bool:
        """Return whether the nodes surely have no such package.

        `may_be_anywhere` says that the job changes Python's path, so that a name which no known
        distribution has may well be found.
        """
        if self._image is None or self._installs_more:
            return False
        if any(is_named_for(name, package) for name in (*self._image, *self._requirements)):
            return False
        if any(is_named_for(name, package) for name in self._left_out):
            return True
        brought = self._brought
        if brought.unseen - self._complete:
            return False
        owners = {*self._local.owners(package), *well_known_distributions(package)}
        present = {*self._image, *brought.names}
        if owners & present or any(is_named_for(name, package) for name in brought.names):
            return False
        if not owners:
            return not brought.unseen and not may_be_anywhere
        # Another build, such as faiss-gpu, has the package's name in its own.
        word = package.partition(".")[0].lower().replace("_", "-")
        return not any(f"-{word}-" in f"-{name}-" for name in brought.unseen)

    @functools.cached_property
    def _brought(self) -> _Brought:
        names: set[str] = set()
        dependencies: set[str] = set()
        unseen: set[str] = set()
        seen: set[tuple[str, str]] = set()
        waiting = list(self._listed)
        while waiting:
            wanted = waiting.pop()
            name = name_of(wanted)
            names.add(name)
            in_image = (self._image or {}).get(name)
            is_kept = in_image == "" or (in_image and allows(wanted, in_image))
            if is_kept and not wanted.extras and not wanted.url:
                continue  # The image has all that it needs, too.
            extras = {extra for extra in ("", *wanted.extras) if (name, extra) not in seen}
            seen |= {(name, extra) for extra in extras}
            if not extras:
                continue
            copy = next(filter(None, map(self._local.get, variants_of(name))), None)
            if copy is None and not (in_image and not wanted.extras):
                unseen.add(name)
            if copy is None or name in self._complete:
                continue
            if self.is_conda or not allows(wanted, copy.version):
                names.update(_COME_AND_GO.split())
            for needed in filter(None, map(as_requirement, copy.requires or [])):
                if any(applies(needed.marker, self._python, extra) for extra in extras):
                    dependencies.add(name_of(needed))
                    waiting.append(needed)
        return _Brought(frozenset(names), frozenset(dependencies), frozenset(unseen))


def _conda_lines(conda_file: Any) -> list[str] | None:
    """Return a conda file's Python packages as pip would name them, or None if it is unreadable."""
    try:
        is_path = isinstance(conda_file, str)
        keys = read_conda_file(Path(conda_file), Findings()) if is_path else conda_file
    except (OSError, RefusedError):
        return None
    dependencies = keys.get("dependencies")
    if not isinstance(dependencies, list):
        return None
    lines, pip_lines = [], []
    for item in filter(None, dependencies):
        if not isinstance(item, dict):
            lines += _as_pip_line(str(item))
            continue
        for key, value in item.items():  # The key is pip, or a selector such as sel(linux).
            if key == "pip":
                pip_lines += [str(line) for line in value or [] if line]
            else:
                lines += _as_pip_line(re.split(r"[\s<>=!~]", str(value))[0])
    return [*lines, *pip_lines]


def _as_pip_line(spec: str) -> list[str]:
    """Return pip's line for a conda package, as `pytorch::pytorch=2.1`, if it has modules."""
    name, version = re.split(r"(?=[^\w.-])|$", spec.rpartition("::")[2].strip(), maxsplit=1)
    if _CONDA_WITHOUT_MODULES.fullmatch(name):
        return []
    name = _CONDA_NAMES.get(name, name)
    prefix = re.fullmatch(r"(?:\s*=\s*|\s+)(\d[\d.]*?)\.?\*?([=\s].*)?", version)
    line = f"{name}=={prefix[1]}.*" if prefix else name + version
    return [line if as_requirement(line) else name]
