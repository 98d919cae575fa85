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
    asked = draft_plan(request, findings, backend)
    draft = backend.prepare(asked, findings, dry_run=args.dry_run)
    findings.raise_if_refused()
    terminal.report(findings)

    plan = stage_plan(draft, settings.home())
    if not args.dry_run:
        return start(backend, plan, args)
    if args.json:
        _print_as_json(plan, backend.stack)
    elif is_script(request) and isinstance(plan, Plan) and isinstance(asked, Draft):
        _print_file(_TO_KEEP + dump_yaml(_to_keep(plan, asked).to_data()))
    else:
        _print_file(dump_yaml(plan.to_data()))
    return ExitStatus.OK


def _to_keep(plan: Plan, asked: Draft) -> Plan:
    """Without what holds only for today's code and this cluster, which each run works out anew."""
    job, given = asked.job, asked.document.get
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
