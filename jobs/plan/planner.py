"""A request to a plan, in two steps: decide and check it, then stage its files."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from jobs.findings import Findings, RefusedError, refusal
from jobs.plan.command import secure_command
from jobs.plan.counts import follow_node_count
from jobs.plan.git import git_tags
from jobs.plan.layers import layered, read_requirements
from jobs.plan.plan import Plan, Versions
from jobs.plan.snapshots import data_version, stage, version_of
from jobs.plan.sources import Sources, find_sources
from jobs.plan.tree import Tree
from jobs.spec.document import Document
from jobs.spec.job import MAX_TAGS, Environment, Job, is_remote
from jobs.spec.load import Request, load_job

_EXPORT_PYTHON_PATH = 'export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}"; '


class Hardware(Protocol):
    def gpus_per_node(self, job: Job) -> int: ...


@dataclass(frozen=True)
class Draft:
    """A job with everything decided, for which nothing has been written yet."""

    job: Job
    document: Document
    sources: Sources

    def with_job(self, **changes: Any) -> "Draft":
        return dataclasses.replace(self, job=self.job.replace(**changes))


def draft_plan(request: Request, findings: Findings, hardware: Hardware | None = None) -> Draft:
    """Raises only when nothing can be checked further; see `findings` for the rest."""
    try:
        loaded = load_job(request, findings)
    except RefusedError as refused:
        findings.extend(refused.findings)
        raise RefusedError(findings) from None
    gpus = hardware.gpus_per_node(loaded.job) if hardware else 0
    job = secure_command(follow_node_count(loaded, gpus, findings), loaded.document, findings)
    sources = find_sources(loaded, findings)
    if request.requirements:
        layer = read_requirements(request.requirements, job, findings)
        sources = dataclasses.replace(sources, requirements=layer)
    if sources.needs_python_path:
        job = job.replace(command=_EXPORT_PYTHON_PATH + job.command)
    return Draft(job, loaded.document, sources)


def stage_plan(draft: Draft, home: Path) -> Plan:
    """Copy the job's files under `home`, and point the job at the copies."""
    job, sources = draft.job, draft.sources
    try:
        code = stage(sources.code, home) if sources.code is not None else None
        with layered(job.environment, sources.environment, sources.requirements) as image:
            environment, environment_version = _stage_environment(*image, home)
    except OSError as error:
        raise refusal(
            str(error.filename or home),
            f"Can't copy the job's files to {home} ({error.strerror}). Check the disk and the "
            "permissions, or set AMLSTACK_HOME to another folder.",
        ) from None
    tags = job.tags
    # A staged snapshot has no history of its own, whatever repository it lies in.
    if sources.own_code and not sources.own_code.is_relative_to(home):
        with_git = tags | git_tags(sources.own_code)
        tags = with_git if len(with_git) <= MAX_TAGS else tags
    return Plan(
        job=job.replace(code=str(code) if code else job.code, environment=environment, tags=tags),
        versions=Versions(
            code=code.name if code else job.code and without_token(job.code),
            environment=environment_version,
            data=data_versions(job),
        ),
    )


def data_versions(job: Job) -> dict[str, str | None]:
    return {
        name: without_token(data.path) if is_remote(data.path) else data_version(Path(data.path))
        for name, data in job.data_inputs.items()
    }


def without_token(uri: str) -> str:
    address = uri.partition("?")[0]
    scheme, slashes, rest = address.partition("://")
    host, slash, path = rest.partition("/")
    if "http" in scheme:  # in wasbs:// and abfss://, what precedes the @ is a container
        host = host.rpartition("@")[2]
    return scheme + slashes + host + slash + path


def _stage_environment(
    environment: Environment | str, files: Tree | None, home: Path
) -> tuple[Environment | str, str]:
    if isinstance(environment, str):
        return environment, environment
    if files is None:
        return environment, version_of(environment.to_data())
    staged = stage(files, home)

    def located_in(folder: Path) -> Environment:
        if environment.build:
            return environment.replace(build=environment.build.replace(path=folder.as_posix()))
        return environment.replace(conda_file=(folder / next(iter(files))).as_posix())

    return located_in(staged), version_of(located_in(Path(staged.name)).to_data())
