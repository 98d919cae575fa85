"""Log to the MLflow run that the job was given. Only the main process uses this."""

import dataclasses
import os
import time
from collections.abc import Mapping
from typing import Any

from pytorch_accelerated.callbacks import TrainerCallback

from training.trainer import ClassifierTrainer


class Tracking(TrainerCallback):
    """Does nothing outside a job, where there is no run."""

    def __init__(self, params: Mapping[str, object]) -> None:
        self._params = params
        self._run_id = os.environ.get("MLFLOW_RUN_ID")

    def on_training_run_start(self, trainer: ClassifierTrainer, **_: Any) -> None:
        if not self._run_id:
            return
        from mlflow import MlflowClient  # seconds to import, which the other ranks are spared
        from mlflow.entities import Param, RunTag

        self._client = MlflowClient()
        configuration = {
            **dataclasses.asdict(trainer.run_config),
            "device": trainer.device.type,
            "loader_workers": trainer.workers,
        }
        self._client.log_batch(
            self._run_id,
            params=[Param(key, str(value)) for key, value in self._params.items()],
            tags=[
                RunTag(key, str(value)) for key, value in configuration.items() if value is not None
            ],
        )

    def on_training_run_epoch_end(self, trainer: ClassifierTrainer, **_: Any) -> None:
        if not self._run_id:
            return
        from mlflow.entities import Metric

        result, now = trainer.results[-1], int(time.time() * 1000)
        metrics = [Metric(key, value, now, result.epoch) for key, value in result.metrics.items()]
        self._client.log_batch(self._run_id, metrics=metrics)
