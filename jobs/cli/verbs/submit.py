import argparse
import sys

from jobs import settings
from jobs.backend import Status
from jobs.cli import terminal
from jobs.cli.following import start
from jobs.cli.stacks import open_backend
from jobs.cli.terminal import ExitStatus
from jobs.findings import Findings
from jobs.plan.job_file import dump_yaml
from jobs.plan.plan import AnyPlan
from jobs.plan.planner import draft_plan
from jobs.plan.staging import stage_plan
from jobs.spec.load import Request


def run(args: argparse.Namespace) -> ExitStatus:
    backend = open_backend(args)
    request = Request(
        args.job or args.file or backend.default_job,
        args.overrides,
        args.nodes,
        args.compute,
        args.requirements,
        args.pipeline,
        args.params,
    )
    findings = Findings(force=args.force)
    draft = draft_plan(request, findings, backend)
    draft = backend.prepare(draft, findings, dry_run=args.dry_run)
    findings.raise_if_refused()
    terminal.report(findings)
    plan = stage_plan(draft, settings.home())
    if not args.dry_run:
        return start(backend, plan, args)
    _print_plan(plan, backend.stack, as_json=args.json)
    return ExitStatus.OK


def _print_plan(plan: AnyPlan, stack: str, *, as_json: bool) -> None:
    if not as_json:
        # As bytes: the file is UTF-8 whatever the terminal's encoding, and escapes its controls.
        sys.stdout.buffer.write(dump_yaml(plan.to_data()).encode())
        return
    terminal.print_json(
        {
            "name": plan.job.name,
            "status": Status.NOT_STARTED,
            "stack": stack,
            "attempts": 0,
            "versions": plan.versions.model_dump(),
            "metrics": {},
            "job": plan.to_data(),
        }
    )
