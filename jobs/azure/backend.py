"""The back end of every stack but `local`."""

import functools
import json
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from jobs.azure._preflight import pinning
from jobs.azure._preflight.clusters import find_target, preflight
from jobs.azure._service.cloud import current_cloud
from jobs.azure._service.prefetch import Lookup, prefetch
from jobs.backend import DEFAULT_EXPERIMENT, Aspect, MetricPoint, Run, Status
from jobs.data.assets import Assets, AssetVersion
from jobs.findings import Findings, RefusedError, refusal
from jobs.plan._files.sources import Sources
from jobs.plan.counts import on_nodes
from jobs.plan.plan import AnyPlan, PipelinePlan, Plan
from jobs.plan.planner import AnyDraft, Draft
from jobs.progress import Progress
from jobs.spec._containers import StepName
from jobs.spec.document import Document, Place
from jobs.spec.job import BaseJob
from jobs.stacks.outputs import Stack

if TYPE_CHECKING:
    from jobs.azure._preflight.quota import Quota
    from jobs.azure._results.history import RunHistory
    from jobs.azure._results.job import AzureJob
    from jobs.azure._service.workspace import Workspace


class AzureBackend:
    """Its methods import the modules that load an SDK, so that each verb pays only for its own."""

    default_job = "imagenette"
    builds_images = True
    cancels_on_interrupt = False
    longest_poll_seconds = 10.0

    def __init__(self, stack: Stack, home: Path, progress: Progress) -> None:
        self.stack = stack.name
        self.assets = Assets(stack.outputs.data_assets, stack.folder)
        self._outputs, self._home, self._progress = stack.outputs, home, progress

    @functools.cached_property
    def _unchecked_workspace(self) -> "Workspace":
        from jobs.azure._service.session import Session
        from jobs.azure._service.workspace import Workspace

        session = Session(current_cloud(), self._outputs.tenant_id, self.stack)
        session.log_in()
        return Workspace(session, self._outputs)

    @property
    def workspace(self) -> "Workspace":
        # The first request, so that no role and no workspace each say just that.
        _ = self._unchecked_workspace.properties
        return self._unchecked_workspace

    @functools.cached_property
    def _family(self) -> "RunHistory":
        from jobs.azure._results.history import RunHistory

        return RunHistory(self.workspace, self.stack)

    @functools.cached_property
    def _quota(self) -> "Quota":
        from jobs.azure._preflight.quota import Quota

        session = self._unchecked_workspace.session
        return Quota(session, self._outputs.subscription_id, self._outputs.location)

    @property
    def clusters(self) -> Collection[str]:
        return self._outputs.clusters.keys()

    def gpus_per_node(self, job: BaseJob) -> int:
        target = find_target(job, self._outputs)
        return target.cluster.size.gpus if target else 0

    def prepare(self, draft: AnyDraft, findings: Findings, *, dry_run: bool) -> AnyDraft:
        # Left out, the SDK would name the experiment after whatever the current folder is.
        draft = draft.with_job(experiment_name=draft.job.experiment_name or DEFAULT_EXPERIMENT)
        draft = draft.map_jobs(
            lambda _, part: preflight(self.assets.pin(part, findings), self._outputs, findings)
        )
        if dry_run:
            return draft.map_jobs(lambda _, part: pinning.note_unpinned(part, findings))
        if findings.refused:
            return draft
        prefetch(self._questions(draft), first=lambda: self.workspace)
        draft = draft.map_jobs(lambda _, part: pinning.pin(part, self.workspace, findings))
        draft = draft.map_jobs(lambda _, part: self._check_quota(part, findings))
        if draft.job.name and self.workspace.job(draft.job.name.lower()):
            findings.refuse(
                draft.document.where("name"),
                "A job of this name exists. Remove it to have one made.",
            )
        return draft

    def _questions(self, draft: AnyDraft) -> list[Lookup]:
        """All that can be asked before anything is staged."""
        from jobs.azure._service.workspace import OUR_FILES

        workspace, parts = self._unchecked_workspace, draft.all_jobs.values()
        used = (asset for part in parts for _, asset in self.assets.used_by(part.job))
        uris = {OUR_FILES, *(asset.declared.path for asset in used)}
        folders = [functools.partial(workspace.folder, uri) for uri in uris]
        return [lambda: self._quota, *folders, *pinning.questions(parts, workspace)]

    def _check_quota(self, draft: Draft, findings: Findings) -> Draft:
        if target := find_target(draft.job, self._outputs):
            where, cluster = draft.document.where("resources", "instance_count"), target.cluster
            self._quota.check(where, cluster.size, cluster.priority, draft.job.nodes, findings)
        return draft

    def submit(self, plan: AnyPlan, *, detach: bool, resume: str | None = None) -> Run:
        from jobs.azure._results.job import AzureJob
        from jobs.azure._service import sdk
        from jobs.azure._submit.creation import EARLIER_PLAN_PROPERTY, PLAN_PROPERTY, create_once
        from jobs.azure._submit.plans import StoredPlan

        sdk.check_job(plan.to_data())
        plans, experiment = self._family.plans, plan.job.experiment_name or DEFAULT_EXPERIMENT
        is_pipeline = isinstance(plan, PipelinePlan)
        plan = self._upload(plan, [lambda: plans.latest(experiment)] if is_pipeline else [])
        targets = {
            name: find_target(part.job, self._outputs) for name, part in plan.all_jobs.items()
        }
        # Stored before it is pointed at an earlier job's outputs, so no rerun resumes by accident.
        stored = StoredPlan(
            plan, {name or "": each.logical for name, each in targets.items() if each}
        )
        properties = {PLAN_PROPERTY: stored.key}
        if is_pipeline:
            properties[EARLIER_PLAN_PROPERTY] = plans.latest(experiment) or ""
        plan = self._resuming(plan, resume) if resume else plan
        with ThreadPoolExecutor(1) as beside:
            storing = beside.submit(plans.write, stored)
            made = create_once(self.workspace, plan, stored.clusters.get(""), properties)
        try:
            storing.result()
            if is_pipeline:
                plans.mark_latest(experiment, stored.key)
        except RefusedError as refused:  # the job runs all the same
            self._progress.say(f"`rerun` won't find this job's plan. {refused.findings[0].message}")
        return AzureJob(self.workspace, made).summary(self.stack)

    def _upload(self, plan: AnyPlan, more: list[Lookup]) -> AnyPlan:
        from jobs.azure._submit.assets import Staging
        from jobs.azure._submit.uploads import Uploader

        parts, uploader = plan.all_jobs.values(), Uploader(self.workspace, self._progress)
        assets = {str(asset): asset for part in parts for _, asset in self.assets.used_by(part.job)}
        stagings = [Staging(self.workspace, asset, thorough=False) for asset in assets.values()]
        questions = [question for staging in stagings for question in staging.questions()]
        prefetch([*questions, *uploader.questions(parts), *more])
        for staging in stagings:
            staging.stage(self._home, self._progress)
        return plan.map_jobs(lambda _, part: uploader.upload(part))

    def _resuming(self, plan: AnyPlan, name: str) -> AnyPlan:
        """With the mounted outputs of what didn't complete."""
        job = self._family.job(name)
        earlier: dict[StepName, AzureJob] = {None: job}
        if plan.steps:
            earlier = dict(self._family.steps_of(job).items())

        def resumed(step: StepName, part: Plan) -> Plan:
            if (
                step not in earlier
                or earlier[step].status is Status.COMPLETED
                or part.kind != "command"
            ):
                return part
            outputs = {
                key: output.replace(path=earlier[step].output_uri(key))
                if output.is_mounted
                else output
                for key, output in part.job.outputs.items()
            }
            return part.with_job(outputs=outputs)

        return plan.map_jobs(resumed)

    def stage(self, asset: AssetVersion) -> bool:
        from jobs.azure._submit.assets import Staging

        return Staging(self.workspace, asset, thorough=True).stage(self._home, self._progress)

    def push_image(self, plan: Plan) -> str:
        from jobs.azure._submit.registry import push_image

        return push_image(self.workspace, plan, self._progress)

    def plan_to_repeat(self, name: str, findings: Findings, nodes: int | None = None) -> AnyPlan:
        if not (stored := self._family.stored(self._family.job(name))):
            raise refusal(
                name, "amlstack has no plan of this job. Rerun its pipeline, or submit its file."
            )
        nowhere = Document({}, {(): Place(name, Path.cwd())})

        def checked(step: StepName, part: Plan) -> Plan:
            job, logical = part.job, stored.clusters.get(step or "")
            if logical and not find_target(job, self._outputs):
                if not (cluster := self._outputs.clusters.get(logical)):
                    raise refusal(
                        name, f"Its cluster {logical} is gone. Enable it, and run `pulumi up`."
                    )
                findings.warn(name, f"{logical} has been replaced, and is now {cluster.size.name}.")
                job = job.replace(compute=logical)
            draft = preflight(
                Draft(job, nowhere, Sources(None, None, None), step), self._outputs, findings
            )
            return Plan(self._check_quota(draft, findings).job, part.versions)

        return on_nodes(stored.plan, nodes).map_jobs(checked)

    def get(self, name: str, *, detailed: bool = False) -> Run:
        return self._family.describe(self._family.job(name), detailed=detailed)

    def history(self, run: Run, metrics: Sequence[str]) -> dict[str, list[MetricPoint]]:
        read = functools.partial(self.workspace.metric_history, run.name)
        with ThreadPoolExecutor(8) as pool:
            return dict(zip(metrics, pool.map(read, metrics), strict=True))

    def plan_of(self, name: str) -> AnyPlan | None:
        return self._family.plan_of(self._family.job(name, fresh=False))

    def files_of(self, part: Plan, aspect: Aspect) -> dict[str, str] | None:
        from jobs.azure._submit.uploads import uploaded_files

        return uploaded_files(self.workspace, part, aspect)

    def runs(self, findings: Findings) -> Iterator[Run]:
        from jobs.azure._results.job import AzureJob

        listed = (each for each in self.workspace.jobs() if each.get("properties"))
        return (AzureJob(self.workspace, each).summary(self.stack) for each in listed)

    def read_log(self, name: str, rank: int, offset: int) -> bytes:
        return self._family.job(name, fresh=False).read_log(rank, offset)

    def cancel(self, name: str) -> None:
        self.workspace.cancel(name)

    def download(self, name: str, target: Path, *, named_outputs: bool = True) -> None:
        from jobs.azure._results.downloads import download_job

        job = self._family.job(name, fresh=False)
        keys = job.output_names if named_outputs else []
        writers = {key: self._family.writer_of(job, key) for key in keys}
        download_job(self.workspace, job, writers, target, self._progress)
        run = self._family.describe(job, detailed=True)
        record = {"format_version": 1, "run": run.model_dump(mode="json")}
        target.mkdir(parents=True, exist_ok=True)
        (target / "job.json").write_text(json.dumps(record, indent=2) + "\n")
