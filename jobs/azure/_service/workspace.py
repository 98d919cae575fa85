"""The one adapter to the workspace's REST routes, at the API versions that azure-ai-ml 1.35 uses.

The SDK has no public way to register code, can't pin a registry's label without a second client,
and takes seconds to import, so all but making jobs and environments goes through here.
"""

import functools
import re
import uuid
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

from infra.outputs import StackOutputs
from jobs.azure._service.blobs import BlobFolder
from jobs.azure._service.session import Session
from jobs.backend import MetricPoint
from jobs.findings import refusal
from jobs.plan.references import Reference

_ASSETS = {"api-version": "2023-04-01-preview"}
_CODES = {"api-version": "2023-04-01"}
_JOBS = {"api-version": "2024-01-01-preview"}
_WORKSPACES = {"api-version": "2024-10-01-preview"}
_REGISTRIES = {"api-version": "2021-10-01-dataplanepreview"}
_NEWEST = {"$orderBy": "createdtime desc", "$top": 1}
_REPORTS_IN_A_PAGE = 25_000  # as MLflow's client asks
_PROVIDER = "providers/Microsoft.MachineLearningServices"
_DATASTORE_URI = re.compile(r"azureml://(?:.*/)?datastores/([^/]+)/paths/(.*)")
_ARTIFACTS_URI = re.compile(r"azureml://(?:.*/)?datastores/([^/]+)/(ExperimentRun/.*)")
DEFAULT_DATASTORE = "workspaceblobstore"
OUR_FILES = f"azureml://datastores/{DEFAULT_DATASTORE}/paths/amlstack"


