import argparse

from jobs import settings
from jobs.cli import terminal
from jobs.cli.progress import TerminalProgress
from jobs.cli.stacks import is_local, open_azure
from jobs.cli.terminal import ExitStatus
from jobs.findings import Findings
from jobs.image.building import build_context, build_once
from jobs.image.engine import BUILDERS, Engine
from jobs.plan.planner import draft_plan
from jobs.plan.staging import stage_plan
from jobs.spec.load import Request


def run(args: argparse.Namespace) -> ExitStatus:
    findings = Findings()
    draft = draft_plan(Request(args.job, args.overrides, requirements=args.requirements), findings)
    findings.raise_if_refused()
    terminal.report(findings)
    # Its data needn't be read.
    parts = stage_plan(
        draft.map_jobs(lambda _, part: part.with_job(inputs={})), settings.home()
    ).all_jobs
    buildable = [part for part in parts.values() if build_context(part.job)] or [*parts.values()]
    built = []
    for version, part in {part.versions.environment: part for part in buildable}.items():
        if is_local(args):
            image = build_once(part, Engine.find(BUILDERS), TerminalProgress())
        else:
            image = open_azure(args).push_image(part)
        built.append({"image": image, "version": version})
        if not args.json:
            terminal.print_result(image)
    if args.json:
        terminal.print_json(built[0] | {"images": built})
    return ExitStatus.OK
