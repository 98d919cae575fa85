"""Load a job from its name or its file, apply the command line's overrides, and check it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jobs.findings import Findings, refusal, suggest
from jobs.shipped import BUILTIN_FOLDER, IMAGE_FOLDER, builtin_names
from jobs.spec._builtin.completion import complete, needs_flags
from jobs.spec._builtin.models import ModelFinder
from jobs.spec._conda import CondaFiles
from jobs.spec._containers import JobWithSteps, OneJob
from jobs.spec._loaders import Loader, include_environment, loader_for_file
from jobs.spec._monitor import set_monitor_variables
from jobs.spec._sdk_reading import warn_of_changed_values
from jobs.spec._variables import read_variables, set_variables
from jobs.spec.document import Document, Unquoted
from jobs.spec.known_keys import conform
from jobs.spec.overrides import apply_overrides
from jobs.spec.pipeline import Pipeline
from jobs.spec.steps import Flattener, StepDocument, has_steps, take_type
from jobs.spec.validation import validate
from jobs.spec.yaml_reader import read_document

_IMPLIED_TYPES = {"jobs": "pipeline", "search_space": "sweep"}  # for a file with no `type`
_NODES = ("resources", "instance_count")


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

    job: str  # a file, a script, a Kedro project's folder, or a built-in job's name
    overrides: Sequence[str] = ()
    nodes: int | None = None
    compute: str | None = None
    requirements: Path | None = None  # to layer on the job's image
    kedro_pipeline: str | None = None
    kedro_params: Sequence[str] = ()
    # The next three are only for a script.
    data: Sequence[str] = ()  # each is NAME=PATH
    outputs: Sequence[str] = ()  # the names of mounted outputs
    arguments: Sequence[str] = ()  # what follows `--`
    variables: Sequence[str] = ()  # each is NAME=VALUE, or a name whose value the shell has
    variable_files: Sequence[Path] = ()
    secrets: Sequence[str] = ()  # the names of variables
    # Either of the next two stands in for a script, and `job` is then only a label for findings.
    module: str | None = None
    command: str | None = None
    # The next six are only for a script, a module or a command.
    arg_style: str | None = None  # how it takes a named value; by default, as its code shows
    sweep: Sequence[str] = ()  # each is NAME=VALUES
    maximize: str | None = None
    minimize: str | None = None
    max_trials: int | None = None
    max_concurrent_trials: int | None = None
    # These are for any job that has a command.
    monitor: bool | None = None
    max_idle: float | None = None


@dataclass(frozen=True)
class LoadedJob(OneJob):
    """A checked job, with the document that says where each of its keys was written."""

    document: Document
    builtin: bool


@dataclass(frozen=True)
class LoadedPipeline(JobWithSteps[LoadedJob]):
    """A checked pipeline, with the document that says where each of its keys was written."""

    job: Pipeline
    document: Document
    steps: Mapping[str, LoadedJob]


def load_job(
    request: Request, findings: Findings, models: ModelFinder | None = None
) -> LoadedJob | LoadedPipeline:
    """Load and check the job file or the built-in job that a request names.

    Mistakes go to `findings`. It raises a RefusedError only when nothing more can be checked.
    """
    document, request, builtin = read_job(request, findings, models)
    return load_document(document, request, findings, builtin=builtin)


def read_job(
    request: Request, findings: Findings, models: ModelFinder | None
) -> tuple[Document, Request, bool]:
    """Return a job's document, what of the request is left to apply, and whether it is built in."""
    file = _find(request.job)
    builtin = file.resolve().parent == BUILTIN_FOLDER
    document = read_document(file, findings, file.name if builtin else None)
    if builtin:
        # A built-in job's build context is right only in a checkout, not in a wheel.
        for at, _ in list(document.texts()):
            if at[-2:] == ("build", "path"):
                document.put(at, str(IMAGE_FOLDER), document.place(*at))
    if builtin or needs_flags(document):
        include_environment(document, findings)
        apply_overrides(document, request.overrides, findings)
        complete(document, file.stem if builtin else None, models or ModelFinder(), findings)
        request = replace(request, overrides=())
    return document, request, builtin


def load_document(
    document: Document, request: Request, findings: Findings, *, builtin: bool = False
) -> LoadedJob | LoadedPipeline:
    """Apply a request's overrides to a document, and return it as a checked job or pipeline."""
    include_environment(document, findings)  # This comes first, so that --set can change its keys.
    apply_overrides(document, request.overrides, findings)
    implied = (kind for key, kind in _IMPLIED_TYPES.items() if key in document.data)
    take_type(document, findings, next(implied, "command"))
    if has_steps(document):
        loaded: LoadedJob | LoadedPipeline = _load_pipeline(document, request, findings, builtin)
    else:
        loader = loader_for_file(document)
        loader.prepare_file(document, findings)
        _set_compute(document, ("compute",), request)
        _set_nodes(document, request, findings)
        _set_variables([document], request, findings, builtin)
        loaded = _load_one(loader, document, CondaFiles(findings), findings, builtin)
    jobs = ((each.job, each.document) for each in loaded.all_jobs.values())
    warn_of_changed_values(jobs, findings)
    return loaded


