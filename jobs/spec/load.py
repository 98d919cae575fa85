"""A job's name or file, with the command line's overrides, to a checked job or pipeline."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jobs.findings import Findings, refusal, suggest
from jobs.shipped import BUILTIN_FOLDER, IMAGE_FOLDER, builtin_names
from jobs.spec._azure_only import AzureOnlyJob, lift
from jobs.spec._containers import JobWithSteps, OneJob
from jobs.spec.checks import check_job
from jobs.spec.components import ComponentFiles, take_keys
from jobs.spec.document import Document, Unquoted
from jobs.spec.job import BaseJob, CommandJob, is_remote
from jobs.spec.known_keys import STAND_INS, conform
from jobs.spec.overrides import apply_overrides
from jobs.spec.paths import locate, resolve_paths
from jobs.spec.pipeline import Pipeline
from jobs.spec.steps import Flattener, StepDocument, is_registered, take_type
from jobs.spec.sweep import SweepJob
from jobs.spec.sweep_checks import check_sweep, sweep_as_inputs
from jobs.spec.validation import validate
from jobs.spec.yaml_reader import read_document

_MODELS: dict[str, type[BaseJob]] = {
    "command": CommandJob,
    "sweep": SweepJob,
    "passed": AzureOnlyJob,
}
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
    # A script's: each NAME=PATH, the name of each mounted output, and what follows `--`.
    data: Sequence[str] = ()
    outputs: Sequence[str] = ()
    arguments: Sequence[str] = ()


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


def load_job(request: Request, findings: Findings) -> LoadedJob | LoadedPipeline:
    """Raises only when nothing can be checked further; see `findings` for the rest."""
    file = _find(request.job)
    builtin = file.resolve().parent == BUILTIN_FOLDER
    document = read_document(file, findings, file.name if builtin else None)
    for at, _ in list(document.texts()) if builtin else ():
        if at[-2:] == ("build", "path"):  # the file has the path that is right in a checkout
            document.put(at, str(IMAGE_FOLDER), document.place(*at))
    return load_document(document, request, findings, builtin=builtin)


def load_document(
    document: Document, request: Request, findings: Findings, *, builtin: bool = False
) -> LoadedJob | LoadedPipeline:
    _include_environment(document, findings)  # first, so that --set can change its keys
    apply_overrides(document, request.overrides, findings)
    implied = {"jobs": "pipeline", "search_space": "sweep"}
    kind = next((implied[key] for key in implied if key in document.data), "command")
    kind = take_type(document, findings, kind)
    if kind == "pipeline" and not is_registered(document.get("component")):
        return _load_pipeline(document, request, findings, builtin)
    if kind in ("command", "sweep"):
        conform(document, findings, kind)
    else:
        kind = "passed"
    if kind == "sweep" and (trial := ComponentFiles(findings).component_of(document, "trial")):
        take_keys(document, trial)
    _set_compute(document, ("compute",), request)
    _set_nodes(document, request, findings)
    return _load_one(document, kind, findings, builtin)


def _find(name: str) -> Path:
    file = Path(name)
    try:
        if name in builtin_names() and not file.is_file():
            return BUILTIN_FOLDER / f"{name}.yml"
        if file.is_dir() or file.suffix == ".ipynb":
            raise refusal(
                name, "This is no job. Give a Python script, a YAML file or a Kedro project."
            )
        if file.exists():
            return file
    except OSError as error:
        raise refusal(name[:80], f"Can't read this file ({error.strerror}).") from None
    neighbours = [str(path) for path in file.parent.glob("*.y*ml")]
    builtins = f"The built-in jobs are {', '.join(builtin_names())}."
    remedy = suggest(name, [*builtin_names(), *neighbours], builtins)
    raise refusal(name, f"There is no such file or built-in job. {remedy}")


def _load_one(document: Document, kind: str, findings: Findings, builtin: bool) -> LoadedJob:
    if kind == "passed":
        document = lift(document)
    for key in ("type", "trial", "component"):
        document.data.pop(key, None)
    if isinstance(compute := document.get("compute"), str) and not is_remote(compute):
        document.data["compute"] = f"azureml:{compute}"
    if kind == "sweep":
        sweep_as_inputs(document, findings)
    _include_environment(document, findings)
    if kind == "passed":
        conform(document, findings, "passed")
    job = resolve_paths(validate(_MODELS[kind], document, findings), document, findings)
    if isinstance(job, CommandJob):
        check_job(job, document, findings)
    if isinstance(job, SweepJob):
        check_sweep(job, document, findings)
    return LoadedJob(job, document, builtin)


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

    own = document.below()
    for key in ("type", "jobs", "component", "compute", "inputs", "outputs"):
        own.data.pop(key, None)
    (own.get("settings") or {}).pop("default_compute", None)  # each step now has it
    literals = {key: document.get("inputs", key) for key in document.names("inputs")}
    used = {name for each in steps.values() for name in each.step.bound.values()}
    pipeline = validate(Pipeline, own, findings).replace(
        inputs={k: str(v) for k, v in literals.items() if isinstance(v, str) and k in used},
        outputs=outputs,
        steps={name: each.step for name, each in steps.items()},
    )
    loaded = {
        name: _load_one(each.document, each.kind, findings, builtin) for name, each in steps.items()
    }
    return LoadedPipeline(pipeline, document, loaded)


def _apply_to_steps(
    steps: dict[str, StepDocument], pipeline: Document, request: Request, findings: Findings
) -> None:
    placed = [name for name, each in steps.items() if each.document.get("compute")]
    if request.compute and placed:
        findings.note(
            "--compute",
            f"It is the default, and these steps name their own: {', '.join(placed)}. "
            "Change one with --set jobs.STEP.compute=NAME.",
        )
    distributed = [each.document for each in steps.values() if each.document.get("distribution")]
    if request.nodes not in (None, 1) and not distributed:
        findings.refuse(
            "--nodes", "It sizes the steps that have a distribution. Give one a distribution."
        )
    for document in distributed:
        _set_nodes(document, request, findings)
    default = ("settings", "default_compute")
    for document in (each.document for name, each in steps.items() if name not in placed):
        if pipeline.get(*default) and document.get("type") != "spark":  # which needs no cluster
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


def _set_nodes(document: Document, request: Request, findings: Findings) -> None:
    if request.nodes is None:
        return
    if document.place(*_NODES).overridden and str(document.get(*_NODES)) != str(request.nodes):
        findings.refuse("--nodes", f"{document.where(*_NODES)} gives another count. Keep one.")
    document.override(_NODES, Unquoted(request.nodes), "--nodes")


def _include_environment(document: Document, findings: Findings) -> None:
    """Put the keys of `environment: file:env.yml` in its place."""
    reference = document.get("environment")
    if not (isinstance(reference, str) and reference.startswith("file:")):
        return
    if file := locate(document, ("environment",), reference, findings):
        included = read_document(file, findings)
        conform(included, findings, "environment")
        document.graft(("environment",), included)
    else:
        document.data["environment"] = STAND_INS["environment"]
