"""Warn where a node wouldn't find, or couldn't start, a script that the command runs."""

import codecs
import itertools
import json
import os
import posixpath
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from jobs.findings import Findings, nearest
from jobs.plan._checks import place_of
from jobs.plan._command import launchers, programs
from jobs.plan._command.invocations import ACTIVATION, UNKNOWN, Invocation, find_invocations
from jobs.plan._command.launchers import is_python, launcher_of, python_target
from jobs.plan._command.script_files import is_shell_script, read_script
from jobs.plan._files.ignore import is_clutter, is_secret
from jobs.plan._files.snapshots import is_executable
from jobs.plan._files.sources import RESULT_FOLDERS, Sources
from jobs.spec._script.launch import LAUNCHER_MODULE
from jobs.spec.document import Document
from jobs.spec.job import BaseJob
from jobs.spec.paths import label_of
from jobs.spec.text import decode

# These write no file, unless their output is sent to one.
_HARMLESS = re.compile(
    r"|:|cat|cd|chmod|date|df|dirname|du|echo|free|grep|head|hostname|id|ls|lscpu|nproc|nvcc"
    r"|nvidia-smi|popd|printenv|printf|pushd|pwd|sleep|tail|test|trap|true|ulimit|uname|wc|which"
    r"|whoami|apt(-get)?|activate"
)
_INSTALLING = re.compile(r"\b(pip[\d.]*|conda|(micro)?mamba) +(-\S+ +)*(install|list|freeze)\b")
_INTERPRETERS = ("Rscript", "julia", "node", "papermill", "perl")
# These run their program as the shell would. Others, such as `uv run`, have ways of their own.
_TRANSPARENT_WRAPPERS = {"env", "exec", "nice", "nohup", "time", "timeout"}
_REPAIRING = ("dos2unix", "find", "perl", "sed", "tr")
_MOST_COMPARED = 2000


class _Target(NamedTuple):
    """What an invocation runs or needs, as the command spells it."""

    word: str
    # An interpreter reads a "file", a shell a "shell" script, and pip "requirements".
    kind: Literal["module", "file", "shell", "requirements", "program", "folder"]


def check_files(job: BaseJob, document: Document, sources: Sources, findings: Findings) -> set[str]:
    """Warn of a missing script, of Windows line ends in one, and of one that isn't executable.

    Return the scripts and modules that are missing or can't start, as the command spells them.
    """
    reported: set[str] = set()
    # Code in Azure can't be seen, and a folder with no files has its own warning.
    if not sources.code and job.code:
        return reported
    snapshot = _Snapshot(sources, document.place("command").folder)
    for call in find_invocations(job, snapshot.code):
        targets = list(_targets(call, snapshot))
        for target in targets:
            message = snapshot.why_missing(call, target) or snapshot.why_not_started(call, target)
            if message:
                findings.warn(place_of(call, snapshot.code, document), message)
                reported.add(target.word)
            path = call.path_of(target.word)
            message = snapshot.why_misread(path, target) if path else None
            if path and message:
                findings.warn(label_of(snapshot.code[path]), message)
        snapshot.account_for(call, targets)
    return reported


