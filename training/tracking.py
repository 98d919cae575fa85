"""Log to a file and to the job's MLflow run. Only the main process uses this."""

from __future__ import annotations

import dataclasses
import json
import logging
import os
import queue
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytorch_accelerated.callbacks import TrainerCallback

from training.tally import EpochResult

if TYPE_CHECKING:  # These load timm, which would cost the allreduce job seconds.
    from training._validation import ClassScore
    from training.trainer import ClassifierTrainer

# Azure ML's limits on a run, and MLflow's on one request.
MOST_PARAMS, MOST_TAGS, MOST_METRIC_NAMES, LONGEST_VALUE, BATCH = 200, 30, 50, 500, 100
PAUSES_BETWEEN_TRIES = (1.0, 5.0)
SECONDS_TO_FLUSH = 30.0
_MOST_LOGGED_CLASSES = 15  # each takes two of the run's metric names
log = logging.getLogger("training")


class BackgroundRun:
    """Logs to an MLflow run from a background thread, within Azure ML's limits.

    A tracker that is slow or down costs training nothing but one warning.
    """

    def __init__(self, run_id: str) -> None:
        self._run_id, self._uri = run_id, os.environ.get("MLFLOW_TRACKING_URI")
        self._tasks: queue.SimpleQueue[Callable[[Any], object] | None] = queue.SimpleQueue()
        self._metric_names: set[str] = set()
        self._warned = False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def log_params(self, params: Mapping[str, object]) -> None:
        """Queue the parameters. Those that the run has already are left as they are."""
        if len(params) > MOST_PARAMS:
            self._warn(f"takes only {MOST_PARAMS} of the {len(params)} parameters")

        def send(client: Any) -> None:
            from mlflow.entities import Param

            # A parameter can't be changed, and an earlier attempt may have logged it.
            logged = client.get_run(self._run_id).data.params
            new = [Param(key, text) for key, text in _texts(params) if key not in logged]
            self._send(client, "params", new[: max(0, MOST_PARAMS - len(logged))])

        self._tasks.put(send)

    def log_tags(self, tags: Mapping[str, object]) -> None:
        """Queue the tags."""

        def send(client: Any) -> None:
            from mlflow.entities import RunTag

            self._send(client, "tags", [RunTag(*pair) for pair in _texts(tags)[:MOST_TAGS]])

        self._tasks.put(send)

    def log_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        """Queue the metrics. New names are dropped once the run has as many as Azure ML allows."""
        new = [name for name in metrics if name not in self._metric_names]
        self._metric_names.update(new[: MOST_METRIC_NAMES - len(self._metric_names)])
        kept = {name: value for name, value in metrics.items() if name in self._metric_names}
        now = int(time.time() * 1000)

        def send(client: Any) -> None:
            from mlflow.entities import Metric

            self._send(client, "metrics", [Metric(*pair, now, step) for pair in kept.items()])

        self._tasks.put(send)

    def close(self) -> None:
        """Send what is queued, waiting for at most `SECONDS_TO_FLUSH`."""
        self._tasks.put(None)
        self._thread.join(SECONDS_TO_FLUSH)
        if self._thread.is_alive():
            self._warn("is too slow to wait for")

    def _send(self, client: Any, kind: str, entries: Sequence[object]) -> None:
        for start in range(0, len(entries), BATCH):
            client.log_batch(self._run_id, **{kind: entries[start : start + BATCH]})

    def _work(self) -> None:
        """Run the queued tasks until `close`, and retry each one that fails."""
        client = None
        for task in iter(self._tasks.get, None):
            for pause in (*PAUSES_BETWEEN_TRIES, None):
                try:
                    import mlflow

                    client = client or mlflow.MlflowClient(self._uri)
                    task(client)
                    break
                except Exception as error:  # whatever it is, training goes on
                    if pause is None:
                        self._warn(f"fails ({type(error).__name__})")  # its text may hold a token
                    else:
                        time.sleep(pause)

    def _warn(self, problem: str) -> None:
        """Log a warning, but only for the first problem."""
        if not self._warned:
            self._warned = True
            log.warning(
                f"MLflow {problem}. Training goes on, and the job's outputs have every metric and "
                "parameter."
            )


