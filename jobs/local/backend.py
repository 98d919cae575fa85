"""The back end of the `local` stack: it checks jobs, starts them, and reads their folders."""

import fnmatch
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from amlstack_runtime.hardware import visible_gpus
from infra.outputs import AssetOutput
from jobs.backend import Aspect, MetricPoint, OnSubmitting, Run
from jobs.data.assets import Assets
from jobs.findings import Finding, Findings, Level, RefusedError, refusal
from jobs.image.building import build_context, build_once, plain_image
from jobs.image.engine import RUNNERS, Engine
from jobs.local import _trees, checks
from jobs.local._environments import conda
from jobs.local._environments.containers import Container
from jobs.local._environments.mpirun import Mpirun
from jobs.local._eviction import check_pattern, how_node_was_lost
from jobs.local._inputs import RegisteredInputs
from jobs.local._isolation.settings import Isolation
from jobs.local._isolation.support import check_support
from jobs.local._lifecycle import CANCELED_ON_REQUEST, JobProcess, cancel_job, start_job, summarise
from jobs.local._links import LocalLinks
from jobs.local._reading import finish_if_abandoned
from jobs.local._secrets import check_shell_has_secrets
from jobs.local._tracking.metrics import read_histories, read_last_values
from jobs.local.store import NAMED_OUTPUTS, PRIVATE_FILES, JobFolder, Setup, setup_fields
from jobs.logs import CHUNK_BYTES, log_name
from jobs.plan._files.snapshots import file_digest, is_intact
from jobs.plan._files.tree import all_files
from jobs.plan.counts import on_nodes
from jobs.plan.plan import AnyPlan, Env, Plan
from jobs.plan.planner import AnyDraft, Draft, map_drafts
from jobs.plan.staging import data_versions, with_versions_variable
from jobs.progress import Progress
from jobs.shipped import PROJECT_FOLDER
from jobs.spec._containers import StepName
from jobs.spec.job import BaseJob, CommandJob, is_remote
from jobs.stacks.project import project_folder, read_stack_file


