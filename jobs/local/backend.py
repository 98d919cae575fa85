"""The back end of the `local` stack."""

import functools
import shutil
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from amlstack_runtime.hardware import visible_gpus
from infra.outputs import AssetOutput
from jobs.backend import Aspect, MetricPoint, Run
from jobs.data.assets import Assets, AssetVersion
from jobs.data.cache import materialise
from jobs.findings import Findings, RefusedError, refusal
from jobs.image.building import build_context, build_once, plain_image
from jobs.image.engine import RUNNERS, Engine
from jobs.local import checks
from jobs.local._environments import conda
from jobs.local._environments.containers import Container
from jobs.local._environments.mpirun import Mpirun
from jobs.local._lifecycle import finish_if_abandoned, start_job
from jobs.local.store import NAMED_OUTPUTS, JobFolder, Setup
from jobs.logs import CHUNK_BYTES
from jobs.plan._files.snapshots import file_digest, is_intact
from jobs.plan._files.tree import all_files
from jobs.plan.counts import on_nodes
from jobs.plan.plan import AnyPlan, Env, Plan
from jobs.plan.planner import AnyDraft, Draft
from jobs.plan.references import Reference
from jobs.plan.staging import data_versions, with_versions_variable
from jobs.progress import Progress
from jobs.shipped import PROJECT_FOLDER
from jobs.spec.job import BaseJob, CommandJob, is_remote
from jobs.stacks.project import project_folder, read_stack_file


