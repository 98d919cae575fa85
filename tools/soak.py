"""Kill training at seeded random moments, and compare its weights with an unbroken run's.

    python -m tools.soak [--kills 50] [--seed 0] [--ranks 2] [-- TRAINER'S FLAGS]

Each run is killed several times, since starting takes longer than training does.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from amlstack_runtime import Topology
from jobs.local._nodes.machine import reserved_port

DATA = Path(__file__).parents[1] / "jobs" / "builtin" / "fashion-mnist"
# A checkpoint is written as often as possible, so that many kills land in a save.
OPTIONS = ("--model=test_resnet", "--image-size=16", "--lr=0.01", "--checkpoint-seconds=0")
KILLS_A_RUN = 10


class Ranks:
    """Training on several ranks, each in a fresh working folder. Leaving the block kills them."""

    def __init__(
        self, arguments: Sequence[object], folder: Path, count: int, env: Mapping[str, str]
    ) -> None:
        self._log = folder / "log"
        self._open = ExitStack()
        self.processes: list[subprocess.Popen[bytes]] = []
        folder.mkdir(exist_ok=True)
        self._log.write_text("")
        port = self._open.enter_context(reserved_port())
        log = self._open.enter_context(self._log.open("a"))
        command = [
            sys.executable,
            "-u",
            *map(str, arguments),
            f"--checkpoints={folder}/checkpoints",
        ]
        for rank in range(count):
            cwd = folder / f"node{rank}"
            shutil.rmtree(cwd, ignore_errors=True)
            cwd.mkdir()
            rank_variables = Topology(rank, count, 0, rank, master_port=port).torch_env()
            variables = {
                **os.environ,
                **rank_variables,
                **env,
                "OMP_NUM_THREADS": "1",
                "GLOO_SOCKET_IFNAME": "lo",
            }
            self.processes.append(
                subprocess.Popen(command, cwd=cwd, env=variables, stdout=log, stderr=log)
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()
        self.wait()
        self._open.close()

    @property
    def log(self) -> str:
        """All that the ranks have printed so far."""
        return self._log.read_text(errors="replace")

    def wait(self) -> list[int]:
        """Wait for all ranks to end, and return their exit codes."""
        return [process.wait() for process in self.processes]

    def wait_until_training(self) -> None:
        """Wait until the trainer has started up, or rank 0 has ended."""
        while "validation images" not in self.log and self.processes[0].poll() is None:
            time.sleep(0.01)


def soak(kills: int, seed: int, count: int, scratch: Path, flags: Sequence[str] = ()) -> bool:
    """Kill training on `count` ranks this many times, and return whether no weight changed."""
    arguments = [
        "-m",
        "training.train",
        *OPTIONS,
        f"--data={DATA}",
        "--epochs=2",
        "--batch-size=50",
        *flags,
    ]
    generator = random.Random(seed)
    torn = resumed = 0

    def finish(folder: Path) -> tuple[bytes, float]:
        """Train to the end, and return the weights and the seconds that training took."""
        with Ranks(arguments, folder, count, {}) as ranks:
            ranks.wait_until_training()
            started = time.monotonic()
            if any(ranks.wait()):
                sys.exit(ranks.log)
        return (folder / "node0/outputs/model.safetensors").read_bytes(), time.monotonic() - started

    expected, seconds = finish(scratch / "unbroken")
    for first in range(0, kills, KILLS_A_RUN):
        folder = scratch / str(first)
        for _ in range(min(KILLS_A_RUN, kills - first)):
            with Ranks(arguments, folder, count, {}) as ranks:
                ranks.wait_until_training()
                time.sleep(generator.uniform(0, 1.6 * seconds / KILLS_A_RUN))
                generator.choice(ranks.processes).kill()
            torn += "is torn" in ranks.log
            resumed += "resumed from" in ranks.log
        same = finish(folder)[0] == expected
        done = min(first + KILLS_A_RUN, kills)
        print(
            f"{done} kills, {resumed} resumes, {torn} past a torn save: "
            f"{'same' if same else 'OTHER'} weights",
            flush=True,
        )
        if not same:
            return False
    return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name, default in (("--kills", 50), ("--seed", 0), ("--ranks", 2)):
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("flags", nargs="*", help="more flags for the trainer, after --")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not soak(args.kills, args.seed, args.ranks, Path(temporary), args.flags))
