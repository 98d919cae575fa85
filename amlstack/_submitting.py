"""Plan a job, or plan an earlier one again."""

from collections.abc import Callable
from pathlib import Path

from amlstack._results import DryRun
from jobs.backend import Backend, Run, Status
from jobs.findings import Findings
from jobs.plan.job_file import dump_yaml
from jobs.plan.plan import AnyPlan
from jobs.plan.planner import AnyDraft, draft_plan
from jobs.plan.staging import stage_plan
from jobs.spec.load import Request
from jobs.spec.script import is_script

Report = Callable[[Findings], None]  # raises if they refuse, and otherwise passes them on

_HOW_TO_KEEP = """\
# Run this with `amlstack submit`, whose --dry-run then prints it for `az ml job create`.
# Before you share it, copy the build context into the project, and make the paths relative.
"""


def plan_job(
    backend: Backend, request: Request, home: Path, report: Report, *, force: bool, dry_run: bool
) -> tuple[AnyDraft, AnyPlan]:
    """Check a job and stage its files. Return it as it was asked for, and as it will run."""
    findings = Findings(force=force)
    asked = draft_plan(request, findings, backend)
    prepared = backend.prepare(asked, findings, dry_run=dry_run)
    report(findings)
    return asked, stage_plan(prepared, home)


def dry_run(
    backend: Backend, request: Request, home: Path, report: Report, *, force: bool
) -> DryRun:
    """Plan a job without asking Azure anything."""
    asked, plan = plan_job(backend, request, home, report, force=force, dry_run=True)
    if not is_script(request):
        return DryRun(backend.stack, plan)
    return DryRun(backend.stack, plan, _HOW_TO_KEEP + dump_yaml(_to_keep(plan, asked).to_data()))


def plan_rerun(
    backend: Backend, name: str, report: Report, *, nodes: int | None, resume: bool, force: bool
) -> AnyPlan:
    """Return an earlier job's plan, once it is checked that it can run again."""
    findings = Findings(force=force)
    plan = backend.plan_to_repeat(name, findings, nodes)
    if resume:
        _check_resumable(backend.get(name), plan, findings)
    report(findings)
    return plan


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


def _check_resumable(run: Run, plan: AnyPlan, findings: Findings) -> None:
    outputs = [output for each in plan.all_jobs.values() for output in each.job.outputs.values()]
    if run.status not in (Status.FAILED, Status.CANCELED):
        findings.refuse(
            run.name, f"It is {run.status}. Only a failed or canceled job can be resumed."
        )
    elif run.is_sweep:
        findings.refuse(run.name, "A sweep draws its trials anew. Leave out --resume.")
    elif not any(output.is_mounted for output in outputs):
        findings.refuse(run.name, "It has no mounted output to resume from. Leave out --resume.")
