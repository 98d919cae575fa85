import argparse

from jobs import settings
from jobs.cli import terminal
from jobs.cli.progress import TerminalProgress
from jobs.cli.stacks import is_local, open_azure
from jobs.cli.terminal import ExitStatus
from jobs.findings import Findings
from jobs.image.building import build_once
from jobs.image.engine import BUILDERS, Engine
from jobs.plan.planner import draft_plan, stage_plan
from jobs.spec.load import Request


def run(args: argparse.Namespace) -> ExitStatus:
    findings = Findings()
    draft = draft_plan(Request(args.job, args.overrides, requirements=args.requirements), findings)
    findings.raise_if_refused()
    terminal.report(findings)
    plan = stage_plan(draft.with_job(inputs={}), settings.home())  # its data needn't be read
    if is_local(args):
        image = build_once(plan, Engine.find(BUILDERS), TerminalProgress())
    else:
        image = open_azure(args).push_image(plan)
    if args.json:
        terminal.print_json({"image": image, "version": plan.versions.environment})
    else:
        terminal.print_result(image)
    return ExitStatus.OK
