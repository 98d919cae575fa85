"""Whole commands beside the same commands of the release, each side in a project of its own."""

import compileall
import functools
import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.commands import python
from benchmarks.files import ENVIRONMENT, write_chain
from benchmarks.harness import Sides, benchmark
from tests.released.source import extract_release

REPOSITORY = Path(__file__).parents[1]
CHILDREN = 20
SWEEP = {
    "type": "sweep",
    "sampling_algorithm": "grid",
    "search_space": {"n": {"type": "choice", "values": list(range(CHILDREN))}},
    "objective": {"goal": "minimize", "primary_metric": "loss"},
    "limits": {"max_total_trials": CHILDREN, "max_concurrent_trials": 2},
    "trial": {"command": "echo ${{search_space.n}}", "environment": {"image": "python"}},
}
LOG_CURVES = """
import mlflow
for step in range(200):
    mlflow.log_metrics({f"loss_{n}": n / (step + 1) for n in range(1, 9)}, step)
"""


class Project:
    """A folder in which the commands of one version of amlstack run."""

    def __init__(self, folder: Path, source: Path) -> None:
        self.folder, self._variables = folder, {"PYTHONPATH": str(source)}
        folder.mkdir()
        is_loaded = f"import jobs; assert jobs.__path__ == [{str(source / 'jobs')!r}]"
        python("-c", is_loaded, cwd=folder, variables=self._variables)
        # A project's first job makes MLflow's database, which no later one pays for.
        (folder / "job.yml").write_text(f"command: ls\n{ENVIRONMENT}")
        self.amlstack("submit", "job.yml")

    def amlstack(self, *arguments: str, status: int = 0) -> float:
        """Run a command, and return how many seconds it took."""
        command = ("-m", "jobs", *arguments)
        return python(*command, cwd=self.folder, variables=self._variables, status=status).seconds


def compare(folder: Path, prepare: Callable[[Project], Callable[[], float]]) -> Sides:
    """Return the sides that `prepare` makes of a project of the release and of one of ours."""
    release = folder / "release"
    extract_release(release)
    compileall.compile_dir(release, quiet=1)
    return Sides(
        prepare(Project(folder / "theirs", release)), prepare(Project(folder / "ours", REPOSITORY))
    )


@benchmark("release-pipeline", target=4, rounds=2)
def pipeline(folder: Path) -> Iterator[Sides]:
    """Each step needs the one before it, and none is reused."""

    def submit(project: Project) -> float:
        shutil.rmtree(project.folder / ".amlstack" / "reuse", ignore_errors=True)
        write_chain(project.folder, CHILDREN)
        return project.amlstack("submit", "job.yml")

    yield compare(folder, lambda project: functools.partial(submit, project))


@benchmark("release-sweep", target=4, rounds=2)
def sweep(folder: Path) -> Iterator[Sides]:
    """Two trials run at a time. They log no metric, so the sweep ends as Failed on both sides."""

    def submit(project: Project) -> float:
        jobs = project.folder / ".amlstack" / "jobs"
        before = set(jobs.iterdir())
        (project.folder / "job.yml").write_text(json.dumps(SWEEP))
        seconds = project.amlstack("submit", "job.yml", status=1)
        runs = [json.loads((new / "job.json").read_text()) for new in set(jobs.iterdir()) - before]
        if sum(each["run"]["status"] == "Completed" for each in runs) != CHILDREN:
            raise RuntimeError(f"Not all of the sweep's {CHILDREN} trials completed.")
        return seconds

    yield compare(folder, lambda project: functools.partial(submit, project))


@benchmark("release-show", target=4, rounds=7)
def show(folder: Path) -> Iterator[Sides]:
    """The job has eight curves of 200 points each."""

    def prepare(project: Project) -> Callable[[], float]:
        (project.folder / "src").mkdir()
        (project.folder / "src" / "log.py").write_text(LOG_CURVES)
        job = f"name: curves\ncode: src\ncommand: python log.py\n{ENVIRONMENT}"
        (project.folder / "job.yml").write_text(job)
        project.amlstack("submit", "job.yml")
        return functools.partial(project.amlstack, "show", "curves")

    yield compare(folder, prepare)


@benchmark("release-quickstart", target=1, rounds=5)
def quickstart(folder: Path) -> Iterator[Sides]:
    """Ours is watched and monitored, as by default. The release has neither."""
    yield compare(folder, lambda project: functools.partial(project.amlstack, "submit"))