class Workspace:
    def __init__(self, session: Session, outputs: StackOutputs) -> None:
        self.session, self.outputs = session, outputs
        self.id = (
            f"/subscriptions/{outputs.subscription_id}/resourceGroups/{outputs.resource_group}"
            f"/{_PROVIDER}/workspaces/{outputs.workspace}"
        )
        self._folders: dict[str, BlobFolder] = {}
        # Remembered, for prefetch and so that all steps of a pipeline get the same answer.
        self.find_version = functools.cache(self._find_version)
        self.environment = functools.cache(self._environment)
        self.has_code = functools.cache(self._has_code)
        self.datastore = functools.cache(self._datastore)

    @functools.cached_property
    def properties(self) -> dict[str, Any]:
        found = self.session.request("read the workspace", "GET", self.id, **_WORKSPACES)
        if found is None:
            raise refusal(
                self.outputs.workspace,
                "Azure has no such workspace. Run `pulumi up`, and save the outputs again if you "
                "use --stack-outputs.",
            )
        return dict(found["properties"])

    def _find_version(self, kind: str, reference: Reference) -> str | None:
        """The version that the reference means, if there is one. `kind` is its part of the URL."""
        doing = f"look up {reference}"
        parent, api = f"{self.id}/{kind}", _ASSETS
        if reference.registry:
            parent, api = f"{self._registry(reference.registry)}/{kind}", _REGISTRIES
        versions = f"{parent}/{quote(reference.name)}/versions"
        if reference.version:
            found = self.session.request(
                doing, "GET", f"{versions}/{quote(reference.version)}", **api
            )
        else:
            found = next(self.session.pages(doing, versions, **api, **_NEWEST), None)
        return found and str(found["name"])

    def _registry(self, name: str) -> str:
        route = f"registrymanagement/v1.0/registries/{quote(name)}/discovery"
        url = self.session.cloud.registry_discovery_endpoint + route
        if not (found := self.session.request(f"find the registry {name}", "GET", url)):
            raise refusal(name, "Azure ML has no such registry. Check its name.")
        return (
            f"{found['primaryRegionResourceProviderUri']}mferp/managementfrontend"
            f"/subscriptions/{found['subscriptionId']}/resourceGroups/{found['resourceGroup']}"
            f"/{_PROVIDER}/registries/{quote(name)}"
        )

    def _environment(self, reference: Reference) -> dict[str, Any] | None:
        url = f"{self.id}/environments/{reference.name}/versions/{reference.version}"
        found = self.session.request(f"look up {reference}", "GET", url, **_ASSETS)
        return found and dict(found["properties"])

    def _code_url(self, version: str) -> str:
        # The SDK's shape for code: an anonymous asset, named by a GUID, with the one version 1.
        name = uuid.uuid5(uuid.NAMESPACE_URL, f"amlstack:code:{version}")
        return f"{self.id}/codes/{name}/versions/1"

    def _has_code(self, version: str) -> bool:
        url = self._code_url(version)
        return self.session.request("look up the code", "GET", url, **_CODES) is not None

    def code_folder(self, version: str) -> BlobFolder | None:
        found = self.session.request("look up the code", "GET", self._code_url(version), **_CODES)
        if not found:
            return None
        container, _, path = found["properties"]["codeUri"].rstrip("/").rpartition("/")
        return BlobFolder.at(self.session, container).below(path)

    def register_code(self, version: str, upload: Callable[[BlobFolder], None]) -> str:
        """Calls `upload` only if this version is new, and registers it only once that is done."""
        url, doing = self._code_url(version), "register the code"
        if not self.has_code(version):
            pending = {"pendingUploadType": "TemporaryBlobReference"}
            reply = self.session.request(
                doing, "POST", f"{url}/startPendingUpload", pending, **_CODES
            )
            signed = reply["blobReferenceForConsumption"]["credential"]["sasUri"]
            folder = BlobFolder.signed(self.session, signed).below("code")
            upload(folder)
            body = {"properties": {"codeUri": folder.url, "isAnonymous": True}}
            self.session.request(doing, "PUT", url, body, **_CODES)
        return f"azureml:{url}"  # the SDK would take a shorter name for a folder's

    def _datastore(self, name: str) -> dict[str, Any] | None:
        url = f"{self.id}/datastores/{quote(name)}"
        found = self.session.request(f"read the datastore {name}", "GET", url, **_WORKSPACES)
        return found and dict(found["properties"])

    def folder(self, uri: str) -> BlobFolder:
        """From azureml://datastores/NAME/paths/PATH."""
        if not (match := _DATASTORE_URI.fullmatch(uri) or _ARTIFACTS_URI.fullmatch(uri)):
            raise refusal(uri.partition("?")[0], "This is in no datastore. Fetch it with `azcopy`.")
        name, path = match.groups()
        if name not in self._folders:
            store = self.datastore(name) or {}
            if store.get("datastoreType") != "AzureBlob":
                raise refusal(uri, f"The workspace has no blob datastore '{name}'. Use `azcopy`.")
            self._folders[name] = BlobFolder.of(
                self.session, store["accountName"], store["containerName"]
            )
        return self._folders[name].below(path)

    def job(self, name: str) -> dict[str, Any] | None:
        found = self.session.request(f"read the job {name}", "GET", self._job_url(name), **_JOBS)
        return found and dict(found)

    def jobs(self) -> Iterator[dict[str, Any]]:
        return self.session.pages("list the jobs", f"{self.id}/jobs", **_JOBS)

    def cancel(self, name: str) -> None:
        self.session.request(f"cancel {name}", "POST", f"{self._job_url(name)}/cancel", **_JOBS)

    def _job_url(self, name: str) -> str:
        return f"{self.id}/jobs/{quote(name, safe='')}"

    def cluster_state(self, name: str) -> dict[str, Any]:
        url = f"{self.id}/computes/{quote(name)}"
        found = self.session.request(f"read the cluster {name}", "GET", url, **_WORKSPACES)
        return dict(found["properties"].get("properties") or {}) if found else {}

    @functools.cached_property
    def _api(self) -> str:
        found = self.session.request("find the run history", "GET", self.properties["discoveryUrl"])
        return str(found["api"]).rstrip("/")

    def _history_url(self, name: str) -> str:
        return f"{self._api}/history/v1.0{self.id}/runs/{quote(name, safe='')}"

    def history_run(self, name: str) -> dict[str, Any] | None:
        doing = f"read the history of {name}"
        return self.session.request(doing, "GET", self._history_url(name)) if name else None

    def child_runs(self, name: str) -> Iterator[dict[str, Any]]:
        return self.session.pages(
            f"list the children of {name}", f"{self._history_url(name)}/children"
        )

    def asset_uri(self, asset_id: str, kind: str) -> str | None:
        """Where the output is that the history names by this id and type."""
        route = (
            f"modelregistry/v1.0{self.id}/models"
            if kind.endswith("Model")
            else f"data/v1.0{self.id}/dataversion"
        )
        url = f"{self._api}/{route}/batchGetResolvedUris"
        found = self.session.request("find an output", "POST", url, {"values": [asset_id]})
        resolved = (found.get("values") or {}).get(asset_id) or {}
        uri: str | None = resolved.get("uri") or resolved.get("path")
        return uri

    def run_details(self, name: str) -> dict[str, Any]:
        url = f"{self._history_url(name)}/details"
        return dict(self.session.request(f"read the history of {name}", "GET", url) or {})

    def _ask_mlflow(self, route: str, name: str, **params: Any) -> dict[str, Any]:
        # MLflow's own routes, as its client would bring DefaultAzureCredential with it.
        server = self.properties["mlFlowTrackingUri"].replace("azureml://", "https://", 1)
        url = f"{server.partition('?')[0]}/api/2.0/mlflow/{route}"
        doing = f"read the metrics of {name}"
        return self.session.request(doing, "GET", url, run_id=name, **params) or {}

    def metrics(self, name: str) -> dict[str, float]:
        run = self._ask_mlflow("runs/get", name).get("run", {})
        metrics = run.get("data", {}).get("metrics", [])
        return {metric["key"]: float(metric.get("value", 0)) for metric in metrics}

    def metric_history(self, name: str, metric: str) -> list[MetricPoint]:
        reports: list[MetricPoint] = []
        params = {"run_uuid": name, "metric_key": metric, "max_results": _REPORTS_IN_A_PAGE}
        while True:
            page = self._ask_mlflow("metrics/get-history", name, **params)
            # As protobuf's JSON has it, a zero may be left out, and a whole number be text.
            reports += [
                MetricPoint(
                    int(m.get("step", 0)), int(m.get("timestamp", 0)), float(m.get("value", 0))
                )
                for m in page.get("metrics", [])
            ]
            if not (token := page.get("next_page_token")):
                return reports
            params["page_token"] = token
