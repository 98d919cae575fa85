"""Find what a job with no job file runs, and the code that is uploaded with it."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

from amlstack_runtime.launch import import_roots
from jobs._project import is_personal
from jobs.findings import refusal, suggest
from jobs.spec._script.launch import BEFORE_PYTHON, BEFORE_SHELL_CODE
from jobs.spec.load import Request

SHELL_SUFFIXES = (".sh", ".bash")
_PROJECT_FILES = (".git", ".amlignore", "pyproject.toml", "requirements.txt", "setup.py")
_RELATIVE_IMPORT = re.compile(rb"(?m)^from \.")
_MODULE = re.compile(r"\w[\w-]*(\.\w[\w-]*)*")
_LAUNCHER_MODULE = re.compile(
    r"torch\.distributed\.(run|launch)|accelerate\.commands\.\w+|deepspeed\.launcher\.runner"
)


class Script(NamedTuple):
    """A script to run, and the code that is uploaded with it."""

    file: Path
    code: Path  # the folder that is sent with it, or the file alone

    @classmethod
    def of(cls, request: Request) -> Self:
        """Find a request's script, and choose its code.

        The code is the folder that `--set code` names, or else the current project, or else the
        script's own folder. In a personal folder, such as the home folder, it is the script alone.
        """
        given = Path(request.job)
        if not given.is_file():
            neighbours = [str(path) for path in given.parent.glob(f"*{given.suffix.lower()}")]
            remedy = suggest(request.job, neighbours, "Check the path.")
            raise refusal(request.job, f"There is no such script. {remedy}")
        chosen = overrides_of(request).get("code")
        root = Path(chosen or ".").resolve()
        # Python follows a link to find the script's neighbours, unless it leaves the project.
        spellings = (given.resolve(), Path(os.path.normpath(given.absolute())))
        inside = next((each for each in spellings if each.is_relative_to(root)), None)
        if chosen is not None and not (inside and root.is_dir()):
            raise refusal(
                "--set code",
                f"The script isn't in this folder. Give a folder that has {given.name} in or "
                "below it.",
            )
        # A shell script's paths start from the folder in which its user runs it.
        is_from_here = given.suffix.lower() in SHELL_SUFFIXES and not is_personal(root)
        if inside and (chosen is not None or is_from_here or _is_project(root)):
            return cls(inside, root)
        file = given.resolve()
        return cls(file, file if is_personal(file.parent) else file.parent)

    @property
    def folder(self) -> Path:
        """The folder in which the job starts."""
        return self.code if self.code.is_dir() else self.code.parent

    @property
    def path(self) -> str:
        """The script's path from that folder, as a word of a command."""
        name = self.file.relative_to(self.folder).as_posix()
        return shlex.quote(f"./{name}" if name[0] == "-" else name)

    @property
    def command(self) -> str:
        """The words after `python`. A script with a relative import has to run as a module."""
        name = self.file.relative_to(self.folder)
        if len(name.parts) > 1 and _RELATIVE_IMPORT.search(self.file.read_bytes()):
            return f"-m {shlex.quote('.'.join(name.with_suffix('').parts))}"
        return self.path


class Entry(NamedTuple):
    """What a job starts: a Python script, a module, a shell script or a command."""

    text: str  # the words after `python`, or shell code
    is_shell_code: bool
    folder: Path  # where the job starts
    code: Path | None  # what is uploaded
    file: Path | None = None  # the script, or the module's file if the code has it

    @classmethod
    def of(cls, request: Request) -> Self:
        """Find what a request runs. The code of a module or a command is the current folder."""
        if request.module is not None:
            return cls._of_module(request.module, *_current_code(request))
        if request.command is not None:
            return cls(_checked(request.command), True, *_current_code(request))
        script = Script.of(request)
        is_shell = request.job.lower().endswith(SHELL_SUFFIXES)
        text = f"bash {script.path}" if is_shell else script.command
        return cls(text, is_shell, script.folder, script.code, script.file)

    @classmethod
    def _of_module(cls, name: str, folder: Path, code: Path | None) -> Self:
        file = find_module(name, import_roots(folder)) if _MODULE.fullmatch(name) else None
        if not _MODULE.fullmatch(name) or (name.endswith(".py") and not file):
            raise refusal(
                "-m",
                f"'{name}' isn't a module's name. Give a dotted name, as in -m my_package.train. "
                "A script needs no -m, and arguments follow --.",
            )
        if _LAUNCHER_MODULE.fullmatch(name):
            return cls(f"python -m {name}", True, folder, code)
        if file and not code:
            raise refusal(
                "-m",
                f"A personal folder such as {folder} is never uploaded. Move "
                f"{name.partition('.')[0]} into a folder of its own, and submit from there.",
            )
        if not file:
            _refuse_missing_part(name, folder)
        return cls(f"-m {name}", False, folder, code, file)

    @property
    def start(self) -> str:
        """The text that precedes its own in the job's command."""
        return BEFORE_SHELL_CODE if self.is_shell_code else BEFORE_PYTHON


def overrides_of(request: Request) -> dict[str, str]:
    """Return the text that `--set` gives each key."""
    return dict(pair.partition("=")[::2] for pair in request.overrides)


def find_module(name: str, roots: Iterable[Path], *, init: str = "__main__.py") -> Path | None:
    """Return a module's file below one of these folders, or for a package its file `init`."""
    path = name.replace(".", "/")
    files = (root / each for root in roots for each in (f"{path}/{init}", f"{path}.py"))
    return next(filter(os.path.isfile, files), None)


def _refuse_missing_part(name: str, folder: Path) -> None:
    """Refuse a module that one of the code's own packages lacks. Any other may be in the image."""
    parts = name.split(".")
    for root in import_roots(folder):
        package = root / parts[0]
        if not os.path.isfile(package / "__init__.py"):  # noqa: PTH113, as a name may be too long
            continue
        files = (file for file in package.rglob("*.py") if file.stem != "__init__")
        paths = (file.relative_to(root).with_suffix("") for file in files)
        names = sorted(".".join(path.parts).removesuffix(".__main__") for path in paths)
        is_package = os.path.isdir(root.joinpath(*parts))  # noqa: PTH112
        cause = f"{name} has no __main__.py" if is_package else f"There is no module {name}"
        raise refusal("-m", f"{cause}. {suggest(name, names, 'Name a module to run.')}")


def _checked(command: str) -> str:
    if not command.strip():
        raise refusal(
            "--command", "The command is empty. Give one, as in --command 'torchrun train.py'."
        )
    try:
        command.encode()
    except UnicodeEncodeError:
        raise refusal(
            "--command", "The command isn't UTF-8. Check the terminal's encoding."
        ) from None
    return command.strip()


def _current_code(request: Request) -> tuple[Path, Path | None]:
    """Return the folder in which a module or a command starts, and the one to upload, if any."""
    chosen = overrides_of(request).get("code")
    folder = Path(chosen or ".").resolve()
    if not folder.is_dir():
        raise refusal(
            "--set code", f"{chosen} isn't a folder. Give the folder in which the job starts."
        )
    return folder, None if chosen is None and is_personal(folder) else folder


def _is_project(folder: Path) -> bool:
    """Return whether a folder is a project, which is sent whole to keep its relative paths."""
    return not is_personal(folder) and any((folder / n).exists() for n in _PROJECT_FILES)
