"""The back end of the `local` stack."""

import functools
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from amlstack_runtime.hardware import visible_gpus
from jobs.backend import Run, Status
from jobs.findings import Findings, RefusedError, refusal
from jobs.local import checks
from jobs.local.ending import finish_if_abandoned
from jobs.local.processes import start_module
from jobs.local.store import JobFolder, Record, now
from jobs.plan.plan import Plan
from jobs.plan.planner import Draft, data_versions
from jobs.plan.snapshots import is_intact
from jobs.spec.job import Job, is_remote

_LOG_CHUNK_BYTES = 2**20


class LocalBackend:
    stack = "local"

    def __init__(self, home: Path) -> None:
        self.home = home
        # Holding these keeps each attached supervisor's standard input open while we live.
        self._supervisors: list[subprocess.Popen[bytes]] = []

    @functools.cached_property
    def _gpus(self) -> int:
        return len(visible_gpus())

    def gpus_per_node(self, job: Job) -> int:
        return self._gpus // job.nodes

    def check(self, draft: Draft, findings: Findings, *, dry_run: bool) -> None:
        where = draft.document.where
        checks.check_size(draft.job, self._gpus, where, findings)
        checks.check_runnable(draft.job, where, findings.warn if dry_run else findings.refuse)
        if not findings.refused:
            checks.note_differences(draft.job, where, findings)

    def submit(self, plan: Plan, *, detach: bool) -> Run:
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
            folder.write(Record(run=run, job=plan.job.to_data(), token=secrets.token_hex(16)))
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

    def plan_to_repeat(self, name: str, findings: Findings) -> Plan:
        plan = JobFolder.named(self.home, name).plan()
        job = plan.job
        checks.check_size(job, self._gpus, lambda *_: name, findings)
        if job.code and not is_intact(Path(job.code)):
            findings.refuse(name, f"Its snapshot {job.code} is gone or was edited. Submit it anew.")
        versions = data_versions(job)
        for key, data in job.data_inputs.items():
            if not is_remote(data.path) and not Path(data.path).exists():
                findings.refuse(name, f"Input '{key}' is no longer at {data.path}. Put it back.")
            elif versions[key] != plan.versions.data[key]:
                findings.warn(name, f"Input '{key}' at {data.path} has changed since that run.")
        return Plan(
            job=job.replace(name=None), versions=plan.versions.model_copy(update={"data": versions})
        )

    def get(self, name: str, *, live_metrics: bool = False) -> Run:
        folder = JobFolder.named(self.home, name)
        run = finish_if_abandoned(folder)
        if live_metrics and run.mlflow_run_id and not run.status.is_final:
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
                return log.read(_LOG_CHUNK_BYTES)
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
    ranks = job.nodes * job.processes_per_node
    if not 0 <= rank < ranks:
        raise refusal("--rank", f"{folder.name} has no rank {rank}. Use 0 to {ranks - 1}.")
    return folder.log(job, rank)
