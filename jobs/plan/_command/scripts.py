"""Find what would go wrong on a node for a script, a module or a command that has no job file."""

import os
import re
from pathlib import Path

from jobs.findings import Findings
from jobs.plan._command import shell
from jobs.plan._command.invocations import find_invocations
from jobs.plan._command.launchers import launcher_of
from jobs.plan._command.script_files import read_script
from jobs.plan._files.tree import Tree
from jobs.plan._packages.commands import Commands
from jobs.spec import expressions
from jobs.spec._script.entry import Entry, find_module, import_roots
from jobs.spec.job import BaseJob
from jobs.spec.load import Request
from jobs.spec.script import named_keys

_DISTRIBUTED_CODE = re.compile(
    rb"init_(process_group|device_mesh|distributed)|\b(WORLD_SIZE|RANK|Topology)\b"
    rb"|\b(import|from) +(accelerate|composer|deepspeed|ignite|(pytorch_)?lightning|mmengine"
    rb"|pytorch_accelerated|transformers|trl)\b"
)
_ON_EVERY_NODE = (".", "logs", "outputs")
# A script that sources another may leave its arguments to that one.
_READS_ARGUMENTS = re.compile(
    rb"\$\{?!?[@*#1-9]|\b(getopts|source|BASH_ARGV)\b|\bfor \w+\s*(;|do|\n)|(^|[\s;])\. "
)
_MARK = "amlstack-argument"


def check_script(request: Request, job: BaseJob, code: Tree, findings: Findings) -> None:
    """Check that a script is uploaded, that its paths exist on a node, and that it uses ranks."""
    script = Entry.of(request)
    if script.file and script.file not in code.values():
        findings.refuse(request.job, "The script is ignored. Name it after a ! in .amlignore.")
        return
    about_code = f"Its code is {script.code}, with {len(_own_files(code))} file(s)."
    if not script.code:
        about_code = f"It has no code, as {script.folder} is never sent. --set code=DIR gives some."
    findings.note(request.job, about_code)
    for key, value in job.inputs.items():
        remedy = _remedy_for_path(key, value, script, code) if isinstance(value, str) else None
        if remedy:
            findings.warn(request.job, f"A node in Azure won't have {value}. {remedy}")
    is_own_python = bool(script.file)
    if script.is_shell_code:
        _check_arguments_arrive(request, script, code, findings)
        is_own_python = _check_shell_code(request, script, job, code, findings)
    if job.layout.world_size > 1 and is_own_python and not seems_to_join_a_group(code):
        findings.warn(
            request.job,
            f"Nothing in the code seems to join a process group, so it would run as "
            f"{job.layout.world_size} independent copies. Use DDP, Lightning or accelerate.",
        )


def _check_shell_code(
    request: Request, entry: Entry, job: BaseJob, code: Tree, findings: Findings
) -> bool:
    """Note that Python runs once on each node, unless a launcher starts it.

    Return whether the code's own Python is run, and is left to find its rank by itself.
    """
    calls, commands = find_invocations(job, code), Commands(code)
    commands.follow(calls)
    modules = (find_module(name, import_roots(entry.folder)) for name in commands.modules)
    if not commands.scripts and not any(modules):
        return False
    if any(launcher_of(call, code) for call in calls):
        return True
    if job.processes_per_node == 1:
        findings.note(
            request.job,
            "It has no launcher, so each node runs one process, however many GPUs it has. For one "
            "on each GPU, write torchrun in place of python, or submit the Python script itself.",
        )
    scripts = (read_script(code, call.script) or b"" for call in calls)
    return "RANK" not in entry.text and not any(b"RANK" in script for script in scripts)


def _check_arguments_arrive(request: Request, entry: Entry, code: Tree, findings: Findings) -> None:
    """Report words that are added at the end of shell code, where no program would get them."""
    placed = {slot.name for slot in expressions.slots(entry.text)}
    if not request.arguments and named_keys(request) <= placed:
        return
    if entry.file:
        content = read_script(code, entry.file.relative_to(entry.folder).as_posix())
        if content is not None and not _READS_ARGUMENTS.search(content):
            findings.warn(
                request.job,
                "The script never reads its arguments, so it ignores those of --data, --output, "
                '--sweep and --. Pass them on, as in: torchrun train.py "$@"',
            )
    elif not _ends_in_a_program(entry.text):
        findings.refuse(
            request.job,
            "Arguments are added at its end, which is a pipe, a comment or the end of a statement. "
            "Write them in the command, with ${{inputs.NAME}}, ${{outputs.NAME}} or "
            "${{search_space.NAME}} for those of --data, --output and --sweep.",
        )


def _ends_in_a_program(text: str) -> bool:
    """Return whether one more word would be an argument of the last pipeline's only program."""
    try:
        pipelines = shell.parse(f"{expressions.substitute(text, lambda _: 'x')} {_MARK}").script
    except shell.TooComplexError:
        return True
    words = pipelines[-1][0].words if pipelines and len(pipelines[-1]) == 1 else []
    return len(words) > 1 and words[-1].text == _MARK


def seems_to_join_a_group(code: Tree) -> bool:
    """Return whether the user's code has any sign of training on several processes."""
    sources = (file.read_bytes() for file in _own_files(code) if file.suffix == ".py")
    return any(map(_DISTRIBUTED_CODE.search, sources))


def _own_files(code: Tree) -> list[Path]:
    return [file for name, file in code.items() if not name.startswith("amlstack_runtime/")]


def _remedy_for_path(key: str, text: str, script: Entry, code: Tree) -> str | None:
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
            return f"There it is {name}, so give that."
    return f"Pass it with --data {key}=PATH, or for writing with --output {key}."
