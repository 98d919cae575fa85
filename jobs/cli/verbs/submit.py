import argparse
import sys

from jobs import settings
from jobs.backend import Status
from jobs.cli import terminal
from jobs.cli.following import start
from jobs.cli.request import request_of
from jobs.cli.stacks import open_backend
from jobs.cli.terminal import ExitStatus
from jobs.findings import Findings
from jobs.plan.job_file import dump_yaml
from jobs.plan.plan import AnyPlan, Plan
from jobs.plan.planner import Draft, draft_plan
from jobs.plan.staging import stage_plan
from jobs.spec.script import is_script

_TO_KEEP = """\
# Run this with `amlstack submit`, whose --dry-run then prints it for `az ml job create`.
# Before you share it, copy the build context into the project, and make the paths relative.
"""


def run(args: argparse.Namespace) -> ExitStatus:
    backend = open_backend(args)
    request = request_of(args, args.job or args.file or backend.default_job)
    findings = Findings(force=args.force)
    draft = draft_plan(request, findings, backend)
    draft = backend.prepare(draft, findings, dry_run=args.dry_run)
    findings.raise_if_refused()
    terminal.report(findings)

    plan = stage_plan(draft, settings.home())
    if not args.dry_run:
        return start(backend, plan, args)
    if args.json:
        _print_as_json(plan, backend.stack)
    elif is_script(request) and isinstance(plan, Plan) and isinstance(draft, Draft):
        _print_file(_TO_KEEP + dump_yaml(_to_keep(plan, draft).to_data()))
    else:
        _print_file(dump_yaml(plan.to_data()))
    return ExitStatus.OK


def _to_keep(plan: Plan, draft: Draft) -> Plan:
    """With the script's own folder, as the snapshot would run today's code after any edit."""
    return plan.with_job(
        code=draft.job.code,
        tags=draft.job.tags,
        resources=plan.job.resources.replace(shm_size=draft.document.get("resources", "shm_size")),
        command=draft.document.get("command"),
        environment_variables=draft.document.get("environment_variables") or {},
    )


def _print_file(text: str) -> None:
    # As bytes: the file is UTF-8 whatever the terminal's encoding, and escapes its controls.
    sys.stdout.buffer.write(text.encode())


def _print_as_json(plan: AnyPlan, stack: str) -> None:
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
