"""A Python script and its flags, as the job file that one would have written for them."""

import re
import shlex
from pathlib import Path
from typing import Any

from jobs.findings import Findings, refusal, suggest
from jobs.shipped import IMAGE_FOLDER
from jobs.spec.document import Document, Place
from jobs.spec.job import Job, experiment_named_after, is_remote
from jobs.spec.load import LoadedJob, LoadedPipeline, Request, load_document
from jobs.spec.requirements import read_requirements
from jobs.spec.script_arguments import ScriptArguments

_LAUNCHER = "python -m amlstack_runtime.launch"
_MARKS_OF_A_PROJECT = (".git", ".amlignore", "pyproject.toml", "requirements.txt", "setup.py")
_NAME = r"[A-Za-z_][A-Za-z0-9_-]*"
_ASSET = re.compile(r"[\w-]{2,}(:[\w.-]+|@latest)")


def is_script(request: Request) -> bool:
    found = request.job.lower().endswith(".py")
    if not found and (request.data or request.outputs):
        flag, key = (
            ("--data", "inputs.NAME.path=PATH") if request.data else ("--output", "outputs.NAME=")
        )
        raise refusal(flag, f"It is for a Python script. In a job, use --set {key}.")
    return found


def launches_a_script(job: Job) -> bool:
    """Also true of the job file that was printed for one."""
    return _LAUNCHER in job.command


def script_file(request: Request) -> Path:
    """A link keeps its own name and place."""
    given = Path(request.job)
    return given.parent.resolve() / given.name


def load_script(
    request: Request, findings: Findings
) -> tuple[LoadedJob | LoadedPipeline, str | None]:
    """Also the requirements to layer on the image."""
    script = script_file(request)
    if not script.is_file():
        neighbours = [str(path) for path in Path(request.job).parent.glob("*.py")]
        remedy = suggest(request.job, neighbours, "Check the path.")
        raise refusal(request.job, f"There is no such script. {remedy}")
    overrides = dict(pair.partition("=")[::2] for pair in request.overrides)
    code = _code_folder(script, overrides.get("code"))
    data: dict[str, Any] = {"experiment_name": experiment_named_after(code), "code": str(code)}
    document = Document(data, {(): Place(request.job, Path.cwd())})
    name = script.relative_to(code).as_posix()
    words = [shlex.quote(f"./{name}" if name.startswith("-") else name)]
    words += _declare(document, request)
    data["command"] = " ".join([_LAUNCHER, "--nodes ${{inputs.num_machines}}", *words])
    data |= {"distribution": {"type": "pytorch"}, "resources": {"instance_count": "1"}}
    if "environment.image" not in overrides:
        data["environment"] = {"build": {"path": str(IMAGE_FOLDER)}}
    loaded = load_document(document, request, findings)

    # A registered environment and a conda file bring their own packages.
    has_its_own = isinstance(document.get("environment"), str) or document.get(
        "environment", "conda_file"
    )
    files = (folder / "requirements.txt" for folder in (script.parent, code))
    file = None if request.requirements or has_its_own else next(filter(Path.is_file, files), None)
    return loaded, read_requirements(file, findings) if file else None


def _code_folder(script: Path, given: str | None) -> Path:
    """The current folder if it is the script's project, so that relative paths mean the same."""
    if given is not None:
        if not (code := Path(given).resolve()).is_dir() or not script.is_relative_to(code):
            raise refusal("--set code", f"Give a folder that has {script.name} in or below it.")
        return code
    here = Path.cwd().resolve()
    is_project = any((here / name).exists() for name in _MARKS_OF_A_PROJECT)
    # A home folder may be a repository of settings, and must never be uploaded for that.
    if is_project and here != Path.home().resolve() and script.is_relative_to(here):
        return here
    return script.parent


def _declare(document: Document, request: Request) -> list[str]:
    """Put in the job's inputs and outputs. Returns the words that follow the script's name."""
    arguments = ScriptArguments(request.arguments)
    document.data["inputs"] = {"num_machines": "1"}
    named = [("inputs", "--data", name, {"path": path}) for name, path in map(_data, request.data)]
    named += [("outputs", "--output", name, {}) for name in request.outputs]
    for section, flag, name, value in named:
        key = name.replace("-", "_")
        if not re.fullmatch(_NAME, name):
            raise refusal(flag, f"'{name}' is no name. Give just a name, as in {flag} checkpoints.")
        if any(key in document.names(each) for each in ("inputs", "outputs")):
            raise refusal(flag, f"The name '{name}' is taken. Give each its own.")
        document.put((section, key), value, Place(f"{flag} {name}", Path.cwd(), True))
        arguments.pass_on(section, key, flag=f"--{name}", given_by=flag)
    for key in arguments.outputs:
        document.data.setdefault("outputs", {}).setdefault(key, {})
    words, literals = arguments.as_command(taken=[*document.names("inputs"), "num_processes"])
    document.data["inputs"] |= literals
    return words


def _data(text: str) -> tuple[str, str]:
    match = re.fullmatch(rf"({_NAME})=(.*)", text, re.DOTALL)
    name, path = match.groups() if match else ("data", text)
    is_asset = _ASSET.fullmatch(path) and not is_remote(path) and not Path(path).exists()
    return name, f"azureml:{path}" if is_asset else path
