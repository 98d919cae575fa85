"""Plan a job, or plan an earlier one again, and start it."""

import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from amlstack import _later_jobs
from amlstack._results import DryRun
from amlstack._retry_policy import RetryPolicy
from jobs._links import KeepsLinks
from jobs.backend import Backend, OnSubmitting, Run, Status, UnconfirmedCreationError
from jobs.findings import Finding, Findings, Level, RefusedError
from jobs.plan.job_file import dump_yaml
from jobs.plan.plan import AnyPlan
from jobs.plan.planner import AnyDraft, draft_plan, has_preflight, warn_of_objections
from jobs.plan.staging import stage_plan
from jobs.progress import Progress
from jobs.spec._builtin.models import ModelFinder
from jobs.spec.load import Request
from jobs.spec.script import is_script

Report = Callable[[Findings], None]  # raises if they refuse, and otherwise passes them on

_HOW_TO_KEEP = """\
# Run this file with `amlstack submit`. Add --dry-run to get a version for `az ml job create`.
# Before you share it, copy the build context into the project, and make the paths relative.
"""


class UnconfirmedJobError(Exception):
    """A job was sent to Azure and may be running, but its submission wasn't confirmed.

    `run` has the job's name, and `findings` say what went wrong. Unlike after a RefusedError, it
    isn't safe to submit the job again. Look for it first, with `client.get(error.run)`.
    """

    def __init__(self, run: Run, findings: Iterable[Finding]) -> None:
        self.run, self.findings = run, list(findings)
        super().__init__(self.run, self.findings)  # With these as `args`, it can be pickled.

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


def plan_job(
    backend: Backend,
    request: Request,
    home: Path,
    report: Report,
    *,
    policy: RetryPolicy,
    force: bool,
    dry_run: bool,
    models: ModelFinder,
) -> tuple[AnyDraft, AnyPlan]:
    """Check a job and stage its files. Return it as it was asked for, and as it will run."""
    findings = Findings(force=force)
    asked = draft_plan(request, findings, backend, models)
    policy.check(asked, findings)
    prepared = backend.prepare(asked, findings, dry_run=dry_run)
    if findings.refused or not has_preflight(backend):
        report(findings)
        return asked, stage_plan(prepared, home)
    plan = stage_plan(prepared, home)  # A rehearsal is found by the version that this gives.
    _report_rehearsal(plan, home, findings)
    report(findings)
    return asked, plan


def as_dry_run(backend: Backend, request: Request, asked: AnyDraft, plan: AnyPlan) -> DryRun:
    """Return what a dry run shows of a job, from the results of `plan_job`."""
    # At the top, these would slow every verb's start.
    from amlstack._kept_file import with_processes_stated
    from jobs.plan._command.processes import count_processes

    one, processes = asked.all_jobs.get(None), None
    if one:
        processes = count_processes(one.job, one.sources.code or {}, backend.gpus_per_node(one.job))
    if not is_script(request):
        return DryRun(backend.stack, plan, None, processes)
    kept = _to_keep(plan, asked)
    text = with_processes_stated(dump_yaml(kept.to_data()), kept, processes, backend.stack)
    return DryRun(backend.stack, plan, _HOW_TO_KEEP + text, processes)


def plan_rerun(
    backend: Backend,
    name: str,
    home: Path,
    report: Report,
    *,
    nodes: int | None,
    resume: bool,
    policy: RetryPolicy,
    force: bool,
) -> AnyPlan:
    """Return an earlier job's plan, once it is checked that it can run again."""
    findings = Findings(force=force)
    plan = backend.plan_to_repeat(name, findings, nodes)
    policy.check(plan, findings)
    if resume:
        _check_resumable(backend, backend.get(name), plan, findings)
    if has_preflight(backend):
        _report_rehearsal(plan, home, findings)
    elif not findings.refused:
        warn_of_objections(plan, name, findings)
    report(findings)
    return plan


def start(
    backend: Backend,
    plan: AnyPlan,
    *,
    detach: bool,
    resume: str | None = None,
    replaces: Sequence[str] = (),
    on_submitting: OnSubmitting | None,
    progress: Progress,
) -> Run:
    """Start a plan. Once the job may exist, whatever is raised names it, unless it is a refusal."""
    sent: list[Run] = []

    submit = backend.submit
    if replaces and isinstance(backend, KeepsLinks):
        submit = functools.partial(backend.submit, earlier_jobs=replaces)

    def remember(run: Run) -> None:
        # On Azure this comes before the job is sent, so a killed command leaves no job unlinked.
        _later_jobs.note_new_job(backend, run.name, resume, replaces, progress)
        if on_submitting:
            on_submitting(run)
        sent.append(run)

    try:
        return submit(plan, detach=detach, resume=resume, on_submitting=remember)
    except UnconfirmedCreationError as error:
        raise UnconfirmedJobError(sent[0], error.findings) from None
    except BaseException as error:
        if not sent or isinstance(error, RefusedError):
            raise
        run, advice = sent[0], "Look for it before you submit again."
        if not isinstance(error, Exception):  # An interrupt must stay one.
            error.add_note(f"The job {run.name} may be running. {advice}")
            raise
        message = f"The job may be running, though {error!r} ended its submission. {advice}"
        raise UnconfirmedJobError(run, [Finding(Level.ERROR, run.name, message)]) from error


def has_mounted_output(plan: AnyPlan) -> bool:
    """Return whether a job or any of its steps has an output from which another could resume."""
    jobs = (each.job for each in plan.all_jobs.values())
    return any(output.is_mounted for job in jobs for output in job.outputs.values())


def _report_rehearsal(plan: AnyPlan, home: Path, findings: Findings) -> None:
    from amlstack._rehearsals import report_rehearsal  # Its models would slow every verb's start.

    report_rehearsal(plan, home, findings)


def _to_keep(plan: AnyPlan, asked: AnyDraft) -> AnyPlan:
    """Return a script's plan without the snapshot's path and the cluster's name and GPU count.

    Those hold only for today's code and this stack, and each run works them out again.
    """
    if None not in asked.all_jobs:  # --set made it a pipeline
        return plan
    job, given = asked.all_jobs[None].job, asked.document.get
    distribution = job.distribution
    if distribution and not given("distribution", "process_count_per_instance"):
        distribution = distribution.replace(process_count_per_instance=None)
    return plan.with_job(
        code=job.code,
        tags=job.tags,
        compute=job.compute,
        distribution=distribution,
        resources=job.resources,
        command=given("command"),
        environment_variables=given("environment_variables") or {},
    )


def _check_resumable(backend: Backend, run: Run, plan: AnyPlan, findings: Findings) -> None:
    if run.status not in (Status.FAILED, Status.CANCELED):
        findings.refuse(
            run.name, f"It is {run.status}. Only a failed or canceled job can be resumed."
        )
    elif run.is_sweep:
        findings.refuse(
            run.name, "A sweep can't be resumed, as its trials all start again. Leave out --resume."
        )
    elif not has_mounted_output(plan):
        findings.refuse(
            run.name,
            "It has no mounted output to resume from. Leave out --resume. A script can be resumed "
            "if it saves its checkpoints to a folder from --output NAME.",
        )
    else:
        _later_jobs.check_not_continued(backend, run, findings)
