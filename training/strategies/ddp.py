"""DDP: each rank has all of the model and of the optimizer, and they average their gradients."""

import inspect
import warnings
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from training.errors import TrainingError
from training.strategies.base import Strategy


class Ddp(Strategy):
    def __init__(
        self, model: nn.Module, optimizer: Optimizer, device: torch.device, precision: str
    ) -> None:
        super().__init__(model, optimizer, device, precision)
        self._ranks = dist.get_world_size() if dist.is_initialized() else 1
        if self._ranks > 1:
            gpus = [device] if device.type == "cuda" else None
            self.module = DistributedDataParallel(self.module, gpus, **_without_buffers())
            # Of 1x1 convolutions, whose gradients have the same layout in either order.
            warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")

    def compile(self, backend: str) -> None:
        if backend not in torch.compiler.list_backends(exclude_tags=()):
            raise TrainingError(f"torch.compile has no back end named {backend!r}. Try inductor.")
        self.module.compile(backend=backend, dynamic=False)

    def warm_up(self, images: Tensor) -> None:
        """DDP regroups gradients after its first pass, which changes the order of three or more
        ranks' sums. A pass that is thrown away makes a resumed run's first step like any other."""
        if self._ranks < 3:
            return
        buffers = [buffer.clone() for buffer in self.module.buffers()]
        self.module(images).sum().backward()
        self.optimizer.zero_grad()
        for buffer, before in zip(self.module.buffers(), buffers, strict=True):
            buffer.copy_(before)


def _without_buffers() -> dict[str, Any]:
    """No step reads batch norm's statistics, and validation sends rank 0's round by itself."""
    is_renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    return {"forward_sync_buffers" if is_renamed else "broadcast_buffers": False}
