"""Save and load checkpoints with torch and with amlstack. Each function needs a fresh process."""

import gc
import os
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from torch import nn

from amlstack_runtime.checkpoints import Checkpoints
from benchmarks.harness import seconds

_TORCH_FILE = "torch.pt"
_SAVES_IN_A_LOOP, _QUIET_STEPS = 5, 3


class Cost(NamedTuple):
    cpu_seconds: float  # of all threads, in the kernel too
    extra_gb: float  # how far the process's resident memory rose at its peak


class Loss(NamedTuple):
    """The seconds that a loop lost to one checkpoint."""

    pause: float  # in the call that saves
    stalls: float  # by which the steps after it took longer than usual


def save(side: str, folder: Path, layers: int, width: int) -> Cost:
    """Save a trained model and its optimizer once, and wait until the file is written."""
    parts = _linear_layers(layers, width)
    for weight in parts["model"].parameters():
        weight.grad = torch.ones_like(weight)
    parts["optimizer"].step()

    def ours() -> None:
        with Checkpoints(folder, parts) as checkpoints:
            checkpoints.save()

    return _cost(ours if side == "ours" else lambda: _torch_save(parts, folder))


def load(side: str, folder: Path, layers: int, width: int) -> Cost:
    """Restore what `save` wrote into a new model and a new optimizer."""
    parts = _linear_layers(layers, width)

    def ours() -> None:
        with Checkpoints(folder, parts):
            pass

    def plain() -> None:
        for name, state in torch.load(folder / _TORCH_FILE).items():
            parts[name].load_state_dict(state)

    cost = _cost(ours if side == "ours" else plain)
    if len(parts["optimizer"].state) != 2 * layers:
        raise RuntimeError(f"Nothing was restored from {folder}.")
    return cost


def train(side: str, folder: Path, cores: list[int]) -> list[Loss]:
    """Train ResNet-RS50 in one thread on these cores, and return what each checkpoint cost.

    The images are tiny, so that a step is short and often needs the GIL, as one on a GPU does.
    """
    os.sched_setaffinity(0, cores)
    torch.set_num_threads(1)
    model = timm.create_model("resnetrs50", num_classes=10)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer}
    images, targets = torch.randn(2, 3, 32, 32), torch.arange(2)

    def step() -> None:
        optimizer.zero_grad(set_to_none=False)
        nn.functional.cross_entropy(model(images), targets).backward()
        optimizer.step()

    def loss_to(save_once: Callable[[], None], is_written: Callable[[], bool]) -> Loss:
        usual = statistics.median(seconds(step) for _ in range(_QUIET_STEPS))
        pause, later = seconds(save_once), [seconds(step)]
        while not is_written():
            later.append(seconds(step))
        return Loss(pause, max(0, sum(later) - usual * len(later)))

    step()
    gc.freeze()  # as the trainer does
    if side == "ours":
        # With no interval, a checkpoint is due as soon as the last one is on the disk.
        with Checkpoints(folder, parts, every_seconds=0) as checkpoints:
            return [loss_to(checkpoints.save, checkpoints.due) for _ in range(_SAVES_IN_A_LOOP)]
    losses = []
    for _ in range(_SAVES_IN_A_LOOP):
        losses.append(loss_to(lambda: _torch_save(parts, folder), lambda: True))
        (folder / _TORCH_FILE).unlink()  # Writing over it would cost the baseline more.
    return losses


def _linear_layers(layers: int, width: int) -> dict[str, Any]:
    torch.set_num_threads(1)  # Idle threads spin, which would count as CPU time.
    model = nn.Sequential(*(nn.Linear(width, width) for _ in range(layers)))
    return {"model": model, "optimizer": torch.optim.AdamW(model.parameters(), fused=True)}


def _torch_save(parts: dict[str, Any], folder: Path) -> None:
    torch.save({name: part.state_dict() for name, part in parts.items()}, folder / _TORCH_FILE)


def _cost(work: Callable[[], None]) -> Cost:
    gc.freeze()
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak to the present size.
    before = _peak_gb()
    return Cost(seconds(work, time.process_time), _peak_gb() - before)


def _peak_gb() -> float:
    (kibibytes,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e9
