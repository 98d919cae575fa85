"""The back end of every stack but `local`."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from jobs.azure import pinning
from jobs.azure.cloud import current_cloud
from jobs.azure.preflight import find_target, preflight
from jobs.backend import DEFAULT_EXPERIMENT, Run
from jobs.data.assets import Assets, AssetVersion
from jobs.findings import Findings, refusal
from jobs.plan.counts import on_nodes
from jobs.plan.plan import Plan
from jobs.plan.planner import Draft
from jobs.plan.sources import Sources
from jobs.progress import Progress
from jobs.spec.document import Document, Place
from jobs.spec.job import Job
from jobs.stacks.outputs import Stack

if TYPE_CHECKING:
    from jobs.azure.runs import AzureJob
    from jobs.azure.workspace import Workspace


class AzureBackend:
    """Its methods import the modules that load an SDK, so that each verb pays only for its own."""

    default_job = "imagenette"
    cancels_on_interrupt = False
    longest_poll_seconds = 10.0

    def __init__(self, stack: Stack, home: Path, progress: Progress) -> None:
        self.stack = stack.name
        self.assets = Assets(stack.outputs.data_assets, stack.folder)
        self._outputs, self._home, self._progress = stack.outputs, home, progress
        self._last_seen: dict[str, AzureJob] = {}

    @functools.cached_property
    def workspace(self) -> "Workspace":
        from jobs.azure.session import Session
        from jobs.azure.workspace import Workspace

        session = Session(current_cloud(), self._outputs.tenant_id, self.stack)
        workspace = Workspace(session, self._outputs)
        # The first request, so that no login, no role and no workspace each say just that.
        _ = workspace.properties
        return workspace

    def gpus_per_node(self, job: Job) -> int:
        target = find_target(job, self._outputs)
        return target.cluster.size.gpus if target else 0

    def prepare(self, draft: Draft, findings: Findings, *, dry_run: bool) -> Draft:
        # Left out, the SDK would name the experiment after whatever the current folder is.
        experiment = draft.job.experiment_name or DEFAULT_EXPERIMENT
        draft = self.assets.pin(draft, findings).with_job(experiment_name=experiment)
        draft = preflight(draft, self._outputs, findings)
        if dry_run:
            pinning.note_unpinned(draft, findings)
        elif not findings.refused:
            draft = pinning.pin(draft, self.workspace, findings)
            self._check_quota(
                draft.job, draft.document.where("resources", "instance_count"), findings
            )
            if draft.job.name and self.workspace.job(draft.job.name.lower()):
                findings.refuse(
                    draft.document.where("name"),
                    "A job of this name exists. Remove it to have one made.",
                )
        return draft

    def _check_quota(self, job: Job, where: str, findings: Findings) -> None:
        from jobs.azure.quota import Quota

        if target := find_target(job, self._outputs):
            outputs, cluster = self._outputs, target.cluster
            quota = Quota(self.workspace.session, outputs.subscription_id, outputs.location)
            quota.check(where, cluster.size, cluster.priority, job.nodes, findings)

    def submit(self, plan: Plan, *, detach: bool, resume: str | None = None) -> Run:
        from jobs.azure import sdk
        from jobs.azure.runs import AzureJob
        from jobs.azure.submission import create_once
        from jobs.azure.uploads import upload_plan

        sdk.check_job(plan.to_data())
        for _, asset in self.assets.used_by(plan.job):
            self.stage(asset, thorough=False)
        job = upload_plan(self.workspace, plan, self._progress)
        target = find_target(job, self._outputs)
        in_azure = Plan(job=job, versions=plan.versions)
        mounted = [key for key, output in job.outputs.items() if output.is_mounted]
        paths = {key: self._job(resume).output_uri(key) for key in mounted} if resume else {}
        made = create_once(self.workspace, in_azure, target.logical if target else None, paths)
        return AzureJob(self.workspace, made).summary(self.stack)

    def stage(self, asset: AssetVersion, *, thorough: bool) -> bool:
        from jobs.azure.staging import stage_asset

        return stage_asset(self.workspace, asset, self._home, self._progress, thorough=thorough)

    def push_image(self, plan: Plan) -> str:
        from jobs.azure.registry import push_image

        return push_image(self.workspace, plan, self._progress)

    def plan_to_repeat(self, name: str, findings: Findings, nodes: int | None = None) -> Plan:
        from jobs.azure.submission import stored_plan

        plan, logical = stored_plan(self.workspace, name, self._job(name).properties)
        job = on_nodes(plan.job, nodes)
        if logical and not find_target(job, self._outputs):
            if not (cluster := self._outputs.clusters.get(logical)):
                raise refusal(
                    name, f"Its cluster {logical} is gone. Enable it, and run `pulumi up`."
                )
            findings.warn(name, f"{logical} has been replaced, and is now {cluster.size.name}.")
            job = job.replace(compute=logical)
        nowhere = Document({}, {(): Place(name, Path.cwd())})
        job = preflight(Draft(job, nowhere, Sources(None, None, None)), self._outputs, findings).job
        self._check_quota(job, name, findings)
        return Plan(job=job, versions=plan.versions)

    def _job(self, name: str) -> "AzureJob":
        from jobs.azure.runs import AzureJob

        if name.strip(".") == "" or not (found := self.workspace.job(name)):
            raise refusal(
                name[:256], f"There is no such job. See `amlstack list --stack {self.stack}`."
            )
        self._last_seen[name] = AzureJob(self.workspace, found)
        return self._last_seen[name]

    def get(self, name: str, *, detailed: bool = False) -> Run:
        job = self._job(name)
        run = job.summary(self.stack).model_copy(update={"reason": job.why_it_waits()})
        return job.with_details(run) if detailed else run

    def runs(self, findings: Findings) -> Iterator[Run]:
        from jobs.azure.runs import AzureJob

        return (
            AzureJob(self.workspace, each).summary(self.stack) for each in self.workspace.jobs()
        )

    def read_log(self, name: str, rank: int, offset: int) -> bytes:
        return (self._last_seen.get(name) or self._job(name)).read_log(rank, offset)

    def cancel(self, name: str) -> None:
        self.workspace.cancel(name)

    def download(self, name: str, target: Path) -> None:
        from jobs.azure.downloads import download_job

        job = self._job(name)
        download_job(self.workspace, job, target, self._progress)
        run = job.with_details(job.summary(self.stack))
        record = {"format_version": 1, "run": run.model_dump(mode="json")}
        (target / "job.json").write_text(json.dumps(record, indent=2) + "\n")
