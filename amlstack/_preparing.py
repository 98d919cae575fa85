"""What is done before any job: checking a stack, and getting data and images ready.

Each function imports what only it needs, since `Client` is imported by every verb.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from amlstack._results import BuiltImage, Diagnosis, PushedAsset
from amlstack._stack import ChosenStack
from amlstack._submitting import Report
from jobs.findings import Findings, RefusedError, refusal
from jobs.plan.planner import draft_plan
from jobs.plan.staging import stage_plan
from jobs.progress import Progress
from jobs.spec.load import Request

if TYPE_CHECKING:
    from infra.outputs import StackOutputs


def diagnose(stack: ChosenStack, on_passed: Callable[[str], object] | None) -> Diagnosis:
    """Check the tools, the login, the providers, the roles and the quota that a stack needs."""
    from jobs.azure.doctor import Doctor
    from jobs.stacks.project import read_stack_file

    if stack.is_local:
        raise refusal(
            "--stack", "Name the stack to check, as in --stack dev, or a workspace with -g and -w."
        )
    findings, passed = Findings(), []
    if stack.is_own_workspace:
        lines = _examine_own_workspace(stack, findings)
    else:
        file = read_stack_file(stack.name) if stack.name and not stack.saved_outputs else None
        lines = Doctor(stack.name or "NAME", file, _outputs(stack, findings), findings).examine()
    for line in lines:
        passed.append(line)
        if on_passed:
            on_passed(line)
    return Diagnosis(list(findings), passed)


def _examine_own_workspace(stack: ChosenStack, findings: Findings) -> Iterator[str]:
    """Check a team's own workspace. Here, a saved description that is out of date is a warning."""
    from jobs.azure.doctor import Doctor

    changes = Findings()
    try:
        workspace = stack.azure_backend(changes.extend).workspace
    except RefusedError as refused:
        findings.extend(refused.findings)
        return
    for each in changes:
        findings.warn(each.where, each.message)
    yield from Doctor(stack.name or "NAME", None, workspace.outputs, findings).examine_own(
        workspace
    )
    if not stack.address and not list(changes):
        yield "its saved description is up to date"


def _outputs(stack: ChosenStack, findings: Findings) -> "StackOutputs | None":
    """Return the stack's outputs. Before its first `pulumi up` it has none, which is no error."""
    from jobs.stacks.outputs import read_stack

    if stack.saved_outputs:
        return read_stack(stack.name, stack.saved_outputs).outputs
    try:
        return read_stack(stack.name, None).outputs if shutil.which("pulumi") else None
    except RefusedError as refused:
        findings.note(refused.findings[0].where, refused.findings[0].message)
        return None


def push_data(stack: ChosenStack, names: Sequence[str]) -> Iterator[PushedAsset]:
    """Stage the named assets, or else each one's newest version. All names are checked first."""
    backend = stack.azure_backend()
    if not backend.outputs.made_by_pulumi and not backend.assets.declared:
        raise refusal(
            backend.stack,
            "No data is declared for a workspace of your own, so there is nothing to push. Give a "
            "job a local path, which is uploaded once, or an asset from `az ml data create`.",
        )
    assets = [backend.assets.named(name) for name in names or backend.assets.declared]
    for asset in assets:
        yield PushedAsset(str(asset), asset.declared.path, backend.stage(asset))


def pack_data(source: Path, target: Path, progress: Progress, labels: Path | None) -> int:
    """Pack labelled images into shards, and return the number of images."""
    from jobs.data.packing import pack_images

    if not source.exists():
        raise refusal(str(source), "There is no such folder or archive. Check the path.")
    if target.exists() or target.resolve().is_relative_to(source.resolve()):
        raise refusal(
            str(target),
            "This path exists, or is inside the source. Name a new folder, outside the images.",
        )
    return pack_images(source, target, str(source), progress, labels)


def build_images(stack: ChosenStack, request: Request, report: Report) -> Iterator[BuiltImage]:
    """Build each distinct image of a job, and on a stack push it."""
    from jobs.image.building import build_context, build_once
    from jobs.image.engine import BUILDERS, Engine

    findings = Findings()
    draft = draft_plan(request, findings)
    report(findings)
    without_data = draft.map_jobs(lambda _, each: each.with_job(inputs={}))  # so it isn't read
    plans = list(stage_plan(without_data, stack.home).all_jobs.values())
    # If none has a build context, building the first says so.
    buildable = [plan for plan in plans if build_context(plan.job)] or plans
    backend = None if stack.is_local else stack.azure_backend(report)
    for version, plan in {plan.versions.environment: plan for plan in buildable}.items():
        if backend:
            yield BuiltImage(backend.fresh().push_image(plan), version)
        else:
            yield BuiltImage(build_once(plan, Engine.find(BUILDERS), stack.progress), version)
