"""Say whether a job that goes to Azure has been rehearsed on this machine, and what that found.

The local jobs' records are read here as plain files, since Windows can't load the local back end.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AwareDatetime, BaseModel, Field

from jobs import settings
from jobs.backend import Run, Status
from jobs.findings import Findings
from jobs.plan.plan import AnyPlan
from jobs.spec._containers import StepName
from jobs.spec._monitor import without_start
from jobs.spec._secrets import unwrap_command
from jobs.spec.job import CommandJob, is_remote

_LARGEST_RECORD = 64 * 2**20
_WHERE = "rehearsal"
_BUILTIN_PROGRAM = re.compile(r"(?<!\S)training\.\w+(?!\S)")  # such as training.predict


class _Setup(BaseModel):
    """What stood in for a job's image and its nodes. Each is None unless it was used."""

    container: Any = None
    conda: Any = None
    isolation: Any = None


class _Resources(BaseModel):
    instance_count: int = 1


class _Job(BaseModel):
    """The keys of a recorded job that are compared."""

    command: str | None = None
    resources: _Resources = _Resources()


class _Step(BaseModel):
    job: _Job


class _Run(Run):
    created: AwareDatetime  # Times with and without a zone can't be compared.


class _Record(_Setup):
    """The part of a local job's `job.json` that is needed here. `jobs.local.store` has it all."""

    format_version: Annotated[int, Field(le=1)]
    run: _Run
    job: _Job
    steps: dict[str, _Step] = {}
    setups: dict[str, _Setup] = {}

    @property
    def all_jobs(self) -> dict[StepName, _Job]:
        """The job, or a pipeline's steps, keyed as a plan's `all_jobs` is."""
        return {name: step.job for name, step in self.steps.items()} or {None: self.job}

    def used(self, what: str) -> bool:
        """Return whether the job or any of its children had this field of a setup."""
        return any(getattr(each, what) is not None for each in (self, *self.setups.values()))


class _Differences(NamedTuple):
    """How a rehearsal differs from the job. The closest rehearsal sorts first."""

    command: bool
    kind: bool
    is_unfinished: bool
    environment: bool
    one_node: bool  # whether it had one node where the job has several
    several_nodes: bool  # or the reverse


def report_rehearsal(plan: AnyPlan, home: Path, findings: Findings) -> None:
    """Note the closest rehearsal of a plan's code, or that there is none, and repeat its warnings.

    Of rehearsals that are equally close, the newest counts.
    """
    records = _records_of(plan, home)
    record = min(
        records,
        key=lambda each: (_compare(each, plan), -each.run.created.timestamp()),
        default=None,
    )
    if record:
        findings.note(_WHERE, _describe(record, plan))
        said = [finding.message for finding in findings]
        for warning in record.run.all_warnings:
            if not any(message in warning for message in said):
                findings.warn(record.run.name, warning)
    elif _can_be_rehearsed(plan):
        findings.note(
            _WHERE,
            "This version of the code hasn't been rehearsed on this machine. To do so at no cost, "
            "submit it without naming a stack.",
        )


def _can_be_rehearsed(plan: AnyPlan) -> bool:
    return all(
        isinstance(each.job, CommandJob) and not is_remote(each.versions.code or "")
        for each in plan.all_jobs.values()
    )


def _records_of(plan: AnyPlan, home: Path) -> Iterator[_Record]:
    """Yield the records of the local jobs that ran a plan's code. A damaged one is passed over."""
    version = plan.versions.code
    jobs = [each.job for each in plan.all_jobs.values()]
    programs = _builtin_programs(job.command for job in jobs if isinstance(job, CommandJob))
    for name in settings.local_job_names(home):
        file = home / "jobs" / name / "job.json"
        with contextlib.suppress(OSError, ValueError):
            if not file.is_file() or file.stat().st_size > _LARGEST_RECORD:
                continue
            content = file.read_bytes()
            if (version or "").encode() not in content:  # This is far quicker than parsing.
                continue
            record = _Record.model_validate_json(content)
            record.run = record.run.model_copy(update={"name": name})  # It may be a renamed copy.
            if record.run.versions.code != version:
                continue
            if not version and _compare(record, plan).command:  # The command is then all its code.
                continue
            if programs <= _builtin_programs(job.command or "" for job in record.all_jobs.values()):
                yield record


def _builtin_programs(commands: Iterable[str]) -> set[str]:
    """Return the modules of `training` that these commands run.

    All built-in jobs have the same snapshot, so its version alone would let a `predict` job pass
    for the rehearsal of a `finetune` job.
    """
    builtin = [command for command in commands if "-m training." in command]
    return {name for command in builtin for name in _BUILTIN_PROGRAM.findall(command)}


def _compare(record: _Record, plan: AnyPlan) -> _Differences:
    then = record.all_jobs
    now = {step: each.job for step, each in plan.all_jobs.items()}
    commands = {
        step: without_start(unwrap_command(job.command))
        for step, job in now.items()
        if isinstance(job, CommandJob)
    }
    nodes = [(then[step].resources.instance_count, now[step].nodes) for step in then.keys() & now]
    return _Differences(
        command={step: job.command for step, job in then.items()} != commands,
        kind=record.run.type != plan.kind,
        is_unfinished=record.run.status not in (Status.COMPLETED, Status.FAILED),
        environment=record.run.versions.environment != plan.versions.environment,
        one_node=any(before == 1 < after for before, after in nodes),
        several_nodes=any(before > 1 == after for before, after in nodes),
    )


def _describe(record: _Record, plan: AnyPlan) -> str:
    run, differs = record.run, _compare(record, plan)
    ending = f"ended {run.status}" if run.status.is_final else f"was last seen {run.status}"
    isolated = "on isolated nodes" if record.used("isolation") else "without --isolate"
    if record.used("container"):
        place = "in a container"
    elif record.used("conda"):
        place = "in its conda environment, but not on its image"
    else:
        place = "in this machine's Python, not in its image"
    differences = {
        f"was a {run.type} job": differs.kind,
        "had another command": differs.command
        and not (differs.kind and (record.steps or plan.steps)),
        "named another environment": differs.environment,
        "had one node where this has several": differs.one_node,
        "had several nodes where this has one": differs.several_nodes,
    }
    found = " and ".join(text for text, holds in differences.items() if holds)
    return (
        f"This version of the code was rehearsed by {run.name}, which {ending}. "
        f"It ran {isolated}, {place}." + (f" Unlike this job, it {found}." if found else "")
    )
