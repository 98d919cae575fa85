"""Load a Kedro project's folder as a pipeline."""

import importlib.metadata
import os
import tomllib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from jobs.findings import Findings, refusal, suggest
from jobs.kedro.compiler import Compiler
from jobs.kedro.survey import survey
from jobs.spec._dependencies.layer import PYPROJECT, Target, read_found
from jobs.spec.load import LoadedJob, LoadedPipeline, Request, load_document
from jobs.spec.requirements import COMPLETE
from jobs.spec.text import decode


def is_kedro_project(request: Request) -> bool:
    """Return whether a request names a Kedro project, and refuse Kedro's flags if not."""
    found = "kedro" in _pyproject(Path(request.job)).get("tool", {})
    if not found and (request.kedro_pipeline or request.kedro_params):
        raise refusal(
            "--pipeline" if request.kedro_pipeline else "--params",
            f"This flag is for a Kedro project, and {request.job} has no [tool.kedro] table. "
            "Change a job's inputs with --set.",
        )
    return found


def load_kedro_project(
    request: Request,
    clusters: Collection[str],
    findings: Findings,
    target_of: Callable[[LoadedJob | LoadedPipeline], Target] = lambda _: Target(),
) -> tuple[LoadedJob | LoadedPipeline, str]:
    """Return a project's checked pipeline, and the requirements to layer on its image.

    `target_of` describes that image.
    """
    folder = Path(request.job).resolve()
    try:
        version = importlib.metadata.version("kedro")
    except importlib.metadata.PackageNotFoundError:
        raise refusal(
            request.job,
            "This is a Kedro project, but Kedro isn't installed here. Install amlstack's "
            "`kedro` extra.",
        ) from None
    # Kedro's own default is conf/local, but that holds credentials and stays on this machine.
    environment = os.environ.get("KEDRO_ENV") or "base"
    if environment != "local" and any(folder.glob("conf/local/**/*.y*ml")):
        findings.note(
            f"{request.job}/conf/local",
            f"The steps read conf/{environment}, so this folder's settings have no effect. To "
            "have them read another folder, set KEDRO_ENV to its name.",
        )
    arguments = [f"--pipeline={request.kedro_pipeline or '__default__'}", f"--env={environment}"]
    arguments += [f"--params={pairs}" for pairs in request.kedro_params]
    found = survey(folder, arguments)
    for name, neighbours in found.unknown_params.items():
        remedy = suggest(
            name,
            neighbours,
            "Check its name, unless the configuration reads it through runtime_params.",
        )
        findings.warn("--params", f"The project has no parameter '{name}'. {remedy}")
    for name in sorted(name for name, each in found.catalogue.items() if each.needs_credentials):
        findings.warn(
            request.job,
            f"'{name}' has credentials, but credentials files are never uploaded. Give the "
            "cluster's identity access to the data. Or write a credentials file in conf/base that "
            "reads environment variables, and upload it with a line !FILE in the ignore file.",
        )
    document = Compiler(found, folder, clusters, findings).compile(request.job, arguments)
    loaded = load_document(document, request, findings)
    # Another list replaces the project's own, whose problems then don't matter.
    own_findings = Findings() if request.requirements else findings
    return loaded, _requirements(folder, version, target_of(loaded), own_findings)


def _pyproject(folder: Path) -> dict[str, Any]:
    file = folder / PYPROJECT
    try:
        return tomllib.loads(decode(file.read_bytes())) if os.path.isfile(file) else {}  # noqa: PTH113
    except ValueError as error:
        raise refusal(str(file), f"This isn't valid TOML ({error}). Fix it.") from None


def _requirements(folder: Path, kedro_version: str, target: Target, findings: Findings) -> str:
    """Return the project's requirements, with the Kedro that is locked or else installed here."""
    listed = folder / "requirements.txt"
    own = read_found(listed if listed.is_file() else None, folder / PYPROJECT, target, findings)
    if own.startswith(COMPLETE):
        if "\nkedro==" in own:
            return own
        own = own.partition("\n")[2]  # pip has to find what Kedro needs.
    release = ".".join(kedro_version.split(".")[:2])
    return f"{own}kedro~={release}\n"
