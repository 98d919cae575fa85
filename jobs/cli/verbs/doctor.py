import argparse
import shutil

from infra.outputs import StackOutputs
from jobs.azure.doctor import Doctor
from jobs.cli import terminal
from jobs.cli.stacks import is_local
from jobs.cli.terminal import ExitStatus
from jobs.findings import Findings, RefusedError, refusal
from jobs.stacks.outputs import read_stack
from jobs.stacks.project import read_stack_file


def run(args: argparse.Namespace) -> ExitStatus:
    if is_local(args):
        raise refusal("--stack", "Name the stack to check, as in --stack dev.")
    findings = Findings()
    file = None if args.stack_outputs else read_stack_file(args.stack)
    doctor = Doctor(args.stack or "NAME", file, _outputs(args, findings), findings)
    passed = []
    for line in doctor.examine():
        passed.append(line)
        if not args.json:
            terminal.print_result(f"ok: {line}")
    terminal.report(findings)
    if args.json:
        found = terminal.findings_as_data(findings)
        terminal.print_json({"ok": not findings.refused, "passed": passed, "findings": found})
    return ExitStatus.REFUSED if findings.refused else ExitStatus.OK


def _outputs(args: argparse.Namespace, findings: Findings) -> StackOutputs | None:
    if args.stack_outputs:
        return read_stack(args.stack, args.stack_outputs).outputs
    try:
        return read_stack(args.stack, None).outputs if shutil.which("pulumi") else None
    except RefusedError as refused:  # as it is before the first `up`
        findings.note(refused.findings[0].where, refused.findings[0].message)
        return None
