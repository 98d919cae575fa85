"""The back end of the `local` stack."""

import functools
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from amlstack_runtime.hardware import visible_gpus
from jobs.backend import Run, Status
from jobs.data.assets import Assets, AssetVersion
from jobs.data.cache import materialise
from jobs.findings import Findings, RefusedError, refusal
from jobs.image.building import build_once, plain_image
from jobs.image.engine import RUNNERS, Engine
from jobs.local import checks, conda
from jobs.local.containers import Container
from jobs.local.data import dev_assets
from jobs.local.ending import finish_if_abandoned
from jobs.local.mpirun import Mpirun
from jobs.local.processes import start_module
from jobs.local.store import JobFolder, Record, now
from jobs.local.tasks import distribution_of, tasks_of
from jobs.logs import CHUNK_BYTES
from jobs.plan.counts import on_nodes
from jobs.plan.plan import Plan
from jobs.plan.planner import Draft, data_versions
from jobs.plan.references import Reference
from jobs.plan.snapshots import is_intact
from jobs.progress import Progress
from jobs.spec.job import Job, is_remote


class LocalBackend:
    stack = "local"
    default_job = "quickstart"
    cancels_on_interrupt = True
    longest_poll_seconds = 0.1

    def __init__(
        self,
        home: Path,
        progress: Progress,
        *,
        env: checks.Env = "host",
        preempt_after: float | None = None,
    ) -> None:
        self.home = home
        self._progress = progress
        self._env = env
        self._preempt_after = preempt_after
        # Holding these keeps each attached supervisor's standard input open while we live.
        self._supervisors: list[subprocess.Popen[bytes]] = []

    @functools.cached_property
    def _gpus(self) -> int:
        return len(visible_gpus())

    def gpus_per_node(self, job: Job) -> int:
        return self._gpus // job.nodes

    @functools.cached_property
    def _assets(self) -> Assets:
        return dev_assets()

    def _fetchable(self, job: Job) -> dict[str, AssetVersion]:
        if not any(Reference.parse(data.path) for data in job.data_inputs.values()):
            return {}  # and a mistake in the stack file is then no reason to refuse the job
        return {key: asset for key, asset in self._assets.used_by(job) if asset.declared.source}

    def prepare(self, draft: Draft, findings: Findings, *, dry_run: bool) -> Draft:
        if fetchable := self._fetchable(draft.job):
            draft = self._assets.pin(draft, findings)
        job, where = draft.job, draft.document.where
        checks.check_size(job, self._gpus, where, findings)
        checks.check_runnable(job, fetchable, where, findings.warn if dry_run else findings.refuse)
        if not findings.refused:
            checks.check_environment(job, self._env, where, findings)
            checks.note_differences(job, where, findings)
        return draft

    def _with_local_data(self, job: Job) -> Job:
        inputs = dict(job.inputs)
        for key, asset in self._fetchable(job).items():
            path = materialise(asset, self.home, self._progress)
            inputs[key] = job.data_inputs[key].replace(path=str(path))
        return job.replace(inputs=inputs)

    def _container(self, plan: Plan) -> Container | None:
        if self._env != "container":
            return None
        findings = Findings()  # a plan may come here without `prepare`
        checks.check_environment(plan.job, self._env, lambda *_: "--env container", findings)
        findings.raise_if_refused()
        engine = Engine.find(RUNNERS)
        image = plain_image(plan.job) or build_once(plan, engine, self._progress)
        return Container(program=engine.program, image=image)

    def _conda(self, job: Job) -> Path | None:
        conda_file = conda.conda_file_of(job) if self._env == "conda" else None
        return conda.build_once(conda_file, self._progress) if conda_file else None

    def submit(self, plan: Plan, *, detach: bool, resume: str | None = None) -> Run:
        job, container = self._with_local_data(plan.job), self._container(plan)
        prefix = self._conda(job)
        mpirun = Mpirun.find(prefix) if distribution_of(job) == "mpi" else None
        folder = JobFolder.create(self.home, plan.job)
        run = Run(
            name=folder.name,
            status=Status.STARTING,
            stack=self.stack,
            versions=plan.versions,
            display_name=plan.job.display_name,
            experiment_name=plan.job.experiment_name,
            nodes=plan.job.nodes,
            created=now(),
        )
        folder.supervisor_log.parent.mkdir()
        # Locked before the record exists, and handed on, so that it never looks abandoned.
        with folder.lock() as lock, folder.supervisor_log.open("ab") as log:
            assert lock
            (folder.path / "job.yml").write_text(plan.to_yaml(), encoding="utf-8")
            token = secrets.token_hex(16)
            folder.write(
                Record(
                    run=run,
                    job=job.to_data(),
                    token=token,
                    container=container,
                    conda=prefix,
                    mpirun=mpirun,
                    preempt_after=self._preempt_after,
                    resumes=resume,
                )
            )
            supervisor = start_module(
                "jobs.local.supervisor",
                str(folder.path),
                *([] if detach else ["--attached"]),
                stdin=subprocess.DEVNULL if detach else subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
            )
        self._supervisors.append(supervisor)
        return _located(run, folder)

    def plan_to_repeat(self, name: str, findings: Findings, nodes: int | None = None) -> Plan:
        folder = JobFolder.named(self.home, name)
        plan = folder.plan()
        job = on_nodes(plan.job, nodes)
        record = folder.read()
        self._env = "container" if record.container else "conda" if record.conda else "host"
        checks.check_size(job, self._gpus, lambda *_: name, findings)
        if job.code and not is_intact(Path(job.code)):
            findings.refuse(name, f"Its snapshot {job.code} is gone or was edited. Submit it anew.")
        # A declared asset keeps its name, though the record has the path of its copy.
        named = {key: v for key, v in plan.versions.data.items() if v and is_remote(v)}
        versions = data_versions(job) | named
        for key, data in job.data_inputs.items():
            if not is_remote(data.path) and not Path(data.path).exists():
                findings.refuse(name, f"Input '{key}' is no longer at {data.path}. Put it back.")
            elif versions[key] != plan.versions.data[key]:
                findings.warn(name, f"Input '{key}' at {data.path} has changed since that run.")
        return Plan(
            job=job.replace(name=None), versions=plan.versions.model_copy(update={"data": versions})
        )

    def get(self, name: str, *, detailed: bool = False) -> Run:
        folder = JobFolder.named(self.home, name)
        run = finish_if_abandoned(folder)
        if detailed and run.mlflow_run_id and not run.status.is_final:
            from jobs.local.tracking import Tracker

            run = run.model_copy(update={"metrics": Tracker(self.home).metrics(run.mlflow_run_id)})
        return _located(run, folder)

    def runs(self, findings: Findings) -> Iterator[Run]:
        runs = []
        for folder in JobFolder.all(self.home):
            try:
                runs.append(_located(finish_if_abandoned(folder), folder))
            except RefusedError as refused:
                findings.warn(refused.findings[0].where, refused.findings[0].message)
        return iter(sorted(runs, key=lambda run: run.created, reverse=True))

    def read_log(self, name: str, rank: int, offset: int) -> bytes:
        try:
            with _log_file(JobFolder.named(self.home, name), rank).open("rb") as log:
                log.seek(offset)
                return log.read(CHUNK_BYTES)
        except FileNotFoundError:  # not started yet
            return b""

    def cancel(self, name: str) -> None:
        JobFolder.named(self.home, name).cancel_request.touch()

    def download(self, name: str, target: Path) -> None:
        source = JobFolder.named(self.home, name).path
        if target.resolve().is_relative_to(source):
            raise refusal(str(target), "This is inside the job's own folder. Choose another.")

        def bookkeeping(parent: str, names: list[str]) -> list[str]:
            return [name for name in names if name.startswith(".") and Path(parent) == source]

        shutil.copytree(source, target, symlinks=True, ignore=bookkeeping, dirs_exist_ok=True)


def _located(run: Run, folder: JobFolder) -> Run:
    return run.model_copy(update={"dir": str(folder.path)})


@functools.cache  # asked many times a second while a log is followed
def _log_file(folder: JobFolder, rank: int) -> Path:
    job = folder.plan().job
    ranks = len(tasks_of(job))
    if not 0 <= rank < ranks:
        raise refusal("--rank", f"{folder.name} has no rank {rank}. Use 0 to {ranks - 1}.")
    return folder.log(job, rank)