def _load_one(
    loader: Loader, document: Document, conda_files: CondaFiles, findings: Findings, builtin: bool
) -> LoadedJob:
    job, document = loader.load(document, findings)
    return LoadedJob(conda_files.resolve(job, document), document, builtin)


def _find(name: str) -> Path:
    """Return the file for a path or for a built-in job's name."""
    file = Path(name)
    try:
        if name in builtin_names() and not file.is_file():
            return BUILTIN_FOLDER / f"{name}.yml"
        if file.is_dir() or file.suffix == ".ipynb":
            raise refusal(
                name, "This isn't a job. Give a Python script, a YAML file or a Kedro project."
            )
        if file.exists():
            return file
    except OSError as error:
        raise refusal(
            name[:80], f"Can't read this file ({error.strerror}). Check the path."
        ) from None
    neighbours = [str(path) for path in file.parent.glob("*.y*ml")]
    builtins = f"The built-in jobs are {', '.join(builtin_names())}."
    remedy = suggest(name, [*builtin_names(), *neighbours], builtins)
    raise refusal(name, f"There is no such file or built-in job. {remedy}")


def _load_pipeline(
    document: Document, request: Request, findings: Findings, builtin: bool
) -> LoadedPipeline:
    conform(document, findings, "pipeline")
    flattener = Flattener(findings)
    if document.get("component") and not document.get("jobs"):
        component = flattener.join_component(document, document, "component", "pipeline_component")
        document.graft(("jobs",), component or document, ("jobs",))
    default = ("settings", "default_compute")
    if document.get("compute") and not document.get(*default):
        document.graft(default, document, ("compute",))
    _set_compute(document, default, request)
    steps, outputs = flattener.flatten(document)
    _apply_to_steps(steps, document, request, findings)
    _set_variables([each.document for each in steps.values()], request, findings, builtin)

    own = document.below()
    for key in ("type", "jobs", "component", "compute", "inputs", "outputs"):
        own.data.pop(key, None)
    (own.get("settings") or {}).pop("default_compute", None)  # Each step has it now.
    literals = {key: document.get("inputs", key) for key in document.names("inputs")}
    used = {name for each in steps.values() for name in each.step.bound.values()}
    pipeline = validate(Pipeline, own, findings).replace(
        inputs={k: str(v) for k, v in literals.items() if isinstance(v, str) and k in used},
        outputs=outputs,
        steps={name: each.step for name, each in steps.items()},
    )
    loaded, conda_files = {}, CondaFiles(findings)
    for name, each in steps.items():
        with findings.in_step(name):
            loaded[name] = _load_one(each.loader, each.document, conda_files, findings, builtin)
    return LoadedPipeline(pipeline, document, loaded)


def _apply_to_steps(
    steps: dict[str, StepDocument], pipeline: Document, request: Request, findings: Findings
) -> None:
    """Give the steps the default compute and `--nodes`, and drop display names that clash."""
    with_compute = [name for name, each in steps.items() if each.document.get("compute")]
    if request.compute and with_compute:
        findings.note(
            "--compute",
            "This flag sets only the pipeline's default compute, and these steps name their own: "
            f"{', '.join(with_compute)}. Change one with --set jobs.STEP.compute=NAME.",
        )
    distributed = [each.document for each in steps.values() if each.document.get("distribution")]
    if request.nodes not in (None, 1) and not distributed:
        findings.refuse(
            "--nodes",
            "This flag applies only to steps that have a distribution, and no step has one. "
            "Add a distribution to a step, or remove the flag.",
        )
    for document in distributed:
        _set_nodes(document, request, findings)
    default = ("settings", "default_compute")
    for document in (each.document for name, each in steps.items() if name not in with_compute):
        if pipeline.get(*default) and document.get("type") != "spark":  # Spark needs none.
            document.graft(("compute",), pipeline, default)
    # Azure's history tells the steps apart by their display names alone.
    shown = Counter(str(each.document.get("display_name") or name) for name, each in steps.items())
    for document in (each.document for each in steps.values()):
        if shown[str(document.get("display_name"))] > 1:
            del document.data["display_name"]


def _set_compute(document: Document, at: tuple[str, ...], request: Request) -> None:
    if request.compute:
        compute = f"azureml:{request.compute.removeprefix('azureml:')}"
        document.override(at, compute, "--compute")


def _set_variables(
    documents: list[Document], request: Request, findings: Findings, builtin: bool
) -> None:
    given = read_variables(request.variable_files, request.variables, request.secrets, findings)
    set_variables(documents, given, findings)
    set_monitor_variables(documents, request.monitor, request.max_idle, findings, builtin=builtin)


def _set_nodes(document: Document, request: Request, findings: Findings) -> None:
    if request.nodes is None:
        return
    if document.place(*_NODES).overridden and str(document.get(*_NODES)) != str(request.nodes):
        findings.refuse("--nodes", f"{document.where(*_NODES)} gives another count. Keep one.")
    document.override(_NODES, Unquoted(request.nodes), "--nodes")
