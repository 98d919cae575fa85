"""Check a cluster: what each rank runs on, and how fast the ranks exchange data."""

import argparse
import dataclasses
import json
import logging
import os
import socket
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from accelerate import PartialState
from torch.distributed.elastic.multiprocessing.errors import record

from amlstack_runtime import Topology
from training import devices
from training.errors import TrainingError, exit_on_error
from training.options import number
from training.tracking import BackgroundRun

REPEATS = 5
MEGABYTE, GIGABYTE, FLOAT_BYTES = 10**6, 10**9, 4
log = logging.getLogger("training")


@dataclass(frozen=True)
class Rank:
    """One rank's hardware, and the speed of its link to the next rank."""

    rank: int
    node: int
    host: str
    gpu: str | None
    driver: str | None
    to_next_gb_per_second: float


def check_cluster(megabytes: int, output: Path) -> None:
    """Check and time an all-reduce of `megabytes`, and write rank 0's report to `output`."""
    topology = devices.join_world()
    size = topology.world_size
    if size < 2:
        raise TrainingError("One process has nobody to exchange data with. Use --nodes 2 or more.")
    device = PartialState().device
    data = torch.zeros(megabytes * MEGABYTE // FLOAT_BYTES, device=device)

    _check_sum(data, topology)
    latency = _median_seconds(lambda: dist.all_reduce(data[:1]), device)
    seconds = _median_seconds(lambda: dist.all_reduce(data), device)
    ranks: list[Any] = [None] * size
    dist.all_gather_object(ranks, _describe(topology, device, _speed_to_next_rank(data, topology)))

    if topology.is_main:
        rate = data.nbytes / GIGABYTE / seconds
        metrics = {
            "world_size": size,
            "latency_ms": latency * 1000,
            "allreduce_gb_per_second": rate,
            # What each rank sends in a ring, which is the figure to compare with a link's speed.
            "bus_gb_per_second": rate * 2 * (size - 1) / size,
            "slowest_link_gb_per_second": min(rank.to_next_gb_per_second for rank in ranks),
        }
        _report(ranks, metrics, megabytes, output)
    devices.leave_world()


def _check_sum(data: torch.Tensor, topology: Topology) -> None:
    """Raise TrainingError if an all-reduce of `data` gives a wrong sum on this rank."""
    expected = sum(range(1, topology.world_size + 1))
    dist.all_reduce(data.fill_(topology.rank + 1))
    wrong = int((data != expected).sum())
    if wrong:
        raise TrainingError(
            f"Rank {topology.rank} on {socket.gethostname()} got {wrong} wrong sums of "
            f"{len(data)}. Its GPU or its network is faulty: don't train on this node."
        )
    data.zero_()  # zeros stay finite, however often they are summed


def _median_seconds(exchange: Callable[[], object], device: torch.device) -> float:
    times = []
    for _ in range(1 + REPEATS):
        started = time.perf_counter()
        exchange()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])  # the first run also connects and waits for late ranks


def _speed_to_next_rank(data: torch.Tensor, topology: Topology) -> float:
    """Return the speed in GB/s of sending `data` to the next rank and back.

    The pairs take turns, so that a slow node stands out.
    """
    rank, size = topology.rank, topology.world_size
    following, preceding = (rank + 1) % size, (rank - 1) % size

    def ask() -> None:
        dist.send(data, following)
        dist.recv(data, following)

    def answer() -> None:
        dist.recv(data, preceding)
        dist.send(data, preceding)

    for turn in range(size):
        if turn == rank:
            seconds = _median_seconds(ask, data.device)
        elif turn == preceding:
            _median_seconds(answer, data.device)
        PartialState().wait_for_everyone()
    return 2 * data.nbytes / GIGABYTE / seconds


def _describe(topology: Topology, device: torch.device, to_next: float) -> Rank:
    gpu, driver = devices.describe_gpu(device) if device.type == "cuda" else (None, None)
    return Rank(topology.rank, topology.node_rank, socket.gethostname(), gpu, driver, to_next)


def _report(ranks: Sequence[Rank], metrics: dict[str, float], megabytes: int, output: Path) -> None:
    """Write the results to the log, to allreduce.json and to the job's MLflow run."""
    settings = {
        "backend": dist.get_backend(),
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "megabytes": megabytes,
    }
    log.info(", ".join(f"{name} {value}" for name, value in settings.items()))
    for rank in ranks:
        hardware = f"{rank.gpu}, driver {rank.driver}" if rank.gpu else "no GPU"
        log.info(
            f"rank {rank.rank} on node {rank.node} ({rank.host}): {hardware}; "
            f"{rank.to_next_gb_per_second:.2f} GB/s to rank {(rank.rank + 1) % len(ranks)}"
        )
    log.info(
        "all-reduce: {allreduce_gb_per_second:.2f} GB/s, {bus_gb_per_second:.2f} GB/s on the bus, "
        "{latency_ms:.2f} ms for one number".format(**metrics)
    )
    report = settings | metrics | {"ranks": [dataclasses.asdict(rank) for rank in ranks]}
    output.mkdir(parents=True, exist_ok=True)
    (output / "allreduce.json").write_text(json.dumps(report, indent=2) + "\n")
    run_id = os.environ.get("MLFLOW_RUN_ID")
    if run_id:
        run = BackgroundRun(run_id)
        run.log_params(settings)
        run.log_metrics(metrics, step=0)
        run.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--megabytes", type=number(int, 1), default=100, help="the size of one exchange"
    )
    parser.add_argument(
        "--output", type=Path, default=Path("outputs"), help="the folder for the report"
    )
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.setLevel(logging.INFO)
    with exit_on_error():
        record(check_cluster)(**vars(parser.parse_args()))
