"""The back end of every stack but `local`.

Its methods import the modules that load an SDK, so that a dry run loads none, and each command
spends time only on those that it needs.
"""

import dataclasses
import functools
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from jobs._costs import Month, MonthlyCost
from jobs.azure._preflight.clusters import find_target
from jobs.azure._preflight.secrets import JobSecrets
from jobs.azure._preflight.stages import Preflight
from jobs.azure._service.prefetch import Lookup
from jobs.azure._service.shared_session import SharedSession
from jobs.azure._submit.links import StoredLinks, link_properties
from jobs.backend import (
    DEFAULT_EXPERIMENT,
    Aspect,
    MetricPoint,
    OnSubmitting,
    Run,
    Status,
    unless_refused,
)
from jobs.data.assets import Assets, AssetVersion
from jobs.findings import Finding, Findings, RefusedError
from jobs.plan.plan import AnyPlan, Plan
from jobs.plan.planner import AnyDraft
from jobs.progress import Progress
from jobs.spec._containers import StepName
from jobs.spec.job import BaseJob
from jobs.stacks.outputs import Stack

if TYPE_CHECKING:
    from infra.outputs import StackOutputs
    from jobs.azure._results.history import RunHistory
    from jobs.azure._results.job import SubmittedJob
    from jobs.azure._results.logs import RankLog
    from jobs.azure._results.models import AzureModels
    from jobs.azure._service.job_replies import Job
    from jobs.azure._service.session import Session
    from jobs.azure._service.vault import Vault
    from jobs.azure._service.workspace import Workspace


