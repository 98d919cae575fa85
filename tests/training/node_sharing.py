"""Two nodes of two ranks read an archive and fill the cache, and record the work that they do.

The ranks are forked from this process, which imports torch once for them all.
"""

import contextlib
import json
import multiprocessing
import os
import signal
import sys
import traceback
from pathlib import Path

import numpy as np
import torch.distributed as dist
from torch.utils.data import DataLoader

from amlstack_runtime import Topology, wait_for_gloo
from training.data import _node, loading
from training.errors import TrainingError

TOP = Path.cwd()
ALL_HERE = multiprocessing.get_context("fork").Barrier(4, timeout=120)
IMAGE_BYTES = 8 + 3 * 40 * 32


def record(event, node):
    with (TOP / "events").open("a") as file:
        file.write(json.dumps([event, node]) + "\n")


class Counting:
    """A transform that records each decoding."""

    def __init__(self, node):
        self.node = node

    def load(self, data):
        record("decode", self.node)
        return np.frombuffer(data.ljust(IMAGE_BYTES)[: IMAGE_BYTES - 8], "uint8").reshape(32, 40, 3)

    def augment(self, pixels):
        return pixels.copy()


def share(rank, node, others_gone):
    splits = loading.read_splits(TOP / "data.zip", 0.25, 0)
    count = len(splits.train.names)
    # A rank has room for half of the images, and the first has none.
    room = (count if rank == 1 else count // 2 * bool(rank)) * IMAGE_BYTES
    images = loading.ImageDataset(
        splits.train, splits.classes, Counting(node), cache_bytes=room, share_cache=True
    )
    ALL_HERE.wait()
    if rank == 0:
        record("measured", None)
        record("named", sorted(map(str, TOP.glob("**/pixels-*"))))
    for epoch in range(2):  # each rank gets the half that its neighbour had
        ALL_HERE.wait()
        keys = [(epoch, index) for index in range((rank + epoch) % 2, count, 2)]
        loader = DataLoader(
            images, None, sampler=keys, num_workers=1, multiprocessing_context="fork"
        )
        for (_, index), (pixels, _) in zip(keys, loader, strict=True):
            assert pixels.numpy().tobytes().startswith(splits.train.read(index))
    ALL_HERE.wait()
    if rank == 0:
        others_gone.read()
        record("read at the end", len([splits.val.read(index) for index in range(3)]))


def fail(rank, node, others_gone):
    try:
        loading.open_data(TOP / "broken.zip")
    except TrainingError as error:
        record("refused", str(error)[:25])


def die(rank, node, others_gone):
    unpack = loading.unpack

    def die_if_first(archive, target):
        with contextlib.suppress(FileExistsError):
            (TOP / "died").touch(exist_ok=False)
            (target / "half").mkdir(parents=True)
            os.kill(os.getpid(), signal.SIGKILL)
        unpack(archive, target)

    loading.unpack = die_if_first
    record("found", sorted(each.name for each in loading.open_data(TOP / "data.zip").iterdir()))


def run_rank(scenario, rank, others_gone):
    node = rank // 2
    os.environ.update(Topology(rank, 4, rank % 2, node).torch_env())
    os.chdir(TOP / "work")  # even nodes that share a folder are told apart
    dist.init_process_group(
        "gloo", f"file://{TOP}/store-{scenario.__name__}", rank=rank, world_size=4
    )
    unpack, gather = loading.unpack, _node.gather
    if scenario is not share:
        # A rank that ends could break a collective that another has yet to leave.
        _node.gather = lambda own: (gather(own), ALL_HERE.wait())[0]
    loading.unpack = lambda *paths: (record("unpack", node), unpack(*paths))
    scenario(rank, node, others_gone)
    wait_for_gloo()
    _node.leave_folders()  # a forked process runs no exit handlers


def run(scenario):
    """Run four ranks, and return their statuses. The first can wait for the end of the others."""
    reader, writer = os.pipe()
    ranks = []
    for rank in range(4):
        ranks.append(os.fork())
        if not ranks[-1]:
            try:
                if rank == 0:
                    os.close(writer)
                run_rank(scenario, rank, os.fdopen(reader))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
    os.close(writer)
    return sorted(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in ranks)


if __name__ == "__main__":
    results = {}
    for scenario in (share, fail, die):
        statuses = run(scenario)
        events = [json.loads(line) for line in (TOP / "events").read_text().splitlines()]
        (TOP / "events").unlink()
        left = sorted(each.name for each in (TOP / "work").iterdir())
        results[scenario.__name__] = {"statuses": statuses, "events": events, "left": left}
    os.chdir(TOP / "work")
    results["alone"] = str(loading.open_data(TOP / "data.zip"))
    json.dump(results, sys.stdout)
