"""What a developer waits for on this machine."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import amlstack, python
from benchmarks.files import ENVIRONMENT, write_code
from benchmarks.harness import Sides, benchmark, seconds
from jobs.findings import Findings
from jobs.plan._files.snapshots import stage
from jobs.plan._files.tree import select_files

JOB = f"code: src\ncommand: python nothing.py\n{ENVIRONMENT}"


def write_job(folder: Path) -> None:
    (folder / "src").mkdir()
    (folder / "src" / "nothing.py").touch()
    (folder / "job.yml").write_text(
        JOB + "distribution: {type: pytorch}\nresources: {instance_count: 2}"
    )


@benchmark("empty-job", target=1)
def empty_job(folder: Path) -> Iterator[Sides]:
    write_job(folder)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    first = amlstack("submit", "job.yml", cwd=folder)
    yield Sides(
        lambda: python(*torchrun, "src/nothing.py", cwd=folder).seconds,
        lambda: amlstack("submit", "job.yml", cwd=folder).seconds,
        {"a project's first job, which also makes MLflow's database": f"{first.seconds:.1f} s"},
    )


@benchmark("check", target=4)
def check(folder: Path) -> Iterator[Sides]:
    write_job(folder)
    yield Sides(
        lambda: (
            python("-c", "import azure.ai.ml as ml; ml.load_job('job.yml')", cwd=folder).seconds
        ),
        lambda: amlstack("check", "job.yml", cwd=folder).seconds,
    )


@benchmark("snapshot", target=20)
def snapshot(folder: Path) -> Iterator[Sides]:
    """Compare the SDK's hashing of a project with our snapshot, which also copies the files."""
    from azure.ai.ml._utils._asset_utils import get_content_hash, get_ignore_file

    project, home = folder / "project", folder / "home"
    write_code(project, 200)
    write_code(project / "ignored", 50_000)
    (project / ".gitignore").write_text("ignored/\n")

    def ours() -> float:
        shutil.rmtree(home, ignore_errors=True)
        return seconds(lambda: stage(select_files(project, "code", Findings()), home))

    yield Sides(lambda: seconds(lambda: get_content_hash(project, get_ignore_file(project))), ours)