class AzureBackend:
    """Runs jobs in a stack's workspace. The protocols that it follows describe its methods.

    It remembers Azure's answers, such as what `@latest` means and which code is uploaded, and these
    hold for only one operation. Call `fresh` to get a back end for the next.
    """

    default_job = "imagenette"
    builds_images = True
    has_preflight = True
    longest_poll_seconds = 10.0

    def __init__(
        self, stack: Stack, home: Path, progress: Progress, session: "Session | None" = None
    ) -> None:
        self.stack = stack.name
        if not stack.outputs.made_by_pulumi:  # Only a stack of ours declares Imagenette.
            self.default_job = "quickstart"
        self.assets = Assets(stack.outputs.data_assets, stack.folder)
        self._stack, self._outputs = stack, stack.outputs
        self._home, self._progress = home, progress
        self._shared_session = SharedSession(stack, session)
        self._secrets = JobSecrets(stack, lambda: self.vault)
        self._preflight = Preflight(
            stack, self.assets, self._secrets, lambda: self._unchecked_workspace
        )
        self._logs: dict[tuple[str, int], RankLog] = {}  # by job and rank

    def fresh(self) -> "AzureBackend":
        """Return a back end for the same stack that shares only this one's login and connections.

        It doesn't log in. Whichever of the back ends first needs Azure does that for them all.
        """
        backend = AzureBackend(self._stack, self._home, self._progress)
        backend._shared_session = self._shared_session
        return backend

    @property
    def outputs(self) -> "StackOutputs":
        """What is known of the stack, without asking Azure."""
        return self._outputs

    def described_anew(self) -> "AzureBackend":
        """Return a back end with the same login, for a team's own workspace as it is now."""
        from jobs.azure._service.discovery import rediscover

        session = self._shared_session.logged_in()
        outputs = rediscover(session, self._outputs)
        stack = dataclasses.replace(self._stack, outputs=outputs, file=None)
        return AzureBackend(stack, self._home, self._progress, session)

    @property
    def workspace(self) -> "Workspace":
        """The stack's workspace, once it is known to exist and to be open to this user."""
        # Reading it first gives a missing role and a missing workspace each their own message.
        self._unchecked_workspace.read()
        return self._unchecked_workspace

    @functools.cached_property
    def _unchecked_workspace(self) -> "Workspace":
        from jobs.azure._service.workspace import Workspace

        return Workspace(self._shared_session.logged_in(), self._outputs)

    @functools.cached_property
    def _history(self) -> "RunHistory":
        from jobs.azure._results.history import RunHistory

        return RunHistory(self.workspace, self.stack, self._stack.chosen_by)

    # Checking a job

    @property
    def clusters(self) -> Collection[str]:
        """The logical names of the stack's clusters."""
        return self._outputs.clusters.keys()

    def gpus_per_node(self, job: BaseJob) -> int:
        """Return the number of GPUs on a node of the job's cluster, or 0 if it has no cluster."""
        target = find_target(job, self._outputs)
        return target.cluster.size.gpus if target else 0

    def prepare(self, draft: AnyDraft, findings: Findings, *, dry_run: bool) -> AnyDraft:
        """Return the draft with its clusters chosen and its assets pinned, and check it."""
        # Without a name, the SDK would name the experiment after the current folder.
        draft = draft.with_job(experiment_name=draft.job.experiment_name or DEFAULT_EXPERIMENT)
        return self._preflight.of_draft(draft, findings, dry_run=dry_run)

    def plan_to_repeat(self, name: str, findings: Findings, nodes: int | None = None) -> AnyPlan:
        """Return an earlier job's plan, checked against the stack as it is now."""
        from jobs.azure._results.reruns import stored_plan_of

        return self._preflight.of_rerun(name, stored_plan_of(self._history, name), nodes, findings)

    def why_quota_is_short(self, plan: AnyPlan) -> str | None:
        return self._preflight.why_quota_is_short(plan)

    # Submitting it

    def uploaded(self, plans: Sequence[AnyPlan], also_ask: Sequence[Lookup] = ()) -> list[AnyPlan]:
        from jobs.azure._service import sdk
        from jobs.azure._submit.sending import send_files

        for plan in plans:
            sdk.check_job(plan.to_data())
        return send_files(self.workspace, plans, self.assets, self._home, self._progress, also_ask)

    def submit(
        self,
        plan: AnyPlan,
        *,
        detach: bool,
        resume: str | None = None,
        on_submitting: OnSubmitting | None = None,
        earlier_jobs: Sequence[str] = (),
    ) -> Run:
        """Upload what the plan needs, create the job, and store the plan for a rerun."""
        from jobs.azure._results.reruns import resuming
        from jobs.azure._submit.creation import EARLIER_PLAN_PROPERTY, PLAN_PROPERTY
        from jobs.azure._submit.plans import StoredPlan

        plans, experiment = self._history.plans, plan.job.experiment_name or DEFAULT_EXPERIMENT
        [plan] = self.uploaded([plan], [lambda: plans.latest(experiment)] if plan.steps else [])
        # The stored plan doesn't point at an earlier job's outputs, or a rerun would resume too.
        stored = StoredPlan(plan, self._logical_clusters(plan))
        properties = {PLAN_PROPERTY: stored.key, **plans.labels}
        properties |= link_properties(earlier_jobs, resume)
        if plan.steps:
            properties[EARLIER_PLAN_PROPERTY] = plans.latest(experiment) or ""
        if resume:
            plan = resuming(self._history, resume, plan, self._progress)
        plan = plan.map_jobs(lambda _, each: self._preflight.as_sent(each))
        with ThreadPoolExecutor(1) as background:
            storing = background.submit(plans.write, stored)
            run = self._create(plan, stored.logical_clusters.get(None), properties, on_submitting)
        try:
            storing.result()
            if plan.steps:
                plans.mark_latest(experiment, stored.key)
        except RefusedError as refused:  # The job runs all the same.
            self._progress.say(f"`rerun` won't find this job's plan. {refused.findings[0].message}")
        return run

    def _logical_clusters(self, plan: AnyPlan) -> dict[StepName, str]:
        jobs = plan.all_jobs.items()
        targets = {step: find_target(each.job, self._outputs) for step, each in jobs}
        return {step: target.logical for step, target in targets.items() if target}

    def _create(
        self,
        plan: AnyPlan,
        cluster: str | None,
        properties: Mapping[str, str],
        on_submitting: OnSubmitting | None,
    ) -> Run:
        """Create the job. Once Azure has accepted it, return a Run even if the reply is odd."""
        from jobs.azure._submit.creation import UnreadableNewJobError, create_job_once

        def announce(name: str) -> None:
            self._progress.say(f"Submitting {name}")  # A killed command leaves only this line.
            if on_submitting:
                on_submitting(self._unseen_run(name, plan))

        try:
            job = create_job_once(self.workspace, plan, cluster, properties, announce)
        except UnreadableNewJobError as error:
            warning = error.findings[0].message
            self._progress.say(warning)
            return self._unseen_run(error.name, plan).replace(warnings=[warning])
        return self._summary(job)

    def _unseen_run(self, name: str, plan: AnyPlan) -> Run:
        """Return what is known of a new job before Azure has said anything about it."""
        single = plan.all_jobs.get(None)
        return Run(
            name=name,
            status=Status.UNKNOWN,
            stack=self.stack,
            type=plan.kind,
            versions=plan.versions,
            url=self.workspace.studio_url(name),
            experiment_name=plan.job.experiment_name,
            nodes=single.job.nodes if single else 1,
            created=datetime.now(UTC),
        )

    def stage(self, asset: AssetVersion) -> bool:
        """Upload what Azure lacks of a data asset's version, and return whether it lacked any."""
        from jobs.azure._submit.assets import Staging

        return Staging(self.workspace, asset, thorough=True).stage(self._home, self._progress)

    @property
    def models(self) -> "AzureModels":
        """The workspace's registry of models."""
        from jobs.azure._results.models import AzureModels

        return AzureModels(self.workspace, self._history)

    @property
    def vault(self) -> "Vault":
        """The key vault that holds the secrets of the stack's jobs."""
        from jobs.azure._service.vault import Vault

        return Vault.of(self._stack, self._shared_session.logged_in())

    def push_image(self, plan: Plan) -> str:
        """Build the plan's image here, push it to the stack's registry, and return its name."""
        from jobs.azure._submit.images import push_image

        return push_image(self.workspace, plan, self._progress)

    # Reading its results

    def get(self, name: str, *, detailed: bool = False) -> Run:
        run = self._history.describe(self._history.job(name), detailed=detailed)
        if not detailed:
            return run
        from jobs.azure._costs.estimates import Estimator

        estimator = Estimator(lambda each: self.submitted(each).description, self._outputs)
        return estimator.with_cost(run)

    def monthly_cost(self, month: Month, findings: Findings) -> MonthlyCost:
        """Estimate what the workspace's jobs cost in a month."""
        from jobs.azure._costs.month import monthly_cost

        return monthly_cost(self.workspace, self._history, self.stack, month, findings)

    def submitted(self, name: str) -> "SubmittedJob":
        """Return a job as it was last seen, through which its files can be read."""
        return self._history.job(name, fresh=False)

    def links(self) -> StoredLinks:
        return StoredLinks(self.workspace.files)

    def has_run(self, name: str) -> bool:
        return bool(unless_refused(self.submitted(name).list_logs))

    def how_node_was_lost(self, run: Run) -> str | None:
        from jobs.azure._results.lost_nodes import how_node_was_lost

        return how_node_was_lost(self.workspace, self.submitted(run.name).description, run.failure)

    def runs(self, findings: Findings) -> Iterator[Run]:
        from jobs.azure._results.listing import list_runs

        return list_runs(self.workspace, self.stack, findings)

    def _summary(self, job: "Job") -> Run:
        from jobs.azure._results.description import JobDescription
        from jobs.azure._results.job import SubmittedJob

        return SubmittedJob(self.workspace, JobDescription.from_job(job)).summary(self.stack)

    def history(self, run: Run, metrics: Sequence[str]) -> dict[str, list[MetricPoint]]:
        from jobs.azure._results.metrics import read_histories

        return read_histories(self.workspace.runs, run.name, metrics)

    def with_late_metrics(self, run: Run, most_seconds: float) -> Run:
        from jobs.azure._results.metrics import with_late_metrics

        pause = self.longest_poll_seconds / 5
        return with_late_metrics(self.workspace.runs, run, pause, most_seconds)

    def plan_of(self, name: str) -> AnyPlan | None:
        return self._history.plan_of(self.submitted(name))

    def files_of(self, part: Plan, aspect: Aspect) -> dict[str, str] | None:
        from jobs.azure._submit.uploads import uploaded_files

        return uploaded_files(self.workspace, part, aspect)

    def read_log(self, name: str, rank: int, offset: int) -> bytes:
        from jobs.azure._results.logs import RankLog

        job = self.submitted(name)
        log = self._logs.setdefault((name, rank), RankLog(rank, self._progress.say))
        return log.read(job.description, job.artifacts, offset)

    def cancel(self, name: str) -> None:
        try:
            self.workspace.cancel(name)
        except RefusedError:
            # A try whose reply was lost may have worked, or the job may just have ended.
            status = self._history.job(name).status
            if not status.is_final and status is not Status.CANCEL_REQUESTED:
                raise

    def download(self, name: str, target: Path, *, named_outputs: bool = True) -> list[Finding]:
        from jobs.azure._results.downloads import download_job

        job = self.submitted(name)
        keys = job.output_names if named_outputs else []
        writers = {key: self._history.writer_of(job, key) for key in keys}
        download_job(self.workspace, job, writers, target, self._progress)
        run = self._history.describe(job, detailed=True)
        record = {"format_version": 1, "run": run.model_dump(mode="json")}
        target.mkdir(parents=True, exist_ok=True)
        (target / "job.json").write_text(json.dumps(record, indent=2) + "\n")
        return []