def _targets(call: Invocation, snapshot: "_Snapshot") -> Iterator[_Target]:
    words, program = call.words, call.program
    at = programs.program_position(words)
    launcher = launcher_of(call, snapshot.code)
    if re.search(r"\bpip[\d.]* install ", " ".join(words[at : at + 5])) and "echo" not in words:
        for option, word in itertools.pairwise(words):
            if option in ("-r", "--requirement") and "://" not in word:
                yield _Target(word, "requirements")
    elif launcher and launcher.name not in launchers.MPI:
        if launcher.has("config_file"):
            yield _Target(launcher.flags["config_file"], "file")
        if launcher.script and not launcher.has("no_python"):
            yield _Target(launcher.script, "module" if launcher.has("m", "module") else "file")
        elif launcher.script and "/" in launcher.script:
            yield _Target(launcher.script, "program")
    elif is_python(program):
        at, is_module = python_target(words, at + 1)
        if is_module and list(words[at : at + 2]) == [LAUNCHER_MODULE, "--nodes"]:
            at, is_module = python_target(words, at + 3)
        yield from (_Target(word, "module" if is_module else "file") for word in words[at:][:1])
    elif programs.is_shell(program):
        file = programs.read_shell_options(words, at + 1).file
        if file:
            yield _Target(file, "shell")
    elif program in ("source", ".", "cd", "pushd", *_INTERPRETERS):
        for word in words[at + 1 : at + 2]:
            if program in ("cd", "pushd") and not word.startswith("-"):
                yield _Target(word, "folder")
            elif program in ("source", ".") and ("." in word or "/" in word):
                yield _Target(word, "shell")  # A plain name, such as `activate`, is on the PATH.
            elif program in _INTERPRETERS and re.fullmatch(r"[^-].*\.\w+", word):
                yield _Target(word, "file")
    elif programs.wrappers_in(words) <= _TRANSPARENT_WRAPPERS:
        if "/" in program or program.endswith((".py", ".sh")):
            yield _Target(program, "program")
    elif program.endswith(".py"):
        yield _Target(program, "file")


