"""The one adapter to pytorch-accelerated's Trainer, whose version is pinned for it.

We keep its loop and its callbacks. We take over sharding, since its evaluation hangs or miscounts
when ranks get uneven batches, and the sum of the loss, for which it waits for the GPU at each step.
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
from accelerate import Accelerator
from accelerate.utils import broadcast, set_seed
from pytorch_accelerated import Trainer
from pytorch_accelerated.callbacks import TrainerCallback
from torch import Tensor, nn

from amlstack_runtime import ShardedSampler, Topology
from amlstack_runtime.checkpoints import Checkpoints, Stateful
from training.batches import DeviceBatches
from training.data.loading import ImageDataset
from training.errors import TrainingError

_NO_STEP = 2**62
_STEPS_BETWEEN_LOSS_CHECKS = 50  # each waits for the GPU
log = logging.getLogger("training")


@dataclass(frozen=True)
class EpochResult:
    """One epoch's figures for the whole job; every rank has the same."""

    epoch: int
    metrics: dict[str, float]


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
        precision: str,
        seed: int,
        workers: int,
        callbacks: Sequence[TrainerCallback] = (),
    ) -> None:
        self.topology = topology
        self.precision = precision
        self.seed = seed
        self.workers = workers
        self.results: list[EpochResult] = []
        # The last epoch's: a row for each true class, and a column for each predicted one.
        self.confusion = torch.zeros(0, 0)
        self._checkpoints: Checkpoints | None = None
        super().__init__(model, nn.CrossEntropyLoss(), optimizer, callbacks=callbacks)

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
        self._start_sums()
        self._first_bad_step = torch.tensor(_NO_STEP, device=self.device)
        with contextlib.ExitStack() as self._open:
            self.train(train, num_epochs=epochs, per_device_batch_size=batch_size)

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps of the run's results."""
        loss, samples = self._sum_over_ranks(self._sums()).tolist()
        results = [dataclasses.asdict(result) for result in self.results]
        return {"results": results, "confusion": self.confusion, "loss": loss, "samples": samples}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.results = [EpochResult(**result) for result in state["results"]]
        self.confusion = state["confusion"]
        if self.topology.is_main:  # they are sums over all ranks
            self._start_sums(state["loss"], state["samples"])

    def _start_sums(self, loss: float = 0, samples: float = 0) -> None:
        self._loss_sum = torch.tensor(loss, dtype=torch.float64, device=self.device)
        self._samples = self._samples_before_restart = samples

    def _sums(self) -> Tensor:
        return torch.stack([self._loss_sum, self._loss_sum.new_tensor(self._samples)])

    @property
    def _step(self) -> int:
        sampler = self.train_batches.sampler
        return sampler.epoch * sampler.batches_per_epoch + sampler.batches_done

    def _stop_unless_finite(self) -> None:
        if self.topology.world_size > 1:
            torch.distributed.all_reduce(self._first_bad_step, torch.distributed.ReduceOp.MIN)
        if (step := int(self._first_bad_step)) != _NO_STEP:
            epoch = step // len(self.train_batches) + 1
            raise TrainingError(
                f"The loss stopped being finite at step {step + 1}, in epoch {epoch}. Earlier "
                "checkpoints are kept. Lower the learning rate, or use the precision no."
            )

    def _save(self) -> None:
        self._stop_unless_finite()
        if self._checkpoints:
            self._checkpoints.save()

    def _settle_gradient_order(self) -> None:
        """DDP regroups gradients after its first pass, which changes the order of three or more
        ranks' sums. A pass that is thrown away makes a resumed run's first step like any other."""
        buffers = [buffer.clone() for buffer in self.model.buffers()]
        image, _ = self.train_dataset[0, 0]
        self.model(torch.stack([image, image]).to(self.device)).sum().backward()
        self.optimizer.zero_grad()
        for buffer, before in zip(self.model.buffers(), buffers, strict=True):
            buffer.copy_(before)

    def _batches(self, dataset: ImageDataset, batch_size: int, *, train: bool) -> DeviceBatches:
        sampler = ShardedSampler(
            len(dataset), batch_size, self.topology, seed=self.seed, train=train
        )
        return DeviceBatches(dataset, sampler, self.device, self.workers)

    # The Trainer's public hooks.

    def create_train_dataloader(self, batch_size: int, train_dl_kwargs: Any = None) -> Any:
        return self.train_batches

    def training_run_start(self) -> None:
        if self.topology.world_size > 2:
            self._settle_gradient_order()
        set_seed(self.seed, device_specific=True)
        sampler = self.train_batches.sampler
        self.scheduler = self._one_cycle()
        if not self._resume:
            return
        parts: dict[str, Stateful] = {"model": self.get_model(), "optimizer": self.optimizer}
        parts |= {"scheduler": self.scheduler, "sampler": sampler, "results": self}
        parts |= {"scaler": self._accelerator.scaler} if self._accelerator.scaler else {}
        folder, identity, every_seconds = (
            self._resume.folder,
            self._resume.identity,
            self._resume.every_seconds,
        )
        self._checkpoints = self._open.enter_context(
            Checkpoints(folder, parts, identity=identity, every_seconds=every_seconds)
        )
        if name := self._checkpoints.resumed_from:
            log.info(
                f"resumed from {name} after step {self._step}, {sampler.batch_size} images a batch"
            )
        self.run_config: Any = dataclasses.replace(
            self.run_config, num_epochs=self.epochs - len(self.results)
        )

    def _one_cycle(self) -> torch.optim.lr_scheduler.OneCycleLR:
        steps = self.epochs * len(self.train_batches)
        return torch.optim.lr_scheduler.OneCycleLR(self.optimizer, self._peak_lr, total_steps=steps)

    def train_epoch_start(self) -> None:
        super().train_epoch_start()
        self._epoch_started = time.perf_counter()

    def optimizer_zero_grad(self) -> None:
        """The last hook of a step, and so the one point at which all its state is whole."""
        super().optimizer_zero_grad()
        self.train_batches.sampler.advance()
        if self._checkpoints and self._checkpoints.due():
            self._save()
        elif self._step % _STEPS_BETWEEN_LOSS_CHECKS == 0:
            self._stop_unless_finite()

    def training_run_epoch_end(self) -> None:
        metrics = self._train_metrics()
        loss_sum, self.confusion = self._validate()
        samples = int(self.confusion.sum())
        accuracy = int(self.confusion.trace()) / samples
        best = max([accuracy, *(result.metrics["val_accuracy"] for result in self.results)])
        metrics |= {"val_loss": loss_sum / samples, "val_samples": samples}
        metrics |= {"val_accuracy": accuracy, "best_val_accuracy": best}
        self.results.append(EpochResult(len(self.results) + 1, metrics))
        for name, value in metrics.items():
            self.run_history.update_metric(name, value)
        self.train_batches.sampler.set_epoch(len(self.results))
        self._start_sums()
        self._save()

    def _train_metrics(self) -> dict[str, float]:
        # This waits for the GPU, so the clock is read after it.
        loss, samples = self._sum_over_ranks(self._sums()).tolist()
        elapsed = time.perf_counter() - self._epoch_started
        own = [
            self._samples - self._samples_before_restart,
            elapsed,
            self.train_batches.seconds_waited,
        ]
        timed, seconds, waited = self._sum_over_ranks(self._loss_sum.new_tensor(own)).tolist()
        return {
            "train_loss": loss / samples,
            "samples_per_second": timed / (seconds / self.topology.world_size),
            "data_wait_share": waited / seconds,
        }

    @torch.no_grad()
    def _validate(self) -> tuple[float, Tensor]:
        """Count on each rank alone and add up once, so that no sample needs padding."""
        # Outside DDP, whose forward pass would wait for ranks that have no batch left.
        model = self.get_model().eval()
        # Batch norm's statistics differ between ranks, and rank 0's are the ones that are saved.
        broadcast(list(model.buffers()))
        classes = len(self.train_dataset.classes)
        loss_sum = torch.zeros((), dtype=torch.float64, device=self.device)
        counts = torch.zeros(classes * classes, dtype=torch.int64, device=self.device)
        for images, targets in self.val_batches:
            with self._accelerator.autocast():
                logits = model(images)
            loss_sum += self.loss_func(logits.float(), targets) * len(targets)
            counts.index_add_(0, targets * classes + logits.argmax(1), torch.ones_like(targets))
        confusion = self._sum_over_ranks(counts).view(classes, classes)
        return self._sum_over_ranks(loss_sum).item(), confusion.cpu()

    def _sum_over_ranks(self, tensor: Tensor) -> Tensor:
        if self.topology.world_size > 1:
            torch.distributed.all_reduce(tensor)
        return tensor

    # The Trainer's private methods, for which it has no hook.

    def _create_accelerator(self) -> Accelerator:
        return Accelerator(mixed_precision=self.precision)

    def _prepare_model_optimizer_and_dataloaders(self) -> None:
        # The loaders are left out: the sampler has already sharded them.
        self.model: nn.Module
        self.optimizer: torch.optim.Optimizer
        self.model, self.optimizer = self._accelerator.prepare(self.model, self.optimizer)

    def _update_loss_tracker(self, batch_loss: Tensor, batch_size: int) -> None:
        self._loss_sum += batch_loss.detach() * batch_size
        self._samples += batch_size
        bad_step = torch.where(batch_loss.isfinite(), _NO_STEP, self._step)
        self._first_bad_step = self._first_bad_step.minimum(bad_step)

    def _add_epoch_loss_to_run_history(self, metric_name: str) -> None:
        """Left to `training_run_epoch_end`, which adds up all the figures at once."""
