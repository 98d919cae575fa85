import argparse

from jobs.backend import Run, Status
from jobs.cli import terminal
from jobs.cli.following import start
from jobs.cli.stacks import open_backend
from jobs.cli.terminal import ExitStatus
from jobs.findings import Findings
from jobs.plan.plan import AnyPlan


def run(args: argparse.Namespace) -> ExitStatus:
    backend = open_backend(args)
    findings = Findings(force=args.force)
    plan = backend.plan_to_repeat(args.name, findings, args.nodes)
    if args.resume:
        _check_resumable(backend.get(args.name), plan, findings)
    findings.raise_if_refused()
    terminal.report(findings)
    return start(backend, plan, args, args.name if args.resume else None)


def _check_resumable(run: Run, plan: AnyPlan, findings: Findings) -> None:
    if run.status not in (Status.FAILED, Status.CANCELED):
        findings.refuse(
            run.name, f"It is {run.status}. Only a failed or canceled job can be resumed."
        )
    elif plan.kind == "sweep":
        findings.refuse(run.name, "A sweep draws its trials anew. Leave out --resume.")
    elif not any(
        o.is_mounted for part in plan.all_jobs.values() for o in part.job.outputs.values()
    ):
        findings.refuse(run.name, "It has no mounted output to resume from. Leave out --resume.")
