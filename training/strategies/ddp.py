"""DDP: each rank has all of the model and of the optimizer, and they average their gradients."""

import contextlib
import inspect
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from amlstack_runtime.checkpoints import Stateful
from training.errors import TrainingError
from training.strategies._powersgd import PowerSgd
from training.strategies.base import Strategy

log = logging.getLogger("training")


class Ddp(Strategy):
    """Wraps the model in DistributedDataParallel, unless the job has only one process."""

    def __init__(
        self, model: nn.Module, optimizer: Optimizer, device: torch.device, precision: str
    ) -> None:
        super().__init__(model, optimizer, device, precision)
        self._device = device
        self._powersgd: PowerSgd | None = None
        self._ranks = dist.get_world_size() if dist.is_initialized() else 1
        if self._ranks > 1:
            gpus = [device] if device.type == "cuda" else None
            self.module = DistributedDataParallel(self.module, gpus, **_no_buffer_sync_arguments())
            # DDP warns of 1x1 convolutions, whose gradients have the same layout in either order.
            warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")

    def compress_gradients(self, compression: str, powersgd_rank: int) -> None:
        if not isinstance(self.module, DistributedDataParallel):
            log.info("This job's only process sends no gradients, so none are compressed.")
        elif compression == "powersgd":
            self._powersgd = PowerSgd(self._model, powersgd_rank, self._scaler, self._device)
            self.module.register_comm_hook(self._powersgd, PowerSgd.average)
        else:
            self.module.register_comm_hook(None, default_hooks.fp16_compress_hook)

    def compile(self, backend: str) -> None:
        if backend not in torch.compiler.list_backends(exclude_tags=()):
            raise TrainingError(f"torch.compile has no back end named {backend!r}. Try inductor.")
        self.module.compile(backend=backend, dynamic=False)

    @contextlib.contextmanager
    def accumulating(self, *, is_last: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if isinstance(self.module, DistributedDataParallel) and not is_last:
                stack.enter_context(self.module.no_sync())
            yield

    def warm_up(self, images: Tensor) -> None:
        """Run one pass and throw it away, so that a resumed run's first step is like any other.

        DDP regroups the gradients after its first pass. With three ranks or more, that changes the
        order in which they are summed. PowerSGD keeps its state by those groups.
        """
        if self._ranks < 3 and not self._powersgd:
            return
        buffers = [buffer.clone() for buffer in self.module.buffers()]
        self.module(images).sum().backward()
        self.optimizer.zero_grad()
        for buffer, before in zip(self.module.buffers(), buffers, strict=True):
            buffer.copy_(before)

    def checkpoint_parts(self) -> dict[str, Stateful]:
        parts = super().checkpoint_parts()
        if self._powersgd:
            parts["powersgd"] = self._powersgd
        return parts


def _no_buffer_sync_arguments() -> dict[str, Any]:
    """Return the argument that stops DDP from syncing buffers, by this torch's name for it.

    No training step reads batch norm's statistics, and validation broadcasts rank 0's itself.
    """
    is_renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    return {"forward_sync_buffers" if is_renamed else "broadcast_buffers": False}
