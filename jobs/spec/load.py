"""A job's name or file, with the command line's overrides, to a checked Job."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jobs.findings import Findings, RefusedError, refusal, suggest
from jobs.spec.checks import check_job
from jobs.spec.document import Document, Place, Unquoted
from jobs.spec.job import Job
from jobs.spec.known_keys import conform
from jobs.spec.overrides import apply_overrides
from jobs.spec.paths import locate, resolve_paths
from jobs.spec.validation import STAND_INS, validate
from jobs.spec.yaml_reader import read_document

BUILTIN_FOLDER = Path(__file__).resolve().parents[1] / "builtin"
_OTHER_JOB_TYPES = ("pipeline", "sweep", "spark", "automl", "parallel", "import")


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

    job: str  # a file, or a built-in job's name
    overrides: Sequence[str] = ()
    nodes: int | None = None
    compute: str | None = None
    requirements: Path | None = None  # to layer on the job's image


@dataclass(frozen=True)
class LoadedJob:
    job: Job
    document: Document  # for saying where
    builtin: bool


def builtin_names() -> list[str]:
    return sorted(file.stem for file in BUILTIN_FOLDER.glob("*.yml"))


def load_job(request: Request, findings: Findings) -> LoadedJob:
    """Raises only when nothing can be checked further; see `findings` for the rest."""
    file = _find(request.job)
    builtin = file.resolve().parent == BUILTIN_FOLDER
    document = read_document(file, findings, file.name if builtin else None)
    _include_environment(document, findings)
    apply_overrides(document, request.overrides, findings)
    _apply_flags(request, document, findings)
    _include_environment(document, findings)  # again, for one that --set names
    _take_type(document, findings)
    conform(document, findings)
    job = resolve_paths(validate(document, findings), document, findings)
    check_job(job, document, findings)
    return LoadedJob(job, document, builtin)


def _find(name: str) -> Path:
    file = Path(name)
    try:
        if name in builtin_names() and not file.is_file():
            return BUILTIN_FOLDER / f"{name}.yml"
        if file.is_dir() or file.suffix == ".py":
            raise refusal(name, "This isn't a job file. Give a YAML file with a `command:`.")
        if file.exists():
            return file
    except OSError as error:
        raise refusal(name[:80], f"Can't read this file ({error.strerror}).") from None
    neighbours = [str(path) for path in file.parent.glob("*.y*ml")]
    builtins = f"The built-in jobs are {', '.join(builtin_names())}."
    remedy = suggest(name, [*builtin_names(), *neighbours], builtins)
    raise refusal(name, f"There is no such file or built-in job. {remedy}")


def _apply_flags(request: Request, document: Document, findings: Findings) -> None:
    if request.compute:
        compute = f"azureml:{request.compute.removeprefix('azureml:')}"
        document.put(("compute",), compute, Place("--compute", Path.cwd(), True))
    if request.nodes is not None:
        at = ("resources", "instance_count")
        if document.place(*at).overridden and str(document.get(*at)) != str(request.nodes):
            findings.refuse("--nodes", f"{document.where(*at)} gives another count. Keep one.")
        document.put(at, Unquoted(request.nodes), Place("--nodes", Path.cwd(), True))


def _include_environment(document: Document, findings: Findings) -> None:
    """Put the keys of `environment: file:env.yml` in its place."""
    reference = document.get("environment")
    if not (isinstance(reference, str) and reference.startswith("file:")):
        return
    if not (file := locate(document, ("environment",), reference, findings)):
        document.data["environment"] = STAND_INS["environment"]
        return
    included = read_document(file, findings)
    document.data["environment"] = included.data
    document.places |= {("environment", *at): place for at, place in included.places.items()}


def _take_type(document: Document, findings: Findings) -> None:
    given = document.data.pop("type", None)
    implied = "pipeline" if "jobs" in document.data else "command"
    kind = str(given or implied).strip().lower()
    if kind in _OTHER_JOB_TYPES:
        findings.refuse(
            document.where("type"),
            f"amlstack runs command jobs, and this is a {kind} job. Use `az ml job create` for it.",
        )
        raise RefusedError(findings)
    if kind != "command":
        findings.refuse(document.where("type"), f"type can't be '{given}'. Use `type: command`.")