class LocalBackend:
    stack = "local"
    default_job = "quickstart"
    cancels_on_interrupt = True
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
    ) -> None:
        self.home = home
        self._progress = progress
        self._env = env
        self._preempt_after = preempt_after
        self._preempt_on = preempt_on

    @functools.cached_property
    def _gpus(self) -> int:
        return len(visible_gpus())

    @property
    def builds_images(self) -> bool:
        return self._env == "container"

    def gpus_per_node(self, job: BaseJob) -> int:
        return self._gpus // job.nodes

    @functools.cached_property
    def _assets(self) -> Assets:
        return dev_assets()

    def _fetchable(self, job: BaseJob) -> dict[str, AssetVersion]:
        if not any(Reference.parse(data.path) for data in job.data_inputs.values()):
            return {}  # and a mistake in the stack file is then no reason to refuse the job
        return {key: asset for key, asset in self._assets.used_by(job) if asset.declared.source}

    def prepare(self, draft: AnyDraft, findings: Findings, *, dry_run: bool) -> AnyDraft:
        return draft.map_jobs(lambda _, part: self._prepare_part(part, findings, dry_run))

    def _prepare_part(self, draft: Draft, findings: Findings, dry_run: bool) -> Draft:
        if fetchable := self._fetchable(draft.job):
            draft = self._assets.pin(draft, findings)
        checks.check_runnable(draft, fetchable, findings.warn if dry_run else findings.refuse)
        job, where = draft.job, draft.document.where
        checks.check_size(job, self._gpus, where, findings)
        if not findings.refused and isinstance(job, CommandJob):
            checks.check_environment(job, self._env, where, findings)
            checks.note_differences(job, where, findings)
        return draft

    def _with_local_data(self, plan: Plan) -> Plan:
        inputs = dict(plan.job.inputs)
        for key, asset in self._fetchable(plan.job).items():
            path = materialise(asset, self.home, self._progress)
            inputs[key] = plan.job.data_inputs[key].replace(path=str(path))
        return plan.with_job(inputs=inputs)

    def _set_up(self, plan: Plan) -> Setup:
        env = plan.local_env or self._env
        if env == "container":
            findings = Findings()  # a plan that is repeated comes here without `prepare`
            checks.check_environment(plan.job, env, lambda *_: "--env container", findings)
            findings.raise_if_refused()
            engine = Engine.find(RUNNERS)
            image = plain_image(plan.job) or build_once(plan, engine, self._progress)
            return Setup(container=Container(program=engine.program, image=image))
        conda_file = conda.conda_file_of(plan.job) if env == "conda" else None
        prefix = conda.build_once(conda_file, self._progress) if conda_file else None
        is_mpi = plan.job.layout.distribution == "mpi"
        return Setup(conda=prefix, mpirun=Mpirun.find(prefix) if is_mpi else None)

    def submit(self, plan: AnyPlan, *, detach: bool, resume: str | None = None) -> Run:
        # For all steps now, so that none fails for its data or its image after hours.
        plan = plan.map_jobs(lambda _, part: self._with_local_data(part))
        if isinstance(plan, Plan):
            setups = self._set_up(plan).to_record(plan)
        else:
            setups = {"setups": {name: self._set_up(step) for name, step in plan.steps.items()}}
        folder, process = start_job(
            self.home,
            plan,
            attached=not detach,
            preempt_after=self._preempt_after,
            preempt_on=self._preempt_on,
            resumes=resume,
            **setups,
        )
        # The thread reaps the process. Until then it holds an attached job's standard input open.
        threading.Thread(target=process.wait, daemon=True).start()
        return folder.read().run.located(folder.path)

    def plan_to_repeat(self, name: str, findings: Findings, nodes: int | None = None) -> AnyPlan:
        folder = JobFolder.named(self.home, name)
        setups = [record := folder.read(), *record.setups.values()]
        env: Env | None = None
        if any(setup.container for setup in setups):
            env = "container"
        elif any(setup.conda for setup in setups):
            env = "conda"
        plan = on_nodes(folder.plan(), nodes).with_job(name=None)
        plan = plan.map_jobs(lambda _, each: self._as_it_is_now(each, name, findings))
        return with_versions_variable(plan.map_jobs(lambda _, each: replace(each, local_env=env)))

    def _as_it_is_now(self, plan: Plan, name: str, findings: Findings) -> Plan:
        job, before = plan.job, plan.versions.data
        checks.check_size(job, self._gpus, lambda *_: name, findings)
        if job.code and not is_intact(Path(job.code)):
            findings.refuse(name, f"Its snapshot {job.code} is gone or was edited. Submit it anew.")
        # A declared asset keeps its name, though the record has the path of its copy.
        versions = data_versions(job) | {key: v for key, v in before.items() if v and is_remote(v)}
        for key, data in job.data_inputs.items():
            if not is_remote(data.path) and not Path(data.path).exists():
                findings.refuse(name, f"Input '{key}' is no longer at {data.path}. Put it back.")
            elif key in before and versions[key] != before[key]:
                findings.warn(name, f"Input '{key}' at {data.path} has changed since that run.")
        return Plan(job, plan.versions.model_copy(update={"data": versions}))

    def get(self, name: str, *, detailed: bool = False) -> Run:
        folder = JobFolder.named(self.home, name)
        run = finish_if_abandoned(folder)
        if detailed and run.mlflow_run_id and not run.status.is_final:
            from jobs.local._tracking.tracker import Tracker

            run = run.model_copy(update={"metrics": Tracker(self.home).metrics(run.mlflow_run_id)})
        return run

    def history(self, run: Run, metrics: Sequence[str]) -> dict[str, list[MetricPoint]]:
        from jobs.local._tracking.tracker import Tracker

        tracker, run_id = Tracker(self.home), run.mlflow_run_id
        return {name: tracker.history(run_id, name) for name in metrics} if run_id else {}

    def plan_of(self, name: str) -> AnyPlan:
        return JobFolder.named(self.home, name).plan()

    def files_of(self, part: Plan, aspect: Aspect) -> dict[str, str] | None:
        build = build_context(part.job)
        staged = part.job.code if aspect == "code" else build and build.path
        if not staged or not is_intact(folder := self.home / "snapshots" / Path(staged).name):
            return None
        return {name: file_digest(file) for name, file in all_files(folder).items()}

    def runs(self, findings: Findings) -> Iterator[Run]:
        runs = []
        for folder in JobFolder.all(self.home):
            try:
                runs.append(finish_if_abandoned(folder))
            except RefusedError as refused:
                findings.warn(refused.findings[0].where, refused.findings[0].message)
        on_top = (run for run in runs if not run.parent)  # as on Azure
        return iter(sorted(on_top, key=lambda run: run.created, reverse=True))

    def read_log(self, name: str, rank: int, offset: int) -> bytes:
        try:
            with _log_file(JobFolder.named(self.home, name), rank).open("rb") as log:
                log.seek(offset)
                return log.read(CHUNK_BYTES)
        except FileNotFoundError:  # not started yet
            return b""

    def cancel(self, name: str) -> None:
        JobFolder.named(self.home, name).request_cancel("It was canceled on request.")

    def download(self, name: str, target: Path, *, named_outputs: bool = True) -> None:
        source = JobFolder.named(self.home, name).path
        if target.resolve().is_relative_to(source):
            raise refusal(str(target), "This is inside the job's own folder. Choose another.")

        def left_out(parent: str, names: list[str]) -> list[str]:
            unwanted = (".",) if named_outputs else (".", NAMED_OUTPUTS)
            return [name for name in names if name.startswith(unwanted) and Path(parent) == source]

        shutil.copytree(source, target, symlinks=True, ignore=left_out, dirs_exist_ok=True)


@functools.cache  # asked many times a second while a log is followed
def _log_file(folder: JobFolder, rank: int) -> Path:
    job = folder.single_plan().job
    ranks = job.layout.ranks
    if not 0 <= rank < ranks:
        raise refusal("--rank", f"{folder.name} has no rank {rank}. Use 0 to {ranks - 1}.")
    return folder.log(job, rank)


def dev_assets() -> Assets:
    """Those of the project around the current folder, or else amlstack's own."""
    for folder in (project_folder() or Path.cwd(), PROJECT_FOLDER):
        if (folder / "Pulumi.dev.yaml").is_file():
            declared = read_stack_file("dev", folder, only="data_assets").config.data_assets
            described = {
                name: AssetOutput.describing(each, name) for name, each in declared.items()
            }
            return Assets(described, folder)
    return Assets({}, Path.cwd())
