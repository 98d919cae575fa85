"""Run the two sides of a comparison in turn, so that both meet the same machine."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Side = Callable[[], float]  # does the work once, and returns its cost


@dataclass(frozen=True)
class Sides:
    baseline: Side
    ours: Side
    facts: dict[str, Any] = field(default_factory=dict)  # the sides may add to it as they run


@dataclass(frozen=True)
class Benchmark:
    name: str
    prepare: Callable[[Path], AbstractContextManager[Sides]]  # given an empty folder
    unit: str  # of the cost
    target: float  # the baseline's cost over ours
    rounds: int


BENCHMARKS: list[Benchmark] = []


def benchmark(
    name: str, *, unit: str = "s", target: float, rounds: int = 5
) -> Callable[[Callable[[Path], Iterator[Sides]]], None]:
    """Return a decorator that registers a function which sets up, yields sides, and cleans up."""

    def register(prepare: Callable[[Path], Iterator[Sides]]) -> None:
        BENCHMARKS.append(Benchmark(name, contextlib.contextmanager(prepare), unit, target, rounds))

    return register


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    work()
    return clock() - start


def measure(each: Benchmark, folder: Path, rounds: int | None = None) -> dict[str, Any]:
    costs: dict[str, list[float]] = {"baseline": [], "ours": []}
    with each.prepare(folder) as sides:
        for number in range(rounds or each.rounds):
            for side in sorted(costs, reverse=bool(number % 2)):  # neither is always the warm one
                costs[side].append(getattr(sides, side)())
    spreads = {
        side: {"median": statistics.median(values), "min": min(values), "max": max(values)}
        for side, values in costs.items()
    }
    ratio = spreads["baseline"]["median"] / spreads["ours"]["median"]
    result = {"name": each.name, "unit": each.unit, "rounds": len(costs["ours"]), **spreads}
    return result | {"ratio": ratio, "target": each.target, "facts": sides.facts}
