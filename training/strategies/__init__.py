"""The ways in which the ranks can share a model and its optimizer.

Each library is called directly. accelerate's plugins for them turn into plain DDP on CPUs without
a word, so a rehearsal would prove nothing.
"""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.optim import Optimizer

from training.errors import TrainingError, needing_extra
from training.strategies.base import Strategy
from training.strategies.ddp import Ddp

__all__ = ["Strategy", "apply_strategy"]


def apply_strategy(
    name: str, model: nn.Module, optimizer: Optimizer, device: torch.device, precision: str
) -> Strategy:
    """Return the named strategy, which takes over the model and the optimizer.

    The optimizer must not have made a step yet.
    """
    arguments = (model, optimizer, device, precision)
    if name == "ddp":
        return Ddp(*arguments)
    if not dist.is_initialized() or dist.get_world_size() < 2:
        raise TrainingError(
            f"The strategy {name} shares the optimizer's state between processes, and this job "
            "has only one. Add nodes or processes, or use the strategy ddp."
        )
    # The libraries are imported here, as each takes seconds and two are optional.
    with needing_extra("strategies", f"The strategy {name}"):
        if name == "fsdp":
            from training.strategies.fsdp import Fsdp

            return Fsdp(*arguments)
        if name == "oss":
            from training.strategies.oss import Oss

            return Oss(*arguments)
        os.environ["DS_ACCELERATOR"] = device.type  # left to guess, it would take a Mac's GPU
        from training.strategies.zero import Zero

        return Zero(*arguments, stage={"zero1": 1, "zero2": 2}[name])
