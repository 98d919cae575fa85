"""The one adapter to pytorch-accelerated's Trainer, whose version is pinned for it.

We keep its loop and its callbacks. We take over sharding, since its evaluation hangs or miscounts
when ranks get uneven batches, and the sum of the loss, for which it waits for the GPU at each step.
The backward pass and the update are the strategy's.
"""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import broadcast, set_seed
from pytorch_accelerated import Trainer
from pytorch_accelerated.callbacks import TrainerCallback
from torch import Tensor, nn

from amlstack_runtime import ShardedSampler, Topology
from amlstack_runtime.checkpoints import Checkpoints
from training.batches import DeviceBatches, normalise
from training.data.loading import ImageDataset
from training.errors import TrainingError
from training.strategies import apply_strategy
from training.strategies.base import MixedPrecision
from training.tally import EpochResult, Tally, over_ranks

_STEPS_BETWEEN_LOSS_CHECKS = 50
log = logging.getLogger("training")


@dataclass(frozen=True)
class Resume:
    folder: Path
    identity: Mapping[str, object]  # a checkpoint that differs in any of these is refused
    every_seconds: float


class ClassifierTrainer(Trainer):
    """Appends to `results` before each `on_training_run_epoch_end` event."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        topology: Topology,
        *,
        strategy: str,
        precision: str,
        seed: int,
        workers: int,
        compile_backend: str | None = None,
        callbacks: Sequence[TrainerCallback] = (),
    ) -> None:
        self.topology = topology
        self.precision = precision
        self.seed = seed
        self.workers = workers
        self._checkpoints: Checkpoints | None = None
        super().__init__(model, nn.CrossEntropyLoss(), optimizer, callbacks=callbacks)
        self.strategy = apply_strategy(strategy, model, optimizer, self.device, precision)
        if compile_backend:
            self.strategy.compile(compile_backend)
        self.tally = Tally(self.device, is_main=topology.is_main)

    @property
    def results(self) -> list[EpochResult]:
        return self.tally.results

    def fit(
        self,
        train: ImageDataset,
        val: ImageDataset,
        *,
        epochs: int,
        batch_size: int,
        peak_lr: float,
        resume: Resume | None = None,
    ) -> None:
        """Train on a one-cycle schedule, and validate after each epoch."""
        world_size = self.topology.world_size
        if len(train) < 2 * world_size:  # batch norm needs two
            raise TrainingError(
                f"{len(train)} training images are too few for {world_size} processes, which "
                "need two each. Add images, or use fewer processes."
            )
        batch_size = min(batch_size, len(train) // world_size)
        self.train_batches = self._batches(train, batch_size, train=True)
        self.val_batches = self._batches(val, batch_size, train=False)
        self.epochs, self._peak_lr, self._resume = epochs, peak_lr, resume
        with contextlib.ExitStack() as self._open:
            self.train(train, num_epochs=epochs, per_device_batch_size=batch_size)

    @property
    def _step(self) -> int:
        sampler = self.train_batches.sampler
        return sampler.epoch * sampler.batches_per_epoch + sampler.batches_done

    def _stop_unless_finite(self, *, wait: bool = True) -> None:
        step = self.tally.first_bad_step() if wait else self.tally.first_bad_step_as_last_asked()
        if step is not None:
            epoch = step // len(self.train_batches) + 1
            raise TrainingError(
                f"The loss stopped being finite at step {step + 1}, in epoch {epoch}. Earlier "
                "checkpoints are kept. Lower the learning rate, or use the precision no."
            )

    def _save(self) -> None:
        self._stop_unless_finite()
        if self._checkpoints:
            self._checkpoints.save()

    def _batches(self, dataset: ImageDataset, batch_size: int, *, train: bool) -> DeviceBatches:
        sampler = ShardedSampler(
            len(dataset), batch_size, self.topology, seed=self.seed, train=train
        )
        return DeviceBatches(dataset, sampler, self.device, self.workers)

    # The Trainer's public hooks.

    def create_train_dataloader(self, batch_size: int, train_dl_kwargs: Any = None) -> Any:
        return self.train_batches

    def training_run_start(self) -> None:
        image, _ = self.train_dataset[0, 0]
        self.strategy.warm_up(normalise(torch.stack([image, image]).to(self.device)))
        set_seed(self.seed, device_specific=True)
        self.scheduler = self._one_cycle()
        if self._resume:
            self._open_checkpoints(self._resume)
        self.run_config: Any = dataclasses.replace(
            self.run_config,
            num_epochs=self.epochs - len(self.results),
            mixed_precision=self.precision,
        )

    def _open_checkpoints(self, resume: Resume) -> None:
        sampler = self.train_batches.sampler
        parts = self.strategy.checkpoint_parts()
        parts |= {"scheduler": self.scheduler, "sampler": sampler, "results": self.tally}
        checkpoints = Checkpoints(
            resume.folder, parts, identity=resume.identity, every_seconds=resume.every_seconds
        )
        self._checkpoints = self._open.enter_context(checkpoints)
        if name := self._checkpoints.resumed_from:
            log.info(
                f"resumed from {name} after step {self._step}, {sampler.batch_size} images a batch"
            )

    def _one_cycle(self) -> torch.optim.lr_scheduler.OneCycleLR:
        steps = self.epochs * len(self.train_batches)
        return torch.optim.lr_scheduler.OneCycleLR(self.optimizer, self._peak_lr, total_steps=steps)

    def train_epoch_start(self) -> None:
        super().train_epoch_start()
        self._epoch_started = time.perf_counter()

    def backward_step(self, loss: Tensor) -> None:
        self.strategy.backward(loss)

    def optimizer_step(self) -> None:
        self.strategy.step()

    def scheduler_step(self) -> None:
        """Also after a step that fp16 skipped, since to ask about that would wait for the GPU."""
        self.scheduler.step()

    def optimizer_zero_grad(self) -> None:
        """The last hook of a step, and so the one point at which all its state is whole."""
        self.train_batches.sampler.advance()
        if self._checkpoints and self._checkpoints.due():
            self._save()
        elif self._step % _STEPS_BETWEEN_LOSS_CHECKS == 0:
            self._stop_unless_finite(wait=False)

    def training_run_epoch_end(self) -> None:
        self._stop_unless_finite()  # which waits for the GPU, so the clock is read after it
        seconds = time.perf_counter() - self._epoch_started
        self.tally.end_epoch(seconds, self.train_batches.seconds_waited, *self._validate())
        for name, value in self.results[-1].metrics.items():
            self.run_history.update_metric(name, value)
        self.train_batches.sampler.set_epoch(len(self.results))
        self._save()

    def get_model(self, keep_torch_compile: bool = True) -> nn.Module:
        """Every rank must call it."""
        return self.strategy.whole_model()

    @torch.no_grad()
    def _validate(self) -> tuple[float, Tensor]:
        """Count on each rank alone and add up once, so that no sample needs padding."""
        # Outside the strategy, whose forward pass would wait for ranks that have no batch left.
        model = MixedPrecision(self.get_model(), self.precision).eval()
        # Batch norm's statistics differ between ranks, and rank 0's are the ones that are saved.
        broadcast(list(model.buffers()))
        classes = len(self.train_dataset.classes)
        loss_sum = torch.zeros((), dtype=torch.float64, device=self.device)
        counts = torch.zeros(classes * classes, dtype=torch.int64, device=self.device)
        for images, targets in self.val_batches:
            logits = model(images)
            loss_sum += self.loss_func(logits, targets) * len(targets)
            counts.index_add_(0, targets * classes + logits.argmax(1), torch.ones_like(targets))
        confusion = over_ranks(counts).view(classes, classes)
        return over_ranks(loss_sum).item(), confusion.cpu()

    # The Trainer's private methods, for which it has no hook.

    def _prepare_model_optimizer_and_dataloaders(self) -> None:
        # The loaders are left out: the sampler has already sharded them.
        self.model, self.optimizer = self.strategy.module, self.strategy.optimizer

    def _update_loss_tracker(self, batch_loss: Tensor, batch_size: int) -> None:
        self.tally.add_step(self._step, batch_loss, batch_size)

    def _add_epoch_loss_to_run_history(self, metric_name: str) -> None:
        """Left to `training_run_epoch_end`, which adds up all the figures at once."""