def _texts(values: Mapping[str, object]) -> list[tuple[str, str]]:
    """Return the keys and values as text, cut to the lengths that Azure ML accepts."""
    return [(key[:100], str(value)[:LONGEST_VALUE]) for key, value in values.items()]


class Tracking(TrainerCallback):
    """A callback that logs the parameters and the metrics to files and to MLflow.

    Outside a job there is no MLflow run, and only the files are written.
    """

    def __init__(self, params: Mapping[str, object], folder: Path) -> None:
        self._params, self._folder = params, folder
        self._run: BackgroundRun | None = None
        self._points_logged = 0

    def on_training_run_start(self, trainer: ClassifierTrainer, **_: Any) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / "params.json").write_text(json.dumps(self._params, indent=2, default=str))
        (self._folder / "metrics.jsonl").write_text("")
        (self._folder / "steps.jsonl").write_text("")
        self._log_points(trainer)  # to the file alone, as there may be thousands from before
        run_id = os.environ.get("MLFLOW_RUN_ID")
        if run_id:
            configuration = dataclasses.asdict(trainer.run_config) | {
                "num_epochs": trainer.epochs,
                "device": trainer.device.type,
                "loader_workers": trainer.workers,
            }
            self._run = BackgroundRun(run_id)
            self._run.log_params(self._params)
            self._run.log_tags({k: v for k, v in configuration.items() if v is not None})
        # After a restart the folder is fresh, and the tracker may have missed the last epochs.
        for result in trainer.results:
            self._log(result)

    def on_train_step_end(self, trainer: ClassifierTrainer, **_: Any) -> None:
        self._log_points(trainer)

    def on_training_run_epoch_end(self, trainer: ClassifierTrainer, **_: Any) -> None:
        self._log_points(trainer)
        self._log(trainer.results[-1])

    def on_training_run_end(self, trainer: ClassifierTrainer, **_: Any) -> None:
        if self._run:
            self._run.log_metrics(_class_metrics(trainer.class_scores), len(trainer.results))
            self._run.close()

    def _log_points(self, trainer: ClassifierTrainer) -> None:
        """Log the points that the step curve has gained since the last call."""
        for point in trainer.step_curve.points[self._points_logged :]:
            self._points_logged += 1
            fields = point._asdict()
            with (self._folder / "steps.jsonl").open("a") as file:
                file.write(json.dumps(fields) + "\n")
            if self._run:
                step = fields.pop("step")
                self._run.log_metrics(fields, step)

    def _log(self, result: EpochResult) -> None:
        with (self._folder / "metrics.jsonl").open("a") as file:
            file.write(json.dumps({"epoch": result.epoch, **result.metrics}) + "\n")
        if self._run:
            self._run.log_metrics(result.metrics, result.epoch)


def _class_metrics(scores: Sequence[ClassScore]) -> dict[str, float]:
    """Return the classes' precision and recall as metrics. Of many, the least recalled are kept."""
    by_recall = sorted(scores, key=lambda score: 1 if score.recall is None else score.recall)
    kept = set(by_recall[:_MOST_LOGGED_CLASSES])
    metrics: dict[str, float | None] = {}
    names = set()
    for number, score in enumerate(scores):
        if score not in kept:
            continue
        # MLflow refuses most punctuation, and a name that isn't a plain path.
        name = re.sub(r"[^\w -]", "_", score.name)[:80]
        while name in names:
            name += f"_{number}"
        names.add(name)
        metrics |= {f"precision/{name}": score.precision, f"recall/{name}": score.recall}
    return {name: value for name, value in sorted(metrics.items()) if value is not None}
