"""The one adapter to pytorch-accelerated's Trainer, whose version is pinned for it.

We keep its loop and its callbacks. We take over sharding, since its evaluation hangs or miscounts
when ranks get uneven batches, and the sum of the loss, for which it waits for the GPU at each step.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast, set_seed
from pytorch_accelerated import Trainer
from pytorch_accelerated.callbacks import TrainerCallback
from torch import Tensor, nn
from torch.utils.data import DataLoader

from amlstack_runtime import ShardedSampler, Topology
from training.data.loading import ImageDataset
from training.errors import TrainingError


@dataclass(frozen=True)
class EpochResult:
    """One epoch's figures for the whole job; every rank has the same."""

    epoch: int
    metrics: dict[str, float]
    confusion: list[list[int]]  # a row for each true class, a column for each predicted one


class DeviceBatches:
    """A loader's batches on the device, with the time spent waiting for them."""

    def __init__(
        self, dataset: ImageDataset, sampler: ShardedSampler, device: torch.device, workers: int
    ) -> None:
        self.sampler = sampler
        self.seconds_waited = 0.0
        self._device = device
        self._loader = DataLoader(
            dataset,
            batch_sampler=sampler,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=device.type == "cuda",
        )

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[list[Tensor]]:
        self.seconds_waited = 0.0
        asked = time.perf_counter()
        for batch in self._loader:
            self.seconds_waited += time.perf_counter() - asked
            yield [tensor.to(self._device, non_blocking=True) for tensor in batch]
            asked = time.perf_counter()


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
        super().__init__(model, nn.CrossEntropyLoss(), optimizer, callbacks=callbacks)

    def fit(
        self,
        train: ImageDataset,
        val: ImageDataset,
        *,
        epochs: int,
        batch_size: int,
        peak_lr: float,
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
        steps = epochs * len(self.train_batches)
        self.train(
            train,
            num_epochs=epochs,
            per_device_batch_size=batch_size,
            create_scheduler_fn=lambda optimizer: torch.optim.lr_scheduler.OneCycleLR(
                optimizer, peak_lr, total_steps=steps
            ),
        )

    def _batches(self, dataset: ImageDataset, batch_size: int, *, train: bool) -> DeviceBatches:
        sampler = ShardedSampler(
            len(dataset), batch_size, self.topology, seed=self.seed, train=train
        )
        return DeviceBatches(dataset, sampler, self.device, self.workers)

    # The Trainer's public hooks.

    def create_train_dataloader(self, batch_size: int, train_dl_kwargs: Any = None) -> Any:
        return self.train_batches

    def train_epoch_start(self) -> None:
        super().train_epoch_start()
        self.train_batches.sampler.set_epoch(len(self.results))
        self._loss_sum = torch.zeros((), dtype=torch.float64, device=self.device)
        self._samples = 0
        self._epoch_started = time.perf_counter()

    def training_run_epoch_end(self) -> None:
        metrics = self._train_metrics()
        loss_sum, confusion = self._validate()
        samples = int(confusion.sum())
        metrics["val_loss"] = loss_sum / samples
        metrics["val_accuracy"] = int(confusion.trace()) / samples
        metrics["val_samples"] = samples
        self.results.append(EpochResult(len(self.results) + 1, metrics, confusion.tolist()))
        for name, value in metrics.items():
            self.run_history.update_metric(name, value)

    def _train_metrics(self) -> dict[str, float]:
        own_loss = self._loss_sum.item()  # waits for the GPU, so the clock is read after it
        elapsed = time.perf_counter() - self._epoch_started
        own = [own_loss, self._samples, elapsed, self.train_batches.seconds_waited]
        loss, samples, seconds, waited = self._sum_over_ranks(
            torch.tensor(own, dtype=torch.float64, device=self.device)
        ).tolist()
        return {
            "train_loss": loss / samples,
            "samples_per_second": samples / (seconds / self.topology.world_size),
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
        return self._sum_over_ranks(loss_sum).item(), confusion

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
        set_seed(self.seed, device_specific=True)

    def _update_loss_tracker(self, batch_loss: Tensor, batch_size: int) -> None:
        self._loss_sum += batch_loss.detach() * batch_size
        self._samples += batch_size

    def _add_epoch_loss_to_run_history(self, metric_name: str) -> None:
        """Left to `training_run_epoch_end`, which adds up all the figures at once."""
