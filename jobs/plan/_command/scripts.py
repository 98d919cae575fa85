"""Find what would go wrong on a node for a script, a module or a command that has no job file."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from amlstack_runtime.launch import import_roots
from jobs.findings import Findings
from jobs.plan._command import programs
from jobs.plan._command.invocations import UNKNOWN, Invocation, find_invocations
from jobs.plan._command.launchers import launcher_of
from jobs.plan._command.processes import may_hide_a_launcher
from jobs.plan._command.script_files import read_script
from jobs.plan._command.shell_code import (
    check_arguments_arrive,
    check_failure_shows,
    runs_own_python,
)
from jobs.plan._files.sources import RESULT_FOLDERS
from jobs.plan._files.tree import Tree
from jobs.plan._packages.commands import Commands
from jobs.spec._script.arguments import key_of
from jobs.spec._script.entry import Entry, find_module
from jobs.spec.job import BaseJob, CommandJob
from jobs.spec.load import Request

_DISTRIBUTED_CODE = re.compile(
    rb"init_(process_group|device_mesh|distributed)|\b(WORLD_SIZE|RANK|Topology)\b"
    rb"|\b(import|from) +(accelerate|composer|deepspeed|ignite|(pytorch_)?lightning|mmengine"
    rb"|pytorch_accelerated|transformers|trl)\b"
)
_UNPACKING = ("curl", "git", "tar", "unzip", "wget")  # These make files that they don't name.
_ON_EVERY_NODE = (".", *RESULT_FOLDERS)
_OF_THE_SYSTEM = re.compile(r"/(bin|dev|etc|lib|proc|sys|usr)(/.*)?|/(tmp/?)?")


def check_script(request: Request, job: BaseJob, code: Tree, findings: Findings) -> None:
    """Check that a script is uploaded, that its paths exist on a node, and that it uses ranks."""
    script = Entry.of(request)
    if script.file and script.file not in code.values():
        findings.refuse(
            request.job,
            "The script is ignored, so a node wouldn't have it. Remove the rule that matches it "
            f"from .amlignore or .gitignore, or add the line !{script.file.name} there.",
        )
        return
    about_code = f"The job's code is {script.code}, with {len(_own_files(code))} file(s)."
    if not script.code:
        about_code = (
            f"The job has no code, as a personal folder such as {script.folder} is never "
            "uploaded. To upload a project's folder, add --set code=DIR."
        )
    findings.note(request.job, about_code)
    for key, value in job.inputs.items():
        remedy = _remedy_for_path(key, value, script, code) if isinstance(value, str) else None
        if remedy:
            findings.warn(request.job, f"A node in Azure won't have {value}. {remedy}")
    is_own_python = bool(script.file)
    if script.is_shell_code and isinstance(job, CommandJob):
        calls = find_invocations(job, code)
        for key, path in _typed_arguments(job, calls, code):
            remedy = _remedy_for_path(key, path, script, code, is_typed=True)
            if remedy:
                findings.warn(request.job, f"A node in Azure won't have {path}. {remedy}")
        check_arguments_arrive(request, script, job, code, findings)
        if not findings.refused:  # Otherwise the arguments would read as one more statement.
            check_failure_shows(request, script, calls, code, findings)
        is_own_python = _check_shell_code(request, script, job, calls, code, findings)
    if job.layout.world_size > 1 and is_own_python and not seems_to_join_a_group(code):
        findings.warn(
            request.job,
            f"Nothing in the code seems to join a process group, so it would run as "
            f"{job.layout.world_size} independent copies. Use DDP, Lightning or accelerate.",
        )


def _check_shell_code(
    request: Request,
    entry: Entry,
    job: BaseJob,
    calls: Sequence[Invocation],
    code: Tree,
    findings: Findings,
) -> bool:
    """Note that Python runs once on each node, unless a launcher starts it.

    Return whether the code's own Python is run, and is left to find its rank by itself.
    """
    commands = Commands(code)
    commands.follow(calls)
    modules = (find_module(name, import_roots(entry.folder)) for name in commands.modules)
    if not commands.scripts and not any(modules):
        return False
    if any(launcher_of(call, code) for call in calls):
        return True
    if job.processes_per_node == 1 and not any(may_hide_a_launcher(call, code) for call in calls):
        findings.note(
            request.job,
            "The command has no launcher, so each node runs one process, however many GPUs it "
            "has. For one process on each GPU, write torchrun in place of python, or submit the "
            "Python script itself.",
        )
    scripts = (read_script(code, call.script) or b"" for call in calls)
    return "RANK" not in entry.text and not any(b"RANK" in script for script in scripts)


def _typed_arguments(
    job: BaseJob, calls: Sequence[Invocation], code: Tree
) -> Iterator[tuple[str, str]]:
    """Yield a name and the text of each argument that `--command` gives its first script.

    What an earlier program may have made is left out, and so are the arguments of later scripts.
    """
    made = [value for value in job.inputs.values() if isinstance(value, str)]
    for call in calls:
        launcher = launcher_of(call, code)
        if launcher or runs_own_python(call, code):
            break
        if may_hide_a_launcher(call, code) or call.program in _UNPACKING:
            return
        made += [*call.words, *call.written]
    else:
        return
    words = call.words[programs.program_position(call.words) :]
    starts = (at for at, word in enumerate(words) if word.endswith(".py") or words[at - 1] == "-m")
    start = next(starts, len(words))
    for before, word in itertools.pairwise(words[start:] if not call.script else []):
        flag, _, value = word.partition("=") if "=" in word else (before, "", word)
        is_elsewhere = call.folder != "." and not value.startswith("/")
        is_made = any(value == each or value.startswith(f"{each}/") for each in made if each)
        if not (UNKNOWN in value or is_elsewhere or is_made or _OF_THE_SYSTEM.fullmatch(value)):
            is_named = flag.startswith("-") or "=" in word
            yield key_of(flag.lstrip("-")) if is_named else "data", value


def seems_to_join_a_group(code: Tree) -> bool:
    """Return whether the user's code has any sign of training on several processes."""
    sources = (file.read_bytes() for file in _own_files(code) if file.suffix == ".py")
    return any(map(_DISTRIBUTED_CODE.search, sources))


def _own_files(code: Tree) -> list[Path]:
    return [file for name, file in code.items() if not name.startswith("amlstack_runtime/")]


def _remedy_for_path(
    key: str, text: str, script: Entry, code: Tree, *, is_typed: bool = False
) -> str | None:
    """Return the remedy if an argument names a path that only this machine has, or else None."""
    # Unlike Path, os.path doesn't raise on an unknown user or a name that is too long.
    path = os.path.expanduser(text)  # noqa: PTH111
    if text.isdecimal() or not os.path.exists(path):  # noqa: PTH110
        return None

    def is_on_a_node(name: str) -> bool:
        is_sent = any(each == name or each.startswith(f"{name}/") for each in code)
        return is_sent or name.partition("/")[0] in _ON_EVERY_NODE

    if is_on_a_node(Path(text).as_posix()):
        return None
    whole = Path(path).resolve()
    if whole.is_relative_to(script.folder):
        name = whole.relative_to(script.folder).as_posix()
        if is_on_a_node(name):
            return f"The job's code has it as {name}, so give that path."
    if is_typed:
        return (
            f"Write ${{{{inputs.{key}}}}} in its place and add --data {key}=PATH. If the job "
            f"writes there, use ${{{{outputs.{key}}}}} instead."
        )
    return f"Pass it with --data {key}=PATH, or with --output {key} if the job writes there."