class LocalBackend:
    """Runs jobs as processes on this machine, and keeps them in the folder `home`.

    `env` says what stands in for a job's image. With `preempt_after` or `preempt_on`, each job is
    evicted once: after that many seconds, or when it writes a file that matches that pattern. It
    then restarts, unless it `fails_when_evicted`.

    `isolate` gives each node its own namespaces, and `link` limits its bits a second. Where either
    is None, a job that is run again keeps what it had.
    """

    stack = "local"
    default_job = "quickstart"
    longest_poll_seconds = 0.1
    clusters = ()

    def __init__(
        self,
        home: Path,
        progress: Progress,
        *,
        env: Env = "host",
        preempt_after: float | None = None,
        preempt_on: str | None = None,
        fails_when_evicted: bool = False,
        isolate: bool | None = None,
        link: int | None = None,
    ) -> None:
        self.home = home
        self._progress = progress
        self._inputs = RegisteredInputs(home, dev_assets, progress)
        self._env = env
        self._preempt_after, self._preempt_on = preempt_after, preempt_on
        self._fails_when_evicted = fails_when_evicted
        self._isolate, self._link = isolate, link
        self._isolation = Isolation(link=link) if isolate else None  # of what was last planned
        self._gpu_counts: dict[str | None, int] = {}  # by the value of CUDA_VISIBLE_DEVICES
        self._origins: dict[StepName, Path | None] = {}  # of the code of what was last planned

    @property
    def builds_images(self) -> bool:
        """Whether a job's image is built here, which is so only for a run in a container."""
        return self._env == "container"

    def gpus_per_node(self, job: BaseJob) -> int:
        """Return how many of this machine's GPUs each of the job's nodes gets."""
        return self._count_gpus() // job.nodes

    def _count_gpus(self) -> int:
        """Return the number of visible GPUs. It is remembered, as nvidia-smi can take seconds."""
        chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
        if chosen not in self._gpu_counts:
            self._gpu_counts[chosen] = len(visible_gpus())
        return self._gpu_counts[chosen]

    def prepare(self, draft: AnyDraft, findings: Findings, *, dry_run: bool) -> AnyDraft:
        """Pin the draft's assets, and report what can't run here or would run differently."""
        draft = map_drafts(draft, findings, lambda each: self._prepare_one(each, findings, dry_run))
        self._origins = {step: each.sources.own_code for step, each in draft.all_jobs.items()}
        jobs = [each.job for each in draft.all_jobs.values()]
        check_pattern(self._preempt_on, jobs, findings)
        self._choose_isolation(jobs, self._env, findings, dry_run=dry_run)
        return draft

    def _choose_isolation(
        self,
        jobs: Sequence[BaseJob],
        env: Env | None,
        findings: Findings,
        *,
        before: Isolation | None = None,
        dry_run: bool = False,
    ) -> None:
        """Decide whether the nodes are isolated, and check that they can be.

        `before` is the isolation of the job that is being run again.
        """
        self._isolation = None
        if self._isolate or (before and self._isolate is None):
            self._isolation = Isolation(link=self._link or (before.link if before else None))
            checks.check_isolatable(jobs, env, findings)
            if not findings.refused:
                report = findings.warn if dry_run else findings.refuse
                check_support(self._isolation, findings, report)
        elif self._link:
            findings.refuse("--link", "Only isolated nodes have a link to limit. Add --isolate.")

    def _prepare_one(self, draft: Draft, findings: Findings, dry_run: bool) -> Draft:
        draft = self._inputs.pin(draft, findings)
        fetchable, remote = self._inputs.fetchable(draft.job), self._inputs.only_in_azure(draft.job)
        report = findings.warn if dry_run else findings.refuse
        checks.check_runnable(draft, fetchable, report, remote)
        job, where = draft.job, draft.document.where
        checks.check_size(job, self._count_gpus(), where, findings)
        if not dry_run:
            check_shell_has_secrets(job, where, findings)
        if not findings.refused and isinstance(job, CommandJob):
            checks.check_environment(job, self._env, where, findings)
            checks.note_differences(job, where, findings, is_isolated=bool(self._isolate))
        return draft

    def submit(
        self,
        plan: AnyPlan,
        *,
        detach: bool,
        resume: str | None = None,
        on_submitting: OnSubmitting | None = None,
        earlier_jobs: Sequence[str] = (),
    ) -> Run:
        """Start the job and return at once. Unless it is detached, it ends with this process."""
        # Every step's data and environment are made ready now, so that none fails after hours.
        plan = plan.map_jobs(lambda _, each: self._inputs.with_local_paths(each))
        setups = {step: self._set_up(each) for step, each in plan.all_jobs.items()}
        for step, setup in setups.items():
            setup.origin, setup.isolation = self._origins.get(step), self._isolation
            is_sweep = plan.all_jobs[step].job.has_children  # No trial is ever retried.
            setup.fails_when_evicted = self._fails_when_evicted and not is_sweep
        folder, process = start_job(
            self.home,
            plan,
            attached=not detach,
            preempt_after=self._preempt_after,
            preempt_on=self._preempt_on,
            resumes=resume,
            earlier_jobs=earlier_jobs,
            **setup_fields(plan.job, setups),
        )
        threading.Thread(target=_reap, args=(process,), daemon=True).start()
        run = folder.read().run.located(folder.path)
        if on_submitting:
            on_submitting(run)
        return run

    def _set_up(self, plan: Plan) -> Setup:
        """Find or build what stands in for the job's image."""
        env = plan.local_env or self._env
        if env == "container":
            findings = Findings()  # A plan that is repeated hasn't been through `prepare`.
            checks.check_environment(plan.job, env, lambda *_: "--env container", findings)
            findings.raise_if_refused()
            engine = Engine.find(RUNNERS)
            image = plain_image(plan.job) or build_once(plan, engine, self._progress)
            return Setup(container=Container(program=engine.program, image=image))
        conda_file = conda.conda_file_of(plan.job) if env == "conda" else None
        prefix = conda.build_once(conda_file, self._progress) if conda_file else None
        is_mpi = plan.job.layout.distribution == "mpi"
        return Setup(conda=prefix, mpirun=Mpirun.find(prefix) if is_mpi else None)

    def plan_to_repeat(self, name: str, findings: Findings, nodes: int | None = None) -> AnyPlan:
        """Return an earlier job's plan, to run in conda, in a container or isolated as it did."""
        folder = JobFolder.named(self.home, name)
        record = folder.read()
        env, self._origins = record.env, record.origins
        plan = on_nodes(folder.plan(), nodes).with_job(name=None)
        plan = plan.map_jobs(lambda _, each: self._check_repeatable(each, name, findings))
        jobs = [each.job for each in plan.all_jobs.values()]
        check_pattern(self._preempt_on, jobs, findings)
        self._choose_isolation(jobs, env, findings, before=record.any_isolation)
        return with_versions_variable(plan.map_jobs(lambda _, each: replace(each, local_env=env)))

    def _check_repeatable(self, plan: Plan, name: str, findings: Findings) -> Plan:
        """Report code or data that is gone or changed, and return the plan with new versions."""
        job, before = plan.job, plan.versions.data
        checks.check_size(job, self._count_gpus(), lambda *_: name, findings)
        check_shell_has_secrets(job, lambda *_: name, findings)
        if job.code and not is_intact(Path(job.code)):
            findings.refuse(name, f"Its snapshot {job.code} is gone or was edited. Submit it anew.")
        # An asset or a model keeps its name, though the record has the path of its copy.
        versions = data_versions(job) | {key: v for key, v in before.items() if v and is_remote(v)}
        for key, data in job.data_inputs.items():
            if not is_remote(data.path) and not Path(data.path).exists():
                findings.refuse(name, f"Input '{key}' is no longer at {data.path}. Put it back.")
            elif key in before and versions[key] != before[key]:
                findings.warn(name, f"Input '{key}' at {data.path} has changed since that run.")
        return Plan(job, plan.versions.model_copy(update={"data": versions}))

    def get(self, name: str, *, detailed: bool = False) -> Run:
        """Return a job's run. With `detailed`, a running job's metrics so far are read too."""
        run = finish_if_abandoned(JobFolder.named(self.home, name))
        if detailed and run.mlflow_run_id and not run.status.is_final:
            try:
                run = run.replace(metrics=read_last_values(self.home, run.mlflow_run_id))
            except RefusedError as refused:  # The status matters more.
                warning = f"Its metrics can't be read. {refused.findings[0].message}"
                run = run.replace(warnings=[*run.warnings, warning])
        return run

    def links(self) -> LocalLinks:
        return LocalLinks(self.home)

    def how_node_was_lost(self, run: Run) -> str | None:
        return how_node_was_lost(run)

    def history(self, run: Run, metrics: Sequence[str]) -> dict[str, list[MetricPoint]]:
        """Return every logged value of each of these metrics."""
        return read_histories(self.home, run.mlflow_run_id, metrics) if run.mlflow_run_id else {}

    def plan_of(self, name: str) -> AnyPlan:
        """Return the plan that a job ran from."""
        return JobFolder.named(self.home, name).plan()

    def files_of(self, part: Plan, aspect: Aspect) -> dict[str, str] | None:
        """Return the SHA-256 of each file of the code or the build context, if it is still kept."""
        if aspect == "code":
            staged = part.job.code
        else:
            build = build_context(part.job)
            staged = build.path if build else None
        if not staged:
            return None
        folder = self.home / "snapshots" / Path(staged).name
        if not is_intact(folder):
            return None
        return {name: file_digest(file) for name, file in all_files(folder).items()}

    def runs(self, findings: Findings) -> Iterator[Run]:
        """Return the jobs, newest first. As on Azure, steps and trials are left out."""
        runs = []
        for folder in JobFolder.all(self.home):
            try:
                runs.append(finish_if_abandoned(folder))
            except RefusedError as refused:
                findings.warn(refused.findings[0].where, refused.findings[0].message)
            except Exception as error:  # Whatever is wrong with one job, the others are listed.
                findings.warn(str(folder.path), f"This job can't be read ({summarise(error)}).")
        top_level = (run for run in runs if not run.parent)
        return iter(sorted(top_level, key=lambda run: run.created, reverse=True))

    def read_log(self, name: str, rank: int, offset: int) -> bytes:
        """Return the next bytes of a rank's log, which are none until the rank has started."""
        file = _log_of(JobFolder.named(self.home, name), rank)
        try:
            if not file.is_file():  # The job may also have put a pipe in its place.
                return b""
            with file.open("rb") as log:
                log.seek(offset)
                return log.read(CHUNK_BYTES)
        except (FileNotFoundError, PermissionError):
            return b""

    def cancel(self, name: str) -> None:
        """Ask a job to stop, without waiting for it."""
        cancel_job(JobFolder.named(self.home, name), CANCELED_ON_REQUEST)

    def download(self, name: str, target: Path, *, named_outputs: bool = True) -> list[Finding]:
        """Copy a job's folder to `target`, and return a warning if we may not read all of it."""
        source = JobFolder.named(self.home, name).path
        if target.resolve().is_relative_to(source):
            raise refusal(str(target), "This is inside the job's own folder. Choose another.")
        _trees.unlock(source)
        names = [entry.name for entry in source.iterdir()]
        unwanted = (*PRIVATE_FILES, ".amlignore", *([] if named_outputs else [NAMED_OUTPUTS]))
        without = {each for pattern in unwanted for each in fnmatch.filter(names, pattern)}
        is_new = not target.exists()
        try:
            unreadable = _trees.copy_tree(source, target, without=without)
        except BaseException:
            if is_new:  # It may be too deep for the caller to remove.
                _trees.remove_tree(target)
            raise
        if not unreadable:
            return []
        message = (
            f"You may not read this, so it wasn't downloaded ({len(unreadable)} in all). "
            "Make yourself its owner, and download the job again."
        )
        return [Finding(Level.WARNING, str(unreadable[0]), message)]


