"""Turn a script, a module or a command, and its flags, into the job that a file would describe."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jobs.findings import Findings, refusal, suggest
from jobs.shipped import IMAGE_FOLDER
from jobs.spec._builtin.sweeping import is_builtin_sweep
from jobs.spec._script.arguments import ScriptArguments as ScriptArguments
from jobs.spec._script.arguments import breaks_overrides, key_of
from jobs.spec._script.entry import SHELL_SUFFIXES, Entry, overrides_of
from jobs.spec._script.entry import Script as Script
from jobs.spec._script.launch import LAUNCHER
from jobs.spec._script.program import Program, program_of
from jobs.spec._script.styles import Parsing, Style, parsing_of
from jobs.spec._script.sweeping import Parameter, declare_sweep, move_into_trial, read_parameters
from jobs.spec.document import Document, Place
from jobs.spec.job import BaseJob, experiment_named_after, is_remote
from jobs.spec.load import LoadedJob, LoadedPipeline, Request, load_document
from jobs.spec.overrides import apply_overrides

_NAME = r"\+{0,2}[A-Za-z_][A-Za-z0-9_.-]*"  # Hydra adds a key that has a + before it.
_ASSET = re.compile(r"[\w-]+(:[\w.-]+|@latest)")  # A path on a drive has a slash: C:/data.
_FORMS = {Style.EQUALS: "--NAME=VALUE", Style.PLAIN: "NAME=VALUE", Style.HYDRA: "Hydra's KEY=VALUE"}


def is_script(request: Request) -> bool:
    """Return whether a request names a script, a module or a command, rather than a job.

    If it doesn't, the flags that only those take are refused.
    """
    is_file = request.job.lower().endswith((".py", *SHELL_SUFFIXES))
    if is_file or request.module is not None or request.command is not None:
        return True
    own_flags = [
        ("--data", request.data, "inputs.NAME.path=PATH"),
        ("--output", request.outputs, "outputs.NAME="),
        ("--arg-style", request.arg_style, "command=TEXT"),
    ]
    sweep_flags = [
        ("--sweep", request.sweep, "search_space.NAME=EXPRESSION"),
        ("--maximize", request.maximize, "objective.primary_metric=METRIC"),
        ("--minimize", request.minimize, "objective.primary_metric=METRIC"),
        ("--max-trials", request.max_trials, "limits.max_total_trials=N"),
        (
            "--max-concurrent-trials",
            request.max_concurrent_trials,
            "limits.max_concurrent_trials=N",
        ),
    ]
    for flag, value, key in own_flags + ([] if is_builtin_sweep(request) else sweep_flags):
        if value or value == 0:
            raise refusal(
                flag,
                "This flag is for a Python script, a shell script, -m or --command. For any other "
                f"job, use --set {key}.",
            )
    return False


def launches_a_script(job: BaseJob) -> bool:
    """Return whether a job was made with no job file, or from the file printed for such a job."""
    return job.command_contains(LAUNCHER)


def load_script(request: Request, findings: Findings) -> LoadedJob | LoadedPipeline:
    """Return the checked job that runs a request's script, module or command."""
    if request.sweep:  # A trial's keys are set as any script's are, or as in a sweep's file.
        overrides = [pair.removeprefix("trial.") for pair in request.overrides]
        request = dataclasses.replace(request, overrides=overrides)
    entry = Entry.of(request)
    data: dict[str, Any] = {"experiment_name": experiment_named_after(entry.folder)}
    document = Document(data, {(): Place(request.job, Path.cwd())})
    program = program_of(entry, request.arguments)
    parsing = parsing_of(program.file, entry.folder, request.arg_style)
    parameters = read_parameters(request, parsing.style)
    arguments = ScriptArguments(request.arguments, parsing.style, request.command or "")
    text = arguments.follow_overrides(program, entry.text)
    if _needs_node_folders(entry, request, parsing):
        arguments.give_each_node_a_folder()
    words = _declare(document, request, arguments, parameters)
    if arguments.has_added:
        _report_style(program, parsing.style, request, findings)
    data["command"] = " ".join([entry.start, text, *words])
    if entry.code:
        data["code"] = str(entry.code)
    data |= {"distribution": {"type": "pytorch"}, "resources": {"instance_count": "1"}}
    if "environment.image" not in overrides_of(request):
        data["environment"] = {"build": {"path": str(IMAGE_FOLDER)}}
    if parameters:
        declare_sweep(document, parameters, request, findings)
        apply_overrides(document, request.overrides, findings)
        move_into_trial(document)
        request = dataclasses.replace(request, overrides=())
    return load_document(document, request, findings)


def named_keys(request: Request) -> set[str]:
    """Return the names that a job has for a request's data, outputs and swept values."""
    names = [name for name, _ in map(_data, request.data)]
    names += [*request.outputs, *(text.partition("=")[0] for text in request.sweep)]
    return set(map(key_of, names))


