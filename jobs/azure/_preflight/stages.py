"""Put the preflight's checks in order: first those that ask Azure nothing, and then the rest."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from jobs.azure._preflight import pinning
from jobs.azure._preflight.checks import preflight
from jobs.azure._preflight.clusters import find_target
from jobs.azure._preflight.datastores import DatastoreChecks
from jobs.azure._preflight.gpu_count import check_gpu_count, with_gpu_count
from jobs.azure._preflight.secrets import JobSecrets
from jobs.azure._service.prefetch import Lookup, prefetch
from jobs.data.assets import Assets
from jobs.findings import Findings, refusal
from jobs.plan._files.sources import Sources
from jobs.plan.counts import on_nodes
from jobs.plan.plan import AnyPlan, Plan
from jobs.plan.planner import AnyDraft, Draft, PipelineDraft, map_drafts
from jobs.spec._containers import OneJob, StepName
from jobs.spec._monitor import with_start
from jobs.spec.document import Document, Place
from jobs.stacks.outputs import Stack

if TYPE_CHECKING:
    from jobs.azure._preflight.quota import Quota
    from jobs.azure._service.workspace import Workspace
    from jobs.azure._submit.plans import StoredPlan

J = TypeVar("J", bound=OneJob)
_NO_SOURCES = Sources(None, None, None)


class Preflight:
    """The checks of one operation's jobs. `open_workspace` logs in, so a dry run never calls it."""

    def __init__(
        self,
        stack: Stack,
        assets: Assets,
        secrets: JobSecrets,
        open_workspace: Callable[[], "Workspace"],
    ) -> None:
        self._stack, self._outputs = stack, stack.outputs
        self._assets, self._secrets, self._open_workspace = assets, secrets, open_workspace
        self._quota_in = functools.cache(self._read_quota)

    def of_draft(self, draft: AnyDraft, findings: Findings, *, dry_run: bool) -> AnyDraft:
        """Return the draft with its clusters chosen and its assets pinned, and check it."""
        check = functools.partial(preflight, is_current=not self._stack.file)
        draft = map_drafts(
            draft,
            findings,
            lambda each: check(self._assets.pin(each, findings), self._outputs, findings),
        )
        draft = map_drafts(draft, findings, lambda each: self._secrets.check(each, findings))
        map_drafts(draft, findings, lambda each: check_gpu_count(each, self._outputs, findings))
        datastores = DatastoreChecks(draft, self._outputs, self._assets)
        datastores.check_writes(findings)
        if dry_run:
            draft = draft.map_jobs(lambda _, each: pinning.note_unpinned(each, findings))
        if findings.refused:
            return draft
        if dry_run:
            return draft.map_jobs(lambda _, each: self.as_sent(each))
        from jobs.azure._inside_network import refuse_from_outside  # It loads the SDKs.

        workspace = self._open_workspace()
        refuse_from_outside(workspace, findings)
        if findings.refused:
            return draft
        # Reading it first gives a missing role and a missing workspace each their own message.
        prefetch([*self._lookups(draft), *datastores.lookups(workspace)], first=workspace.read)
        draft = map_drafts(draft, findings, lambda each: pinning.pin(each, workspace, findings))
        datastores.check_in_azure(workspace, findings)
        for each in draft.all_jobs.values():
            self._check_quota(each, findings)
            self._secrets.check_in_vault(each, findings)
        if draft.job.name and workspace.find_job(draft.job.name.lower()):
            findings.refuse(
                draft.document.where("name"),
                "A job of this name exists. Change `name`, or leave it out to get a generated one.",
            )
        return draft

    def as_sent(self, one: J) -> J:
        """Return a draft or a plan with the additions that only its nodes need and no plan stores.

        The job gets its nodes' number of GPUs, and its command is wrapped to start the monitor and
        to fetch secrets. The secrets come outermost, so that the monitor's output is masked too.
        """
        return self._secrets.with_fetching(with_start(with_gpu_count(one, self._outputs)))

    def _lookups(self, draft: AnyDraft) -> list[Lookup]:
        """Return all the lookups that can be made before anything is staged."""
        workspace, drafts = self._open_workspace(), draft.all_jobs.values()
        used = (asset for each in drafts for _, asset in self._assets.used_by(each.job))
        uris = {workspace.our_files, *(asset.declared.path for asset in used)}
        folders = [functools.partial(workspace.folder, uri) for uri in uris]
        quota = functools.partial(self._quota_in, self._outputs.location)
        secrets = self._secrets.lookups(each.job for each in drafts)
        return [quota, *folders, *secrets, *pinning.lookups(drafts, workspace)]

    def _check_quota(self, draft: Draft, findings: Findings) -> None:
        target = find_target(draft.job, self._outputs)
        if target:
            where, cluster = draft.document.where("resources", "instance_count"), target.cluster
            quota = self._quota_in(cluster.location or self._outputs.location)
            needs = (cluster.size, cluster.priority, draft.job.nodes)
            # In a company's landing zone, few have a role on the subscription.
            outputs = self._outputs
            is_expected = outputs.made_by_pulumi and not (
                outputs.in_existing_group or outputs.private
            )
            quota.check(where, *needs, findings, expects_access=is_expected)

    def why_quota_is_short(self, plan: AnyPlan) -> str | None:
        """Return why a job or one of its steps may have to wait for cores, if one may."""
        for each in plan.all_jobs.values():
            target = find_target(each.job, self._outputs)
            if target:
                cluster = target.cluster
                quota = self._quota_in(cluster.location or self._outputs.location)
                shortage = quota.shortage(cluster.size, cluster.priority, each.job.nodes)
                if shortage:
                    return shortage
        return None

    def of_rerun(
        self, name: str, stored: "StoredPlan", nodes: int | None, findings: Findings
    ) -> AnyPlan:
        """Return an earlier job's plan, checked against the stack as it is now."""
        # There is no job file, so each finding is placed at the job's name.
        document = Document({}, {(): Place(name, Path.cwd())})

        def checked(step: StepName, plan: Plan) -> Plan:
            job, logical = plan.job, stored.logical_clusters.get(step)
            # Only Pulumi replaces a cluster by one with another name in Azure.
            if logical and self._outputs.made_by_pulumi and not find_target(job, self._outputs):
                cluster = self._outputs.clusters.get(logical)
                if not cluster:
                    raise refusal(
                        name, f"Its cluster {logical} is gone. Enable it, and run `pulumi up`."
                    )
                findings.warn(name, f"{logical} has been replaced, and is now {cluster.size.name}.")
                job = job.replace(compute=logical)
            draft = Draft(job, document, _NO_SOURCES, step)
            draft = self._secrets.check(preflight(draft, self._outputs, findings), findings)
            check_gpu_count(draft, self._outputs, findings)
            self._check_quota(draft, findings)
            if not findings.refused:
                self._secrets.check_in_vault(draft, findings)
            return Plan(draft.job, plan.versions)

        plan = on_nodes(stored.plan, nodes).map_jobs(checked)
        datastores = DatastoreChecks(_as_draft(plan, document), self._outputs, self._assets)
        datastores.check_writes(findings)
        if not findings.refused:
            prefetch(datastores.lookups(self._open_workspace()))
            datastores.check_in_azure(self._open_workspace(), findings)
        return plan

    def _read_quota(self, location: str) -> "Quota":
        from jobs.azure._preflight.quota import Quota

        return Quota(self._open_workspace().session, self._outputs.subscription_id, location)


def _as_draft(plan: AnyPlan, document: Document) -> AnyDraft:
    """Return a stored plan as a draft, for the checks that look at all its steps together."""
    if isinstance(plan, Plan):
        return Draft(plan.job, document, _NO_SOURCES)
    steps = {key: Draft(each.job, document, _NO_SOURCES, key) for key, each in plan.steps.items()}
    return PipelineDraft(plan.job, document, steps)
