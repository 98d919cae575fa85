"""Record a job, and start the process that sees it to its end."""

import secrets
import subprocess
from pathlib import Path
from typing import Any

from jobs.backend import Run, Status
from jobs.local.processes import start_module
from jobs.local.store import JobFolder, Record, now
from jobs.plan.job_file import dump_yaml
from jobs.plan.plan import AnyPlan
from jobs.spec.sweep import SweepJob


def start_job(
    home: Path, plan: AnyPlan, *, attached: bool, parent: str | None = None, **recorded: Any
) -> tuple[JobFolder, subprocess.Popen[bytes]]:
    """`recorded` are fields of its Record. An attached job ends with the process's input."""
    folder, job = JobFolder.create(home, plan.job), plan.job
    run = Run(
        name=folder.name,
        status=Status.STARTING,
        stack="local",
        versions=plan.versions,
        display_name=job.display_name,
        experiment_name=job.experiment_name,
        nodes=max(part.job.nodes for part in plan.parts.values()),
        created=now(),
        type=plan.kind,
        parent=parent,
        primary_metric=job.objective.primary_metric if isinstance(job, SweepJob) else None,
    )
    stored = plan.to_stored()
    record = Record(
        run=run,
        job=stored["job"],
        steps=stored.get("steps", {}),
        token=secrets.token_hex(16),
        **recorded,
    )
    folder.supervisor_log.parent.mkdir()
    # Locked before the record exists, and handed on, so that it never looks abandoned.
    with folder.lock() as lock, folder.supervisor_log.open("ab") as log:
        assert lock
        (folder.path / "job.yml").write_text(dump_yaml(plan.to_data()), encoding="utf-8")
        folder.write(record)
        process = start_module(
            f"jobs.local.{'supervisor' if plan.kind == 'command' else 'conductor'}",
            str(folder.path),
            *(["--attached"] if attached else []),
            stdin=subprocess.PIPE if attached else subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
        )
    return folder, process
