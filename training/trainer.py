"""Train a classifier with pytorch-accelerated's Trainer. This is the one adapter to that library.

The loop and the callbacks are the Trainer's, and its version is pinned. The loop calls the methods
of ClassifierTrainer in this order, which is also their order in this file:

    training_run_start                 warm up, make the schedule, restore a checkpoint
    for each epoch:
        train_epoch_start              start the clock
        for each step:
            compute_gradients              mix the images, and for each accumulated batch:
                calculate_train_batch_loss     the forward pass (the Trainer's own)
                backward_step                  the backward pass
            optimizer_step                 update the weights and their moving average
            scheduler_step                 move the learning rate on
            finish_step                    count the step, and save a checkpoint if one is due
        training_run_epoch_end         validate, keep the best model, save if a checkpoint is due
    training_run_end                   save the last checkpoint, take back the strategy's model

We shard the data ourselves, because the Trainer's evaluation hangs or miscounts when ranks get
uneven batches. We also sum the loss ourselves, because the Trainer waits for the GPU at each step
to do so. The backward pass and the update belong to the strategy.

The batches that accumulate into one update are loaded as one, and split here. So a step is always
a whole update, and no checkpoint has to hold gradients.
"""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import set_seed
from pytorch_accelerated import Trainer
from pytorch_accelerated.callbacks import StopTrainingError, TrainerCallback
from torch import Tensor, nn

from amlstack_runtime import ShardedSampler, Topology
from amlstack_runtime.checkpoints import Checkpoints
from training import devices
from training._pauses import CheckpointPauses
from training._recipe import Mixer, Recipe, TrainingLoss, moving_average, one_cycle
from training._step_curve import StepCurve
from training._validation import BestModel, ClassScore, Validation, class_scores, validate
from training.batches import DeviceBatches, normalise
from training.data.loading import ImageDataset
from training.errors import TrainingError
from training.strategies import apply_strategy
from training.strategies.base import MixedPrecision
from training.tally import EpochResult, Tally

_STEPS_BETWEEN_LOSS_CHECKS = 50
log = logging.getLogger("training")


@dataclass(frozen=True)
class Resume:
    """Where and how often to save checkpoints, and what identifies the run that they belong to."""

    folder: Path
    identity: Mapping[str, object]  # a checkpoint that differs in any of these is refused
    every_seconds: float


