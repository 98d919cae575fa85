"""The routes of a workspace's run history, which alone knows steps and trials, and of MLflow."""

import functools
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from jobs.azure._service import job_replies, replies
from jobs.azure._service.session import Session
from jobs.backend import MetricPoint

_POINTS_IN_A_PAGE = 999  # Users report that Azure refused pages of 1,000 or more.
_HISTORY_API = {"api-version": "v1.0"}


class Runs:
    """What a workspace records of its runs. A `find_` method returns None for what isn't there."""

    def __init__(
        self,
        session: Session,
        workspace_id: str,
        read_workspace: Callable[[], replies.WorkspaceResource],
    ) -> None:
        self._session, self._workspace_id = session, workspace_id
        self._read_workspace = read_workspace

    @functools.cached_property
    def _api_url(self) -> str:
        """The address of the workspace's services outside Resource Manager."""
        doing, url = "find the run history", self._read_workspace().properties.discovery_url
        found = self._session.get(replies.Discovery, doing, url)
        return replies.require(found, "api", doing).api.rstrip("/")

    @property
    def _history_url(self) -> str:
        return f"{self._api_url}/history/v1.0{self._workspace_id}"

    def run_url(self, name: str) -> str:
        return f"{self._history_url}/runs/{quote(name, safe='')}"

    def find_run(self, name: str) -> job_replies.HistoryRun | None:
        doing = f"read the history of {name}"
        return self._session.get(job_replies.HistoryRun, doing, self.run_url(name))

    def list_child_runs(self, name: str) -> list[job_replies.HistoryRun]:
        """Return the steps of a pipeline or the trials of a sweep, as far as they have started."""
        doing, url = f"list the children of {name}", f"{self.run_url(name)}/children"
        return list(self._session.items(job_replies.HistoryRun, doing, url))

    def find_run_details(self, name: str) -> job_replies.RunDetails | None:
        doing, url = f"read the history of {name}", f"{self.run_url(name)}/details"
        return self._session.get(job_replies.RunDetails, doing, url)

    def run_data(self, name: str) -> job_replies.RunData:
        """Return a run's outputs, both as assets and as the paths in its definition."""
        url = f"{self._history_url}/rundata"
        selected = ("selectRunMetadata", "selectRunDefinition", "selectJobSpecification")
        body = {"runId": name, **dict.fromkeys(selected, True)}  # as the SDK asks
        return self._session.post(job_replies.RunData, f"find the outputs of {name}", url, body)

    def hide(self, name: str, experiment: str) -> None:
        """Archive a job with the request that the SDK's `jobs.archive` sends."""
        route = f"experiments/{quote(experiment, safe='')}/runs/{quote(name, safe='')}"
        url = f"{self._history_url}/{route}"
        self._session.request(f"archive {name}", "PATCH", url, {"hidden": True}, **_HISTORY_API)

    def asset_uri(self, asset_id: str, kind: str) -> str | None:
        """Return the location of the output that the history names by this id and type."""
        if kind.endswith("Model"):
            route = f"modelregistry/v1.0{self._workspace_id}/models"
        else:
            route = f"data/v1.0{self._workspace_id}/dataversion"
        url = f"{self._api_url}/{route}/batchGetResolvedUris"
        body = {"values": [asset_id]}
        reply = self._session.post(job_replies.ResolvedUris, "find an output", url, body)
        resolved = reply.values.get(asset_id)
        return (resolved.uri or resolved.path) if resolved else None

    # MLflow

    def metrics(self, name: str) -> dict[str, float]:
        """Return the last value of each of a job's metrics."""
        found = self._get_from_mlflow(job_replies.MlflowRunReply, "runs/get", name, {})
        if not found or not found.run.data:
            return {}
        return {metric.key: metric.value for metric in found.run.data.metrics}

    def metric_history(self, name: str, metric: str) -> list[MetricPoint]:
        """Return all the values that a job has logged for one metric."""
        points: list[MetricPoint] = []
        query = {"run_uuid": name, "metric_key": metric, "max_results": _POINTS_IN_A_PAGE}
        route = "metrics/get-history"
        while True:
            page = self._get_from_mlflow(job_replies.MetricHistoryPage, route, name, query)
            if not page:
                return points
            points += [MetricPoint(each.step, each.timestamp, each.value) for each in page.metrics]
            if not page.next_page_token:
                return points
            query["page_token"] = page.next_page_token

    def _get_from_mlflow(
        self, model: type[replies.R], route: str, name: str, query: dict[str, Any]
    ) -> replies.R | None:
        """Call one of MLflow's REST routes. Its client would log in by DefaultAzureCredential."""
        doing = f"read the metrics of {name}"
        tracking_uri = replies.require(
            self._read_workspace().properties.ml_flow_tracking_uri,
            "properties.mlFlowTrackingUri",
            doing,
        )
        server = tracking_uri.replace("azureml://", "https://", 1).partition("?")[0]
        url = f"{server}/api/2.0/mlflow/{route}"
        return self._session.get(model, doing, url, {"run_id": name, **query})
