"""Read and write the runs of a home's MLflow database without a server, in our own types.

amlstack itself no longer uses `Tracker`, which stays because it is a released name. Importing this
module loads MLflow, which takes seconds.
"""

from pathlib import Path

from jobs.backend import MetricPoint, Status, finite_metrics
from jobs.local._tracking.client import DatabaseClient
from jobs.local._tracking.runs import RUN_STATUS, describe_run
from jobs.spec.job import BaseJob


class Tracker:
    """A client of the home's MLflow database, which it creates if there is none."""

    def __init__(self, home: Path) -> None:
        self._database = DatabaseClient(home)
        self.uri = self._database.uri

    def start_run(self, name: str, job: BaseJob, tags: dict[str, str]) -> dict[str, str]:
        """Create a job's run, and return the variables that log to it without a server."""
        variables = self._database.start_run(*describe_run(name, job, tags))
        return {"MLFLOW_TRACKING_URI": self.uri} | variables

    def end_run(self, run_id: str, status: Status) -> None:
        """Mark a run as ended, with MLflow's word for the job's final status."""
        self._database.end_run(run_id, RUN_STATUS[status])

    def metrics(self, run_id: str) -> dict[str, float | None]:
        """Return the last value of each metric, or None for one that isn't finite."""
        return finite_metrics(self._database.metrics(run_id))

    def history(self, run_id: str, metric: str) -> list[MetricPoint]:
        """Return every logged value of a metric, ordered by step and then by time."""
        points = (MetricPoint(*each) for each in self._database.history(run_id, metric))
        return sorted(points, key=lambda point: (point.step, point.timestamp))

    def artifacts(self, run_id: str) -> Path:
        """Return the folder in which MLflow keeps a run's artifacts."""
        return Path(self._database.artifacts(run_id))