def requirements_file(request: Request, document: Document) -> Path | None:
    """Return the `requirements.txt` beside a script or at the top of its code, if there is one.

    A registered environment or a conda file brings its own packages, so it gets None.
    """
    return _project_file("requirements.txt", request, document)


def pyproject_file(request: Request, document: Document) -> Path | None:
    """Return a script's `pyproject.toml`, which is the nearest in or above it within its code."""
    context = document.get("environment", "build", "path")
    if isinstance(context, str) and is_remote(context):  # Nothing can be layered on it.
        return None
    return _project_file("pyproject.toml", request, document, in_between=True)


def _project_file(
    name: str, request: Request, document: Document, *, in_between: bool = False
) -> Path | None:
    if isinstance(document.get("environment"), str) or document.get("environment", "conda_file"):
        return None
    entry = Entry.of(request)
    if not entry.code:
        return None
    above = entry.file.parents if entry.file else [entry.folder]
    folders = [each for each in above if each.is_relative_to(entry.folder)]
    files = (folder / name for folder in (folders if in_between else [folders[0], folders[-1]]))
    return next(filter(Path.is_file, files), None)


def _needs_node_folders(entry: Entry, request: Request, parsing: Parsing) -> bool:
    """Return whether several nodes would write to the one folder that Hydra chooses."""
    nodes = request.nodes or overrides_of(request).get("resources.instance_count", 1)
    # Only in these cases does a word at the end of the command surely reach Hydra.
    is_direct = not entry.is_shell_code or re.fullmatch(r"[^|;&#\n]*\.py( +\S+=\S+)*", entry.text)
    return bool(str(nodes) != "1" and is_direct and parsing.has_hydras_own_folder)


def _report_style(program: Program, style: Style, request: Request, findings: Findings) -> None:
    """Say in which form the program gets its values, unless that is chosen or as expected."""
    if style is Style.HYDRA and breaks_overrides(program):
        findings.warn(
            request.job,
            'The shell script has a flag between its overrides and "$@", but Hydra needs all '
            "its overrides next to each other. Move the flag before them.",
        )
    if request.arg_style:
        return
    if not program.file:
        findings.note(
            request.job,
            "amlstack can't tell which file of the code reads the arguments, so it passes "
            "--NAME VALUE. If the program reads another form, give --arg-style.",
        )
    elif style in _FORMS:
        findings.note(
            request.job,
            f"The program seems to read {_FORMS[style]}, so amlstack passes values in that "
            "form. For another form, give --arg-style.",
        )


def _declare(
    document: Document, request: Request, arguments: ScriptArguments, swept: Sequence[Parameter]
) -> list[str]:
    """Add the job's inputs and outputs, and return the words that follow the script's name."""
    document.data["inputs"] = {"num_machines": "1"}
    taken = ["num_machines"]

    def take(key: str, name: str, flag: str) -> None:
        if key in taken:
            raise refusal(
                flag,
                f"The name '{name}' is already in use. Give each --data, --output and --sweep a "
                "name of its own.",
            )
        taken.append(key)

    named = [("inputs", "--data", name, {"path": path}) for name, path in map(_data, request.data)]
    named += [("outputs", "--output", name, {}) for name in request.outputs]
    for section, flag, name, value in named:
        key = key_of(name)
        if not re.fullmatch(_NAME, name):
            raise refusal(
                flag, f"'{name}' isn't a valid name. Give only a name, as in {flag} checkpoints."
            )
        take(key, name, flag)
        document.put((section, key), value, Place(f"{flag} {name}", Path.cwd(), True))
        arguments.add_flag(section, key, flag=f"--{name}", given_by=flag)
    for each in swept:
        take(each.key, each.name, "--sweep")
        arguments.add_swept(each.key, each.name, each.spelling)
    for key in arguments.outputs:
        document.data.setdefault("outputs", {}).setdefault(key, {})
    reserved = [*document.names("inputs"), *(each.key for each in swept), "num_processes"]
    words, literals = arguments.as_command(taken=reserved)
    document.data["inputs"] |= literals
    return words


def _data(text: str) -> tuple[str, str]:
    """Return the name and the path that a `--data` flag gives."""
    match = re.fullmatch(rf"({_NAME})=(.*)", text, re.DOTALL)
    name, path = match.groups() if match else ("data", text)
    if re.fullmatch(r"[\w-]{1,255}", path) and not Path(path).exists():
        remedy = suggest(
            path, map(str, Path().iterdir()), f"For a registered data asset, write {path}@latest."
        )
        raise refusal(f"--data {name}", f"There is no file or folder {path}. {remedy}")
    is_asset = _ASSET.fullmatch(path) and not is_remote(path) and not Path(path).exists()
    return name, f"azureml:{path}" if is_asset else path
