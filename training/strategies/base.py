"""What the trainer needs of a strategy."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from amlstack_runtime.checkpoints import Stateful
from training.errors import TrainingError

_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


class MixedPrecision(nn.Module):
    """Computes in the given precision, while the weights and the output stay in fp32."""

    def __init__(self, model: nn.Module, precision: str) -> None:
        super().__init__()
        self.model = model
        self._dtype = _DTYPES.get(precision)

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, self._dtype, enabled=self._dtype is not None):
            logits: Tensor = self.model(images)
        return logits.float()


class Strategy:
    """Trains in one process. Subclasses share the work between ranks, which make the same calls."""

    def __init__(
        self, model: nn.Module, optimizer: Optimizer, device: torch.device, precision: str
    ) -> None:
        # The trainer calls `module` for the forward pass, and schedules the rate of `optimizer`.
        self.module: nn.Module = MixedPrecision(model.to(device), precision)
        self.optimizer = optimizer
        self._model = model
        self._scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
        self._max_norm = 0.0

    def clip_gradients(self, max_norm: float) -> None:
        """Have each update scale the whole job's gradients down to at most this norm."""
        self._max_norm = max_norm

    def compress_gradients(self, compression: str, powersgd_rank: int) -> None:
        """Have the ranks send each other smaller gradients. Call it before the first pass."""
        raise TrainingError("This strategy can't compress gradients. Use the strategy ddp.")

    def compile(self, backend: str) -> None:
        """Compile the training pass. Validation and the saved model stay as they are."""
        raise TrainingError("This strategy can't be compiled. Use ddp, or leave out compile.")

    def warm_up(self, images: Tensor) -> None:
        """Make the first step compute as later ones do, which an exact resume needs."""

    @contextlib.contextmanager
    def accumulating(self, *, is_last: bool) -> Iterator[None]:
        """Surround the two passes of one of a step's batches.

        A strategy that can put off sending the gradients until the last batch does so.
        """
        yield

    def backward(self, loss: Tensor) -> None:
        """Compute the gradients, scaled up if the precision is fp16."""
        self._scaler.scale(loss).backward()

    def step(self) -> None:
        """Update the weights, unless fp16's gradients overflowed, and clear the gradients."""
        if self._max_norm:
            self._scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self._model.parameters(), self._max_norm)
        self._scaler.step(self.optimizer)  # a fused optimizer decides on the device
        self._scaler.update()
        self.optimizer.zero_grad()

    def whole_model(self) -> nn.Module:
        """Return the model with all its weights, which can be called without the other ranks."""
        return self._model

    def checkpoint_parts(self) -> dict[str, Stateful]:
        """Return what a checkpoint must save, by name.

        The model's and the optimizer's states are laid out alike under every strategy.
        """
        parts: dict[str, Stateful] = {"model": self._model, "optimizer": self.optimizer}
        if self._scaler.is_enabled():
            parts["scaler"] = self._scaler
        return parts

    def optimizer_bytes(self) -> int:
        """Return the size of the optimizer's state on this rank."""
        return sum(tensor.nbytes for tensor in self._own_optimizer_tensors())

    def _own_optimizer_tensors(self) -> list[Tensor]:
        return state_tensors(self.optimizer)


def state_tensors(optimizer: Optimizer) -> list[Tensor]:
    """Return every tensor in the optimizer's state."""
    values = [value for state in optimizer.state.values() for value in state.values()]
    return [value for value in values if isinstance(value, Tensor)]