class ClassifierTrainer(Trainer):
    """Trains an image classifier on all ranks of a job. Call `fit` to start.

    Callbacks find the epoch's metrics at the end of `results` in `on_training_run_epoch_end`.
    """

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
        recipe: Recipe | None = None,
    ) -> None:
        self.topology = topology
        self.precision = precision
        self.seed = seed
        self.workers = workers
        self.recipe = recipe or Recipe()
        self._checkpoints: Checkpoints | None = None
        self._pauses = CheckpointPauses()
        self._is_epoch_unsaved = False  # whether an epoch has just ended without a checkpoint
        self._validation: Validation | None = None
        callbacks = [*callbacks, _EarlyStopping()]  # last, so that the others see the epoch
        self._plain_loss = nn.CrossEntropyLoss()
        super().__init__(model, self._plain_loss, optimizer, callbacks=callbacks)
        self._ema = moving_average(self.recipe, model, strategy, self.device)
        self.strategy = apply_strategy(strategy, model, optimizer, self.device, precision)
        if self.recipe.clip_grad:
            self.strategy.clip_gradients(self.recipe.clip_grad)
        if compile_backend:
            self.strategy.compile(compile_backend)
        self.tally = Tally(self.device, is_main=topology.is_main)
        self.step_curve = StepCurve(self.device, is_main=topology.is_main)
        self.best = BestModel(is_main=topology.is_main)

    @property
    def results(self) -> list[EpochResult]:
        """The metrics of each finished epoch, including those from before a resume."""
        return self.tally.results

    @property
    def last_model(self) -> nn.Module:
        """The model that `fit` ended with, which under EMA is the moving average."""
        model: nn.Module = self._ema.module if self._ema else self.model
        return model

    @property
    def validation(self) -> Validation:
        """What the newest model made of each validation image."""
        assert self._validation, "No epoch has ended yet."
        return self._validation

    @property
    def class_scores(self) -> list[ClassScore]:
        """Each class's precision and recall in the newest epoch."""
        return class_scores(self.tally.confusion, self.train_dataset.classes)

    @property
    def is_out_of_patience(self) -> bool:
        """Whether so many epochs have brought no better model that the run should stop."""
        waited = len(self.results) - self.best.epoch if self.best.validation else 0
        return 0 < self.recipe.patience <= waited

    def fit(
        self,
        train: ImageDataset,
        val: ImageDataset,
        *,
        epochs: int,
        batch_size: int,
        peak_lr: float,
        resume: Resume | None = None,
        view: Mapping[str, Any] | None = None,
    ) -> None:
        """Train on a one-cycle schedule, and validate after each epoch."""
        world_size = self.topology.world_size
        if len(train) < 2 * world_size:  # batch norm needs two images in a batch
            raise TrainingError(
                f"{len(train)} training images are too few for {world_size} processes, which "
                "need two each. Add images, or use fewer processes."
            )
        share = len(train) // world_size
        step_size, batch_size = (
            min(batch_size * self.recipe.accumulation, share),
            min(batch_size, share),
        )
        self._view = view  # the model's preprocessing, by default with ImageNet's mean and std
        self.train_batches = self._make_batches(train, step_size, train=True)
        self.val_batches = self._make_batches(val, batch_size, train=False)
        self._batch_size, self._val_targets = batch_size, val.targets
        self._mix = Mixer(self.recipe, len(train.classes))
        self._val_loss = self.loss_func
        if self.loss_func is self._plain_loss:  # a loss that the caller has set stays
            loss = TrainingLoss(self.recipe, train.classes, train.images.labels)
            self.loss_func: Any = loss.to(self.device)
        self.epochs, self._peak_lr, self._resume = epochs, peak_lr, resume
        started = time.perf_counter()
        with contextlib.ExitStack() as self._exit_stack:
            self.train(train, num_epochs=epochs, per_device_batch_size=batch_size)
            trained = time.perf_counter()
        if self._pauses.count and self.topology.is_main:
            log.info(self._pauses.describe(trained - started, time.perf_counter() - trained))

    # The hooks of the loop, in the order in which they run.

    def training_run_start(self) -> None:
        """Warm up, make the schedule, and restore the newest checkpoint if there is one."""
        image, _ = self.train_dataset[0, 0]
        pixels = torch.stack([image, image]).to(self.device)
        self.strategy.warm_up(normalise(pixels, config=self._view))
        set_seed(self.seed, device_specific=True)
        steps = self.epochs * len(self.train_batches)
        self.scheduler = one_cycle(self.optimizer, self._peak_lr, steps)
        if self._resume:
            self._open_checkpoints(self._resume)
        self.run_config: Any = dataclasses.replace(
            self.run_config,
            num_epochs=0 if self.is_out_of_patience else self.epochs - len(self.results),
            mixed_precision=self.precision,
        )

    def train_epoch_start(self) -> None:
        """Put the model in training mode, and start the epoch's clock."""
        super().train_epoch_start()
        self._epoch_has_steps = len(self.train_batches.sampler) > 0
        self._epoch_started = time.perf_counter()

    def compute_gradients(self, images: Tensor, targets: Tensor) -> dict[str, Any]:
        """Add up the gradients of a step's batches, and return the last forward pass's output."""
        self._is_epoch_unsaved = False  # The state now moves on from the last epoch's end.
        seed = f"mix/{self.seed}/{self._step}/{self.topology.rank}"
        images, targets = self._mix(images, targets, seed)
        count = self._batches_in(len(images))
        batches = zip(images.tensor_split(count), targets.tensor_split(count), strict=True)
        for number, batch in enumerate(batches, start=1):
            with self.strategy.accumulating(is_last=number == count):
                output: dict[str, Any] = self.calculate_train_batch_loss(batch)
                loss, samples = output["loss"], output["batch_size"]
                self.backward_step(loss * (samples / len(images)))
            self.tally.add_step(self._step, loss, samples)
            self.step_curve.add_loss(loss, samples)
        return output

    def backward_step(self, loss: Tensor) -> None:
        """Compute the gradients."""
        self.strategy.backward(loss)

    def optimizer_step(self) -> None:
        """Update the weights and their moving average, and clear the gradients."""
        self.strategy.step()
        if self._ema:
            self._ema.update(self.get_model(), self._step + 1)
        self.step_curve.end_step(self.train_batches.sampler, self.optimizer)

    def scheduler_step(self) -> None:
        """Set the learning rate for the next step.

        This also runs after a step that fp16 skipped, because finding that out would mean waiting
        for the GPU.
        """
        self.scheduler.step()

    def finish_step(self) -> None:
        """Count the step as done, and save a checkpoint if one is due.

        This is the only point in a step at which the weights, the optimizer, the schedule and the
        sampler all agree, so a run that resumes from here is exact. After an epoch's last step, the
        checkpoint waits for the validation, so that a resumed run needn't repeat that.
        """
        sampler = self.train_batches.sampler
        sampler.advance()
        if len(sampler) and self._checkpoints and self._checkpoints.due():
            self._save()
        elif self._step % _STEPS_BETWEEN_LOSS_CHECKS == 0:
            self._stop_unless_finite(wait=False)

    def training_run_epoch_end(self) -> None:
        """Validate, record the epoch's metrics, keep the best model, and save if that is due."""
        self._stop_unless_finite()  # this waits for the GPU, so the clock is read after it
        seconds = time.perf_counter() - self._epoch_started
        self.step_curve.catch_up()
        validation = self._validate(epoch=len(self.results) + 1)
        assert self.best.validation
        more = {"best_val_accuracy": self.best.validation.accuracy, "best_epoch": self.best.epoch}
        more |= devices.memory_metrics(self.device)
        if self._checkpoints:
            more |= self._pauses.end_epoch(self.device)
        self.tally.end_epoch(
            seconds,
            self.train_batches.seconds_waited,
            validation.loss_sum,
            validation.confusion(len(self.train_dataset.classes)),
            more,
        )
        if not self._epoch_has_steps:  # An older checkpoint may be from after the last step.
            for name in ("samples_per_second", "data_wait_share"):
                del self.results[-1].metrics[name]
        for name, value in self.results[-1].metrics.items():
            self.run_history.update_metric(name, value)
        self.train_batches.sampler.set_epoch(len(self.results))
        self._is_epoch_unsaved = True
        if self._checkpoints and self._checkpoints.due():
            self._save()

    def training_run_end(self) -> None:
        """Save the last epoch, see that it has results image by image, and make `model` whole.

        A callback that stops the run within an epoch leaves no state that could resume exactly.
        """
        if self._is_epoch_unsaved:
            self._save()
        if not self._validation:  # the run was resumed after its last epoch
            self._validate(epoch=len(self.results))
        super().training_run_end()

    # The overrides that connect the Trainer to our hooks, batches, strategy and tally.

    def optimizer_zero_grad(self) -> None:
        """Call `finish_step`. The gradients are clear already, since `optimizer_step` clears them.

        The Trainer has no hook for the end of a step, and this is its last call in one. Its
        `on_train_step_end` event is too early, as it comes before the update.
        """
        self.finish_step()

    def create_train_dataloader(self, batch_size: int, train_dl_kwargs: Any = None) -> Any:
        """Return the training batches that `fit` has made."""
        return self.train_batches

    def get_model(self, keep_torch_compile: bool = True) -> nn.Module:
        """Return the model with all its weights. Every rank must call this."""
        return self.strategy.whole_model()

    def _prepare_model_optimizer_and_dataloaders(self) -> None:
        """Use the strategy's model and optimizer. The sampler has sharded the batches already."""
        self.model, self.optimizer = self.strategy.module, self.strategy.optimizer

    def _perform_forward_and_backward_passes(self, batch: Sequence[Tensor], step: int) -> None:
        """Call `compute_gradients`, and tell the callbacks of the step."""
        output = self.compute_gradients(*batch)
        self.callback_handler.call_event(
            "on_train_step_end", self, batch_output=output, batch=batch, step=step
        )

    def _add_epoch_loss_to_run_history(self, metric_name: str) -> None:
        """Do nothing, because `training_run_epoch_end` records all the metrics at once."""

    # The helpers of `fit` and of the hooks.

    @property
    def _step(self) -> int:
        """The number of steps that the run has finished, over all its epochs."""
        sampler = self.train_batches.sampler
        return sampler.epoch * sampler.batches_per_epoch + sampler.batches_done

    def _batches_in(self, step_size: int) -> int:
        """Return how many batches a step is split into. Batch norm needs two images in each."""
        needed = math.ceil(step_size / self._batch_size)
        return max(1, min(self.recipe.accumulation, needed, step_size // 2))

    def _stop_unless_finite(self, *, wait: bool = True) -> None:
        """Raise TrainingError if the loss has been NaN or infinite on any rank.

        With `wait=False` this doesn't wait for the GPU, and so notices a bad loss one call later.
        """
        step = self.tally.first_bad_step() if wait else self.tally.poll_first_bad_step()
        if step is not None:
            epoch = step // len(self.train_batches) + 1
            raise TrainingError(
                f"The loss stopped being finite at step {step + 1}, in epoch {epoch}. Earlier "
                "checkpoints are kept. Lower the learning rate, or set precision to no, which "
                "trains in fp32."
            )

    def _save(self) -> None:
        """Check that the loss is still finite, and then save if the run keeps checkpoints."""
        self._stop_unless_finite()
        if self._checkpoints:
            with self._pauses.timing():  # The check has waited for the GPU's own work.
                self._checkpoints.save()
        self._is_epoch_unsaved = False

    def _make_batches(
        self, dataset: ImageDataset, batch_size: int, *, train: bool
    ) -> DeviceBatches:
        sampler = ShardedSampler(
            len(dataset), batch_size, self.topology, seed=self.seed, train=train
        )
        return DeviceBatches(dataset, sampler, self.device, self.workers, self._view)

    def _open_checkpoints(self, resume: Resume) -> None:
        """Restore the newest checkpoint, if any, and keep the folder open until `fit` ends."""
        sampler = self.train_batches.sampler
        parts = self.strategy.checkpoint_parts()
        parts |= {"scheduler": self.scheduler, "sampler": sampler, "results": self.tally}
        parts |= {"best_model": self.best, "step_curve": self.step_curve}
        if self._ema:
            parts["ema"] = self._ema
        checkpoints = Checkpoints(
            resume.folder, parts, identity=resume.identity, every_seconds=resume.every_seconds
        )
        self._checkpoints = self._exit_stack.enter_context(checkpoints)
        if checkpoints.resumed_from:
            batch_size = math.ceil(sampler.batch_size / self._batches_in(sampler.batch_size))
            log.info(
                f"resumed from {checkpoints.resumed_from} after step {self._step}, "
                f"{batch_size} images a batch"
            )

    def _validate(self, epoch: int) -> Validation:
        """Validate the model or its moving average, and keep it if it is the best so far."""
        model = self._ema.module if self._ema else self.get_model()
        # This bypasses the strategy, whose forward pass would wait for ranks with no batch left.
        module = MixedPrecision(model, self.precision)
        self._validation = validate(
            module, self._val_loss, self.val_batches, self._val_targets, self.device
        )
        self.best.consider(epoch, model, self._validation)
        return self._validation


class _EarlyStopping(TrainerCallback):
    """A callback that ends the run once the trainer is out of patience. Every rank has it."""

    def on_training_run_epoch_end(self, trainer: ClassifierTrainer, **_: Any) -> None:
        if trainer.is_out_of_patience and len(trainer.results) < trainer.epochs:
            raise StopTrainingError(
                f"Stopping early, as no model since epoch {trainer.best.epoch} was better."
            )
