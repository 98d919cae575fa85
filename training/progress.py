"""Progress for people: a bar on a terminal, and plain lines in a log."""

import sys
import time
from typing import Any, TextIO

from pytorch_accelerated.callbacks import TrainerCallback
from tqdm import tqdm

from training.trainer import ClassifierTrainer

SECONDS_BETWEEN_LINES = 30


class Progress(TrainerCallback):
    """A callback that shows the steps as they go by, and each epoch's metrics at its end."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self._stream = stream or sys.stdout

    def on_train_epoch_start(self, trainer: ClassifierTrainer, **_: Any) -> None:
        self._label = f"epoch {len(trainer.results) + 1}/{trainer.epochs}"
        self._last_line = time.monotonic()
        self._bar = tqdm(
            desc=self._label,
            total=len(trainer.train_batches),
            initial=trainer.train_batches.sampler.batches_done,
            file=self._stream,
            leave=False,
            disable=not self._stream.isatty(),
        )

    def on_train_step_end(self, trainer: ClassifierTrainer, **_: Any) -> None:
        self._bar.update()
        if self._bar.disable and time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            batches = trainer.train_batches
            self._write(f"step {batches.sampler.batches_done + 1}/{len(batches)}")

    def on_training_run_epoch_end(self, trainer: ClassifierTrainer, **_: Any) -> None:
        self._bar.close()
        metrics = trainer.results[-1].metrics
        text = "train_loss {train_loss:.4f}  val_loss {val_loss:.4f}"
        text += "  val_accuracy {val_accuracy:.4f}"
        if "samples_per_second" in metrics:  # A resumed epoch may have had no step left to time.
            text += "  {samples_per_second:.0f} samples/s"
        self._write(text.format(**metrics))

    def _write(self, text: str) -> None:
        self._stream.write(f"{self._label}  {text}\n")
        self._stream.flush()
        self._last_line = time.monotonic()
