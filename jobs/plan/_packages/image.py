"""What a job's image holds, as far as its name or its Dockerfile shows."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from jobs.plan._packages.commands import Commands
from jobs.spec._markers import applies
from jobs.spec.job import Environment, is_remote
from jobs.spec.requirements import as_requirement, name_of, pinned_version, requirement_lines
from jobs.spec.text import decode

# A build context with a layer has its requirements, and the script that installs them.
LAYER_FILE, LAYER_SCRIPT = "amlstack-requirements.txt", "amlstack-install.py"
_OUR_LOCK = "/opt/amlstack/requirements.txt"
_OUR_CHECK = "/opt/amlstack/check.py"
_TORCH_IMAGE = re.compile(r"pytorch/pytorch:2\.([1-9]\d*)\.(\d+)")
# From this release of torch on, PyTorch's image is known to be Ubuntu with this Python.
_KNOWN_FROM, _PYTHON = 13, "3.12"
# What PyTorch's Dockerfile installs beside torch and torchvision, with their dependencies.
_IN_THE_BASE = (
    "asttokens astunparse build cmake cuda-bindings decorator dnspython executing expecttest "
    "hypothesis ipython jedi lintrunner matplotlib-inline optree parso pexpect pip prompt-toolkit "
    "ptyprocess pure-eval pygments pyproject-hooks python-etcd sortedcontainers spin stack-data "
    "torchaudio torchelastic traitlets triton uv wcwidth wheel"
)


@dataclass(frozen=True)
class Image:
    """A job's image, as far as its name or its Dockerfile describes it."""

    base: str = ""  # its name, or that of the base of its Dockerfile's last stage
    last_stage: tuple[str, ...] = ()  # the instructions after that stage's FROM
    context: Path | None = field(default=None, compare=False)

    @classmethod
    def of(cls, environment: Environment | str | None) -> Self:
        """Read a job's image from its environment, whose local paths are absolute."""
        if not isinstance(environment, Environment):
            return cls(environment or "")
        build = environment.build
        if not build or is_remote(build.path):
            return cls(environment.image or "")
        dockerfile = Path(build.path, build.dockerfile_path)
        if not os.path.isfile(dockerfile):  # noqa: PTH113
            return cls()
        return cls.built_by(decode(dockerfile.read_bytes(), errors="replace"), Path(build.path))

    @classmethod
    def built_by(cls, dockerfile: str, context: Path | None = None) -> Self:
        """Read an image from the text of its Dockerfile."""
        text = re.sub(r"\\[ \t]*\n\s*", "", re.sub(r"(?m)^\s*#.*\n?", "", dockerfile))
        defaults = dict(reversed(re.findall(r"(?mi)^ARG\s+(\w+)=(\S+)", text)))
        stages = re.split(r"(?mi)^FROM\s+(?:--\S+\s+)*(\S+).*", text)
        name = stages[-2] if len(stages) > 1 else ""
        base = re.sub(r"\$\{?(\w+)\}?", lambda found: defaults.get(found[1], ""), name)
        return cls(base, tuple(filter(None, map(str.strip, stages[-1].split("\n")))), context)

    @property
    def torch(self) -> dict[str, str]:
        """The versions of torch and torchvision, if the base's name gives them."""
        found = _TORCH_IMAGE.search(self.base)
        if not found:
            return {}
        minor, patch = map(int, found.groups())
        # torchvision has been 15 minor versions ahead since torch 2.1.
        return {"torch": f"2.{minor}.{patch}", "torchvision": f"0.{minor + 15}.{patch}"}

    @property
    def torch_build(self) -> str:
        """What follows the versions in `torch`, such as +cu126, if the base is one that we know."""
        found = re.search(r"-cuda(\d+)\.(\d+)", self.base)
        return f"+cu{found[1]}{found[2]}" if found and self.python else ""

    @property
    def python(self) -> str | None:
        """The version of its Python, such as 3.12, if the base is one that we know."""
        found = _TORCH_IMAGE.search(self.base)
        return _PYTHON if found and int(found[1]) >= _KNOWN_FROM else None

    @property
    def check(self) -> str | None:
        """The instruction that runs our check of the image, if it has one."""
        runs = (each for each in self.last_stage if each.upper().startswith("RUN"))
        return next((each for each in runs if _OUR_CHECK in each), None)

    def locked(self) -> dict[str, str]:
        """Return the versions in our lock. It is empty unless this is our image, or a copy."""
        file = self._copied().get(_OUR_LOCK)
        lines = requirement_lines(file) if file else None
        wanted = filter(None, map(as_requirement, lines or []))
        return {
            name_of(each): pinned_version(each) or ""
            for each in wanted
            if applies(each.marker, self.python)
        }

    def packages(self) -> dict[str, str] | None:
        """Return what the base and our lock install, with the versions that we know, or None."""
        locked = self.locked() if self.python else {}
        return dict.fromkeys(_IN_THE_BASE.split(), "") | self.torch | locked if locked else None

    def layer(self) -> str:
        """Return the requirements that have been layered on it, if it is staged."""
        file = self._copied().get(f"/tmp/{LAYER_FILE}")
        return decode(file.read_bytes(), errors="replace") if file else ""

    def additions(self) -> Commands:
        """Return what the Dockerfile installs, apart from our lock and a layer."""
        commands = Commands(self._copied())
        for instruction in self.last_stage:
            keyword, rest = re.split(r"\s+|$", instruction, maxsplit=1)
            if any(name in rest for name in (_OUR_LOCK, _OUR_CHECK, LAYER_SCRIPT)):
                commands.installs_more |= "&&" in rest  # Someone has added to our line.
            elif keyword.upper() == "RUN":
                commands.read(re.sub(r"^(--\S+\s+)*", "", rest))
                commands.installs_more |= rest.startswith(("[", "<<"))  # We read neither form.
            elif keyword.upper() in ("ADD", "COPY"):  # These may bring Python code.
                commands.installs_more |= not rest.endswith(".txt")
            elif keyword.upper() == "ENV":
                commands.installs_more |= bool(re.search(r"\b(PYTHON)?PATH\b", rest))
        return commands

    def _copied(self) -> dict[str, Path]:
        """Return the context's files that are copied one by one, by their paths in the image."""
        copies = (re.fullmatch(r"(?i)COPY\s+(\S+)\s+(\S+)", each) for each in self.last_stage)
        if not self.context:
            return {}
        files = {copy[2]: self.context / copy[1] for copy in copies if copy}
        return {target: file for target, file in files.items() if os.path.isfile(file)}  # noqa: PTH113
