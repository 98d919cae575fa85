"""What `Checkpoints` costs, beside `torch.save` and `torch.load`.

Ours copies the state, computes a checksum and calls fsync, and on loading checks the checksum.
`torch.save` writes to the page cache with no fsync, and `torch.load` checks nothing.
"""

import multiprocessing
import statistics
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from amlstack_runtime.hardware import usable_cores
from benchmarks.harness import Sides, benchmark

_MODULE = "benchmarks.checkpointing"
_LAYERS, _WIDTH = 80, 1020  # With AdamW's two averages, these linear layers take 1.0 GB.
_GIGABYTES = 3 * 4 * _LAYERS * _WIDTH * (_WIDTH + 1) / 1e9


def _run(function: str, *arguments: object) -> Any:
    """Call a function of `checkpointing` in a fresh process that has already imported torch."""
    from benchmarks import checkpointing

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([_MODULE])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(getattr(checkpointing, function), *arguments).result()


def _save(side: str, folder: Path) -> Any:
    with tempfile.TemporaryDirectory(dir=folder) as empty:
        return _run("save", side, Path(empty), _LAYERS, _WIDTH)


def _load(side: str, folder: Path) -> Any:
    return _run("load", side, folder, _LAYERS, _WIDTH)


@benchmark("checkpoint-save-cpu", unit="s of CPU", target=0.5)
def save_cpu(folder: Path) -> Iterator[Sides]:
    """Each side saves 1 GB for the first time in its process, so ours has no memory to reuse."""
    yield Sides(
        lambda: _save("torch", folder).cpu_seconds, lambda: _save("ours", folder).cpu_seconds
    )


@benchmark("checkpoint-load-cpu", unit="s of CPU", target=0.5, rounds=3)
def load_cpu(folder: Path) -> Iterator[Sides]:
    """Each side reads 1 GB from the page cache, and gives it to `load_state_dict`."""
    for side in ("torch", "ours"):
        _run("save", side, folder, _LAYERS, _WIDTH)
    _load("ours", folder)  # Our writer keeps its file out of the cache.
    yield Sides(
        lambda: _load("torch", folder).cpu_seconds, lambda: _load("ours", folder).cpu_seconds
    )


@benchmark("checkpoint-save-memory", unit="GB", target=1 / 1.2, rounds=1)
def save_memory(folder: Path) -> Iterator[Sides]:
    """The baseline is the state's size, since a write in the background needs one copy of it."""
    facts = {"torch_save_gb": round(_save("torch", folder).extra_gb, 2)}
    yield Sides(lambda: _GIGABYTES, lambda: _save("ours", folder).extra_gb, facts)


@benchmark("checkpoint-load-memory", unit="GB", target=1 / 1.2, rounds=1)
def load_memory(folder: Path) -> Iterator[Sides]:
    """The baseline is `torch.load`, which takes as much as the state's size."""
    for side in ("torch", "ours"):
        _run("save", side, folder, _LAYERS, _WIDTH)
    yield Sides(lambda: _load("torch", folder).extra_gb, lambda: _load("ours", folder).extra_gb)


@benchmark("checkpoint-time-lost", unit="s", target=3, rounds=3)
def time_lost(folder: Path) -> Iterator[Sides]:
    """The wall time that a loop loses to a checkpoint of ResNet-RS50 and AdamW, of 405 MB.

    It is the call that saves, and whatever the steps then take beyond their usual time until the
    write has ended. Each side trains in one thread and has two cores, so one is free for our
    writer, as on a GPU node. The facts have our figure for a writer that shares the loop's core.
    """
    facts: dict[str, Any] = {}

    def lost(side: str, cores: int = 2) -> float:
        with tempfile.TemporaryDirectory(dir=folder) as empty:
            losses = _run("train", side, Path(empty), usable_cores()[:cores])
        if (side, cores) == ("ours", 2):
            pauses, stalls = zip(*losses, strict=True)
            facts["our_first_pause_s"] = round(pauses[0], 3)
            facts["our_pause_s"] = round(statistics.median(pauses), 3)
            facts["our_stalls_s"] = round(statistics.median(stalls), 3)
        return float(statistics.median(map(sum, losses)))

    facts["ours_on_one_core_s"] = round(lost("ours", cores=1), 3)
    yield Sides(lambda: lost("torch"), lambda: lost("ours"), facts)
