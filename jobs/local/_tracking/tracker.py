"""Each job's MLflow run, in one SQLite database for the home. Importing this takes seconds."""

import logging
import os
import tempfile
from pathlib import Path
from urllib.parse import unquote, urlparse

from filelock import FileLock

from jobs import settings
from jobs.backend import DEFAULT_EXPERIMENT, MetricPoint, Status, finite_metrics
from jobs.findings import refusal
from jobs.local._tracking.database import database_in, database_uri
from jobs.spec.job import BaseJob

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # read on import

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import DatabaseError

logging.getLogger("mlflow").setLevel(logging.WARNING)

_RUN_STATUS = {Status.COMPLETED: "FINISHED", Status.FAILED: "FAILED", Status.CANCELED: "KILLED"}


class Tracker:
    def __init__(self, home: Path) -> None:
        self._folder = settings.home_folder(home, "mlflow")
        self._lock = FileLock(self._folder / ".lock")
        database = database_in(home)
        with self._lock:
            if not database.exists():
                # Made aside, so that a kill in these seconds leaves no half-made schema.
                with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                    MlflowClient(database_uri(Path(scratch, "new.db"))).search_experiments()
                    Path(scratch, "new.db").rename(database)
        self.uri = database_uri(database)
        try:
            self._client = MlflowClient(self.uri)
        except (DatabaseError, MlflowException) as error:
            cause = str(error).partition("\n")[0]
            raise refusal(
                str(database), f"MLflow can't open this: {cause}. Move it aside to start a new one."
            ) from error

    def start_run(self, name: str, job: BaseJob, tags: dict[str, str]) -> dict[str, str]:
        """Returns the variables that hand the run to the job."""
        experiment_name = job.experiment_name or DEFAULT_EXPERIMENT
        experiment_id = self._experiment_id(experiment_name)
        all_tags = {key: value or "" for key, value in job.tags.items()} | tags
        run = self._client.create_run(
            experiment_id, tags=all_tags, run_name=job.display_name or name
        )
        return {
            "MLFLOW_TRACKING_URI": self.uri,
            "MLFLOW_RUN_ID": run.info.run_id,
            "MLFLOW_EXPERIMENT_ID": experiment_id,
            "MLFLOW_EXPERIMENT_NAME": experiment_name,
        }

    def end_run(self, run_id: str, status: Status) -> None:
        self._client.set_terminated(run_id, _RUN_STATUS[status])

    def metrics(self, run_id: str) -> dict[str, float | None]:
        return finite_metrics(self._client.get_run(run_id).data.metrics)

    def history(self, run_id: str, metric: str) -> list[MetricPoint]:
        logged = self._client.get_metric_history(run_id, metric)
        reports = (MetricPoint(each.step, each.timestamp, each.value) for each in logged)
        return sorted(reports, key=lambda each: (each.step, each.timestamp))

    def artifacts(self, run_id: str) -> Path:
        return Path(unquote(urlparse(str(self._client.get_run(run_id).info.artifact_uri)).path))

    def _experiment_id(self, name: str) -> str:
        with self._lock:
            experiment = self._client.get_experiment_by_name(name)
            if experiment is None:
                return self._client.create_experiment(name, (self._folder / "artifacts").as_uri())
            if experiment.lifecycle_stage != "active":
                self._client.restore_experiment(experiment.experiment_id)
            return str(experiment.experiment_id)
