"""The stand-in's run history and its MLflow server."""

import json
import re
import threading

from tests.stand_in.answers import PAGE_SIZE, found, now, page
from tests.stand_in.server import ServiceError

FINAL = ("Completed", "Failed", "Canceled")
_REFUSED_PAGE = 1000  # Users report that Azure refused pages of this many points or more.


def default_output(name):
    """Return the folder with a run's logs and its ./outputs."""
    return f"azureml://datastores/workspaceartifactstore/ExperimentRun/dcid.{name}"


def output_path(key, given, datastore="workspaceblobstore"):
    """Return an output's path as a run's definition has it, with `${{name}}` not yet filled in."""
    path = (
        given.get("uri") or f"azureml://datastores/{datastore}/paths/azureml/${{{{name}}}}/{key}/"
    )
    return path.replace("${{default_datastore}}", datastore).replace("${{output_name}}", key)


class History:
    """What the workspace of a service records of its runs."""

    def __init__(self, service):
        self._service = service
        self.errors, self.metrics = {}, {}
        self.histories = {}  # by job and metric, the values in turn or by their steps
        # The steps and the trials. Their `outputs` are assets, which only `rundata` reports.
        self.children = {}
        self.output_uris = {}  # by the id of the asset
        self.output_paths = {}  # by child and key, as in its definition
        self.attempts = {}  # each run's `currentAttemptId`, where that isn't 1
        self.times = {}  # each run's `startTimeUtc` and `endTimeUtc`
        self.executing = set()  # the runs that a cluster will bring to their end
        self._canceled, self._lock = set(), threading.RLock()

    def routes(self):
        workspace = re.escape(self._service.id)
        return {
            "GET /discovery": lambda r: {"api": self._service.url},
            f"GET /history/v1.0{workspace}/runs/([^/]+)/details": self._details,
            f"GET /history/v1.0{workspace}/runs/([^/]+)/children": self._children,
            f"GET /history/v1.0{workspace}/runs/([^/]+)": lambda r, name: self._run(name),
            f"POST /history/v1.0{workspace}/rundata": self._run_data,
            f"POST /(data|modelregistry)/v1.0{workspace}/\\w+/batchGetResolvedUris": self._resolve,
            f"GET /mlflow/v1.0{workspace}/api/2.0/mlflow/runs/get": self._mlflow_run,
            f"GET /mlflow/v1.0{workspace}/api/2.0/mlflow/metrics/get-history": self._mlflow_history,
        }

    # A run's status

    def record(self, name):
        """Return the mapping that holds the status, the tags and the properties of any run."""
        return self.children.get(name) or found(self._service.jobs, name)["properties"]

    def set_status(self, name, status):
        """Move a run on. One that was asked to stop can only end."""
        with self._lock:
            if status in FINAL or name not in self._canceled:
                self.record(name)["status"] = status
                self._times_of(name)

    def cancel(self, name):
        """Cancel a run that hasn't ended. One that a cluster executes ends once it is killed."""
        with self._lock:
            if self.record(name)["status"] not in FINAL:
                self.set_status(name, "CancelRequested" if name in self.executing else "Canceled")
                self._canceled.add(name)

    def is_canceled(self, name):
        """Return whether this run, or one that it is part of, was asked to stop."""
        parent = self.children.get(name, {}).get("parentRunId")
        return name in self._canceled or bool(parent and self.is_canceled(parent))

    def run_to_end(self, name, work):
        """Call `work`, which says whether the run succeeded, and set the run's last status."""
        try:
            succeeded = work()
        except Exception as error:
            self.errors[name], succeeded = repr(error), False
        with self._lock:
            status = "Completed" if succeeded else "Failed"
            self.set_status(name, "Canceled" if self.is_canceled(name) else status)
            self.executing.discard(name)

    def _times_of(self, name):
        """Return a run's times. Where a test sets a status, they are those of the next look."""
        status, times = self.record(name)["status"], self.times.setdefault(name, {})
        if status in ("Running", "Finalizing", *FINAL):
            times.setdefault("startTimeUtc", now())
        if status in FINAL:
            times.setdefault("endTimeUtc", now())
        return times

    # The routes

    def _run(self, name):
        run = self.children.get(name)
        if not run:
            job = found(self._service.jobs, name)
            run = {key: job["properties"].get(key) for key in ("status", "tags", "properties")}
            run |= {"runId": name, "createdUtc": job["systemData"]["createdAt"]}
        attempt = {"currentAttemptId": self.attempts.get(name, 1)}
        return attempt | self._times_of(name) | run | {"outputs": None}

    def _children(self, request, name):
        runs = [run for run in list(self.children.values()) if run["parentRunId"] == name]
        return page(request, [self._run(run["runId"]) for run in reversed(runs)])

    def _run_data(self, request):
        asked = json.loads(request.body)
        name = asked["runId"]
        record, paths, assets = self.record(name), self.output_paths.get(name, {}), {}
        if name in self.children:
            assets = record.get("outputs", {})
        elif record["jobType"] == "Command":
            named = {key: given for key, given in record["outputs"].items() if key != "default"}
            datastore = self._service.library.default_datastore
            paths = {key: output_path(key, given, datastore) for key, given in named.items()}
        data = {key: {"outputLocation": {"uri": {"path": path}}} for key, path in paths.items()}
        return {
            "runMetadata": {"outputs": assets} if asked.get("selectRunMetadata") else None,
            "runDefinition": {"outputData": data} if asked.get("selectRunDefinition") else None,
        }

    def _resolve(self, request, service):
        """Answer with the long form of each URI, which names the workspace."""
        key = "uri" if service == "data" else "path"
        parts = self._service.id.split("/")
        long = (
            f"azureml://subscriptions/{parts[2]}/resourcegroups/{parts[4]}/workspaces/{parts[-1]}"
        )
        uris = {
            each: self.output_uris[each].replace("azureml:/", long)
            for each in json.loads(request.body)["values"]
            if ("/models/" in each) != (service == "data")
        }
        return {"values": {each: {key: uri} for each, uri in uris.items()}}

    def _details(self, request, name):
        error = {"error": {"message": self.errors[name]}} if name in self.errors else None
        status = self.record(name)["status"]
        return {"runId": name, "status": status, "error": error} | self._times_of(name)

    def _mlflow_run(self, request):
        metrics = self.metrics.get(request.query["run_id"], {})
        return {"run": {"data": {"metrics": [{"key": k, "value": v} for k, v in metrics.items()]}}}

    def _mlflow_history(self, request):
        """Answer as protobuf writes JSON, with whole numbers as text and zeros left out."""
        if int(request.query.get("max_results", 0)) >= _REFUSED_PAGE:
            raise ServiceError(400, "INVALID_PARAMETER_VALUE", "max_results is too large")
        values = self.histories.get((request.query["run_id"], request.query["metric_key"]), [])
        start = int(request.query.get("page_token", 0))
        points = [
            {"value": value, "timestamp": str(step + 1)} | ({"step": str(step)} if step else {})
            for step, value in (values.items() if isinstance(values, dict) else enumerate(values))
        ]
        end = start + PAGE_SIZE
        more = {"next_page_token": str(end)} if end < len(values) else {}
        return {"metrics": points[start:end]} | more