def _log_of(folder: JobFolder, rank: int) -> Path:
    """Return the path of a rank's log. If the plan can't be read, the logs that exist decide."""
    try:
        job = folder.single_plan().job
    except RefusedError:
        of_rank = folder.path / log_name(rank, distributed=True)
        is_alone = rank == 0 and not os.path.lexists(of_rank)
        return folder.path / log_name(rank, distributed=not is_alone)
    ranks = job.layout.ranks
    if not 0 <= rank < ranks:
        raise refusal("--rank", f"{folder.name} has no rank {rank}. Use 0 to {ranks - 1}.")
    return folder.log(job, rank)


def _reap(process: JobProcess) -> None:
    """Wait for a job's process, and until then hold an attached job's standard input open."""
    process.wait()
    if process.stdin:
        process.stdin.close()


def dev_assets() -> Assets:
    """Return the data assets that the dev stack declares, which local jobs can name as inputs.

    The stack file is that of the project around the current folder, or else amlstack's own.
    """
    for folder in (project_folder() or Path.cwd(), PROJECT_FOLDER):
        if (folder / "Pulumi.dev.yaml").is_file():
            declared = read_stack_file("dev", folder, only="data_assets").config.data_assets
            described = {
                name: AssetOutput.describing(each, name) for name, each in declared.items()
            }
            return Assets(described, folder)
    return Assets({}, Path.cwd())
