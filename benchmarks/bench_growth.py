"""Time whole commands at two sizes, of which one is ten times the other.

The baseline is ten times the cost at the small size, so a ratio of 1 means linear growth.
"""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.commands import Cost, amlstack
from benchmarks.files import ENVIRONMENT, write_chain, write_code, write_images
from benchmarks.harness import Sides, benchmark

Work = Callable[[], Cost]


def growth(name: str, small: int, rounds: int = 3) -> Callable[[Callable[[Path, int], Work]], None]:
    """Return a decorator that registers a function which sets up work of a given size."""

    def register(prepare: Callable[[Path, int], Work]) -> None:
        @benchmark(f"growth-{name}", target=1, rounds=rounds)
        def pair(folder: Path) -> Iterator[Sides]:
            facts: dict[str, str] = {}

            def side(size: int, times: int) -> Callable[[], float]:
                own = folder / str(size)
                own.mkdir()
                work = prepare(own, size)

                def run() -> float:
                    cost = work()
                    facts[f"memory at {size:,}"] = f"{cost.megabytes:.0f} MB"
                    return cost.seconds * times

                return run

            yield Sides(side(small, 10), side(small * 10, 1), facts)

    return register


def packing(folder: Path) -> Cost:
    shutil.rmtree(folder / "packed", ignore_errors=True)
    return amlstack("data", "pack", "images", "packed", cwd=folder)


def in_a_new_home(folder: Path, *arguments: str) -> Cost:
    for name in ("snapshots", "reuse"):
        shutil.rmtree(folder / ".amlstack" / name, ignore_errors=True)
    return amlstack("submit", "job.yml", *arguments, cwd=folder)


@growth("images", 13_000)
def images(folder: Path, count: int) -> Work:
    write_images(folder / "images", count, side=64)
    return lambda: packing(folder)


@growth("gigabytes", 1, rounds=1)
def gigabytes(folder: Path, count: int) -> Work:
    write_images(folder / "one", 1, side=512)
    each = (folder / "one" / "class_0" / "0.jpg").stat().st_size
    write_images(folder / "images", count * 10**9 // each + 10, side=512)
    return lambda: packing(folder)


@growth("snapshot-files", 2_000)
def snapshot_files(folder: Path, count: int) -> Work:
    write_code(folder / "src", count)
    (folder / "job.yml").write_text(f"code: src\ncommand: ls\n{ENVIRONMENT}")
    return lambda: in_a_new_home(folder, "--dry-run")


@growth("log-lines", 500_000)
def log_lines(folder: Path, count: int) -> Work:
    line = "epoch 1  step %.0f  loss 0.123456"
    (folder / "job.yml").write_text(f"name: a\ncommand: seq -f '{line}' {count}\n{ENVIRONMENT}")
    amlstack("submit", "job.yml", cwd=folder)
    return lambda: amlstack("logs", "a", cwd=folder)


@growth("steps-planned", 50)
def steps_planned(folder: Path, count: int) -> Work:
    write_chain(folder, count)
    return lambda: in_a_new_home(folder, "--dry-run")


@growth("steps-run", 2, rounds=1)
def steps_run(folder: Path, count: int) -> Work:
    write_chain(folder, 1)
    in_a_new_home(folder)  # to make MLflow's database
    write_chain(folder, count)
    return lambda: in_a_new_home(folder)


@growth("stored-jobs", 500)
def stored_jobs(folder: Path, count: int) -> Work:
    (folder / "job.yml").write_text(f"name: a\ncommand: ls\n{ENVIRONMENT}")
    amlstack("submit", "job.yml", cwd=folder)
    jobs = folder / ".amlstack" / "jobs"
    for number in range(count - 1):
        shutil.copytree(jobs / "a", jobs / f"a{number}")
    return lambda: amlstack("list", cwd=folder)