class _Snapshot:
    """A job's files, and what the command may have done to them so far."""

    def __init__(self, sources: Sources, job_folder: Path) -> None:
        self.code, self._root = sources.code or {}, sources.own_code
        self._job_folder = job_folder
        self._made: set[str] = set()  # the paths that a redirection or mkdir has made
        self._scripts_run: list[str] = []  # the snapshot's programs, which seldom write others
        self._may_have_any_file = self._may_have_any_package = False
        self._may_be_repaired = self._may_be_executable = False

    def account_for(self, call: Invocation, targets: Sequence[_Target]) -> None:
        """Note what an invocation may have made or changed."""
        name, text = programs.program_name(call.program), " ".join(call.words)
        self._made |= {call.path_of(word) or "" for word in call.written}
        self._may_have_any_file |= any(UNKNOWN in posixpath.basename(w) for w in call.written)
        self._may_be_repaired |= name in _REPAIRING or "dos2unix" in text
        self._may_be_executable |= "chmod" in text
        path = call.path_of(targets[-1].word) if targets else None
        if name == "mkdir" and not any(UNKNOWN in word.partition("/")[2] for word in call.words):
            self._made |= {call.path_of(word) or "" for word in call.words}
        elif _INSTALLING.search(text):
            self._may_have_any_package = True
            self._may_have_any_file |= "git+" in text  # pip may clone that into src/.
        elif path and targets[-1].kind == "folder":
            # In a folder that is missing, every file would get a warning of its own.
            self._may_have_any_file |= not self._has(path) and not call.is_conditional
        elif path in self.code:
            # A shell script's own commands follow, each as an invocation.
            if not self._is_followed(path, targets[-1]):
                self._scripts_run.append(path)
        elif not _HARMLESS.fullmatch(name) and not _only_starts_a_shell(call):
            self._may_have_any_file = True

    def _is_followed(self, path: str, target: _Target) -> bool:
        content = read_script(self.code, path) if target.kind in ("shell", "program") else None
        return content is not None and (target.kind == "shell" or is_shell_script(content))

    # A file that is there

    def why_not_started(self, call: Invocation, target: _Target) -> str | None:
        """Return why a file of the snapshot can't be started as a program, if it can't."""
        path, word = call.path_of(target.word), target.word
        if target.kind != "program" or path not in self.code or self._may_have_any_file:
            return None
        interpreter = "python" if word.endswith(".py") else "bash"
        if "/" not in word:
            if "PATH" in call.variables or call.has_other_variables:
                return None
            return (
                f"The shell looks for {word} on the PATH, and not in the snapshot. "
                f"Write `{interpreter} {word}`."
            )
        if self._may_be_executable or is_executable(self.code[path]):
            return None
        is_script = word.endswith(".py") or self._is_followed(path, target)
        remedy = f"Write `{interpreter} {word}`, or run" if is_script else "Run"
        return f"{word} isn't executable, so the shell can't start it. {remedy} `chmod +x` on it."

    def why_misread(self, path: str, target: _Target) -> str | None:
        """Return a message if a script's encoding or line ends would break it on Linux."""
        is_read = target.kind in ("shell", "program") and not self._may_be_repaired
        if not is_read or path not in self.code:
            return None
        with self.code[path].open("rb") as file:
            content = file.read(64 * 1024)
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "UTF-32" if "32" in json.detect_encoding(content) else "UTF-16"
            return f"{path} is saved as {encoding}, which a shell can't read. Save it as UTF-8."
        problems = {}
        if content.startswith(codecs.BOM_UTF8):
            problems["starts with a byte order mark"] = "as UTF-8 without a BOM"
        lines = content.removeprefix(codecs.BOM_UTF8).split(b"\n")
        # The kernel reads the first line of a program, and a shell all but its comments.
        read = lines[:1] if target.kind == "program" and lines[0].startswith(b"#!") else []
        if target.kind == "shell" or is_shell_script(content):
            read += [line for line in lines if not line.lstrip().startswith(b"#")]
        if any(line.endswith(b"\r") for line in read) and b"\0" not in content:
            problems["has Windows line ends (CRLF)"] = "with LF line ends"
        if not problems:
            return None
        return (
            f"{path} {' and '.join(problems)}, which Linux reads as part of the script's "
            f"commands. Save it {' and '.join(problems.values())}."
        )

    # A file that is missing

    def why_missing(self, call: Invocation, target: _Target) -> str | None:
        """Return a message if a node surely lacks the target, and name any likely alternative."""
        if call.is_conditional or self._may_have_any_file:
            return None
        if target.kind == "module":
            return self._why_no_module(call, target.word)
        path, word = call.path_of(target.word), target.word
        if not path or self._has(path) or path.partition("/")[0] in RESULT_FOLDERS:
            return None
        if not self.code:
            return self._why_no_code(path)
        remedy = self._why_left_out(path) or self._counterpart(path, call, target.kind == "folder")
        if target.kind == "requirements" and not remedy:
            if not os.path.isfile(self._job_folder / path):  # noqa: PTH113
                return None
            remedy = "The file is outside the job's `code` folder. Move it into that folder."
        may_be_on_the_path = target.kind == "program" and "/" not in word
        if self._may_have_written(path, remedy) or (may_be_on_the_path and not remedy):
            return None
        if not remedy and all(name.endswith((".yml", ".yaml")) for name in self.code):
            return None  # Job files that were copied without their code are checked as such.
        remedy = remedy or "Paths in the command are relative to the job's code folder."
        return f"The snapshot has no {path}. {remedy}"

    def _why_no_code(self, path: str) -> str | None:
        """Return a message for a job with no `code`, if the path is to be found beside the job.

        Otherwise the job may be meant to run what its image has.
        """
        for folder in (".", "src"):
            if os.path.exists(self._job_folder / folder / path):  # noqa: PTH110
                return f"The job has no `code`, so a node won't have {path}. Add `code: {folder}`."
        return None

    def _why_no_module(self, call: Invocation, module: str) -> str | None:
        """Return a message only if the snapshot shows that the module is meant to come from it.

        Any other may be one of the image's packages.
        """
        stem = call.path_of(module.replace(".", "/"))
        top = call.path_of(module.partition(".")[0])
        if not stem or not top or module.partition(".")[0] in sys.stdlib_module_names:
            return None
        as_path = call.path_of(module.removesuffix(".py") + ".py")
        if re.search(r"/|\.py$", module) and as_path in self.code:
            meant = module.removesuffix(".py").replace("/", ".")
            return f"-m takes a module's name, and {module} is a path. Write `-m {meant}`."
        if self._has(stem) or any(name.startswith(f"{stem}.") for name in self.code):
            return None
        if not self.code:
            return self._why_no_code(f"{stem}.py")
        remedy = self._why_left_out(f"{stem}.py") or self._why_left_out(f"{stem}/__main__.py")
        may_be_elsewhere = self._may_have_any_package or "PYTHONPATH" in call.variables
        is_installable = "pyproject.toml" in self.code or "setup.py" in self.code
        if self._root and top == self._root.name and stem != top:
            inner = stem.removeprefix(f"{top}/")
            if f"{inner}.py" in self.code or f"{inner}/__main__.py" in self.code:
                name = inner.replace("/", ".")
                remedy = f"The job starts inside the folder {top}, so write `-m {name}`."
        elif f"src/{stem}.py" in self.code and not may_be_elsewhere and not is_installable:
            remedy = f"It has src/{stem}.py, so set the job's `code` to that src folder."
        elif f"{top}/__init__.py" in self.code and not remedy:
            remedy = self._counterpart(f"{stem}.py", call) or f"Its package {top} has no such file."
        if not remedy or self._may_have_written(f"{stem}.py", remedy):
            return None
        return f"The snapshot has no module {module}. {remedy}"

    def _has(self, path: str) -> bool:
        """Return whether a node has a file or a folder by now."""
        if path == "." or path in self.code or path in self._made:
            return True
        return any(name.startswith(f"{path}/") for name in (*self._made, *self.code))

    def _may_have_written(self, path: str, remedy: str | None) -> bool:
        """Return whether one of the snapshot's programs may have written a missing file.

        We believe otherwise only if the file is found elsewhere, and none of them names it.
        """
        if not self._scripts_run:
            return False
        name = posixpath.basename(path)
        contents = (read_script(self.code, script) for script in self._scripts_run)
        return not remedy or any(
            content is None or name in decode(content, errors="replace") for content in contents
        )

    def _why_left_out(self, path: str) -> str | None:
        """Return the remedy if this machine has the path in the job's code, or else None."""
        if not self._root or not os.path.exists(self._root / path):  # noqa: PTH110
            return None
        parts = path.split("/")
        if any(f"{name.lower()}/".startswith(f"{path.lower()}/") for name in self.code):
            return None  # It only differs in case, which this machine doesn't mind.
        for count in range(1, len(parts) + 1):
            entry = self._root.joinpath(*parts[:count])
            if is_clutter(entry, is_folder=entry.is_dir()):
                return (
                    f"{entry.name} is never uploaded. Install what the job needs from it in the "
                    "job's environment."
                )
            if is_secret(entry, is_folder=entry.is_dir()):
                return (
                    "It is left out as a secret. Pass secrets with --secret, and other settings "
                    "with --var or `environment_variables`."
                )
        if (self._root / path).is_dir() and not any((self._root / path).iterdir()):
            return "An empty folder isn't uploaded. Make it in the command, with `mkdir -p`."
        return "An ignore file leaves it out. Remove that rule from .amlignore or .gitignore."

    def _counterpart(self, path: str, call: Invocation, is_folder: bool = False) -> str | None:
        """Return the remedy if the snapshot has what was likely meant by a path, or else None."""
        names = list(self.code)
        if is_folder:
            if self._root and path == self._root.name:
                return f"The job starts inside the folder {path}, so leave out the `cd` to it."
            names = sorted({posixpath.dirname(name) for name in names} - {""})
        name = posixpath.basename(path).lower()
        same = [each for each in names if posixpath.basename(each).lower() == name]
        suffix = posixpath.splitext(path)[1]
        alike = [
            each for each in names if each.endswith(suffix) and "amlstack_runtime/" not in each
        ]
        match = min(same, key=len, default=None) or nearest(path, alike[:_MOST_COMPARED])
        if not match:
            return None
        return f"It has {match}, so write {posixpath.relpath(f'/{match}', f'/{call.folder}')}."


def _only_starts_a_shell(call: Invocation) -> bool:
    """Return whether a call only activates a Python, or runs shell code that we follow anyway."""
    words, at = call.words, programs.program_position(call.words)
    if call.program in ("source", ".", "eval"):
        return bool(ACTIVATION.search(" ".join(words)))
    return programs.is_shell(call.program) and bool(programs.read_shell_options(words, at + 1).code)
