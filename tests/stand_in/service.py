"""A stand-in for Azure ML and for the parts of Resource Manager that we use."""

import copy
import json
import re
from datetime import UTC, datetime

from tests.arm_schemas import load_schema
from tests.stand_in.server import ServiceError
from tests.stand_in.storage import ACCOUNT, CONTAINERS

PROVIDER = "Microsoft.MachineLearningServices"
NAMESPACES = [
    *("MachineLearningServices", "Storage", "KeyVault", "ContainerRegistry", "ManagedIdentity"),
    *("insights", "OperationalInsights"),
]


def now():
    return datetime.now(UTC).isoformat()


class Service:
    """The state of one workspace. It starts as `pulumi up` leaves the stack with these outputs."""

    page_size = 2

    def __init__(self, url, storage, conformance_dir, outputs):
        self.url, self.storage, self._conformance_dir = url, storage, conformance_dir
        self.id = (
            f"/subscriptions/{outputs['subscription_id']}/resourceGroups/{outputs['resource_group']}"
            f"/providers/{PROVIDER}/workspaces/{outputs['workspace']}"
        )
        self.computes = {cluster["name"]: {} for cluster in outputs["clusters"].values()}
        # The keys are (kind, name). Each value maps versions to properties, with the newest last.
        self.assets = {
            ("data", name): {v["version"]: {"dataUri": v["path"]} for v in asset["versions"]}
            for name, asset in outputs["data_assets"].items()
        }
        self.registry = {"sklearn-1.5": ["26", "27"], "acpt-pytorch-2.8-cuda12.6": ["9", "10"]}
        self.jobs, self.errors, self.metrics = {}, {}, {}
        self.histories = {}  # by job and metric, the values in turn or by their steps
        self.children, self.output_uris = {}, {}  # as the run history has them
        self.quota = {
            "Standard NCASv3_T4 Family": 400,
            "standardDSv3Family": 100,
            "TotalLowPriorityCores": 400,
        }
        self.namespaces = list(NAMESPACES)
        self.permissions = [{"actions": ["*"], "notActions": []}]
        self.on_job = lambda job: None

    def answer(self, request):
        """Return the JSON of the reply to a request, or raise a ServiceError."""
        workspace, registry = re.escape(self.id), r"/mferp/managementfrontend/.*/registries/azureml"
        uploaded = "codes|components|environments"
        routes = {
            f"GET {workspace}": self._workspace,
            f"GET {workspace}/datastores/(\\w+)": self._datastore,
            f"GET {workspace}/computes/([^/]+)": self._compute,
            f"GET {workspace}/jobs": lambda r: self._page(r, list(self.jobs.values())[::-1]),
            f"GET {workspace}/jobs/([^/]+)": self._job,
            f"PUT {workspace}/jobs/([^/]+)": self._put_job,
            f"POST {workspace}/jobs/([^/]+)/cancel": self._cancel,
            f"GET {workspace}/(\\w+)/([^/]+)/versions": self._versions,
            f"GET {workspace}/(\\w+)/([^/]+)/versions/([^/]+)": self._version,
            f"PUT {workspace}/({uploaded})/([^/]+)/versions/([^/]+)": self._put_version,
            f"POST {workspace}/codes/([^/]+)/versions/1/startPendingUpload": self._start_upload,
            "GET /discovery": lambda r: {"api": self.url},
            f"GET /history/v1.0{workspace}/runs/([^/]+)/details": self._details,
            f"GET /history/v1.0{workspace}/runs/([^/]+)/children": self._children,
            f"GET /history/v1.0{workspace}/runs/([^/]+)": self._history_run,
            f"POST /(data|modelregistry)/v1.0{workspace}/\\w+/batchGetResolvedUris": self._resolve,
            f"GET /mlflow/v1.0{workspace}/api/2.0/mlflow/runs/get": self._mlflow_run,
            f"GET /mlflow/v1.0{workspace}/api/2.0/mlflow/metrics/get-history": self._mlflow_history,
            "GET /registrymanagement/v1.0/registries/azureml/discovery": self._registry,
            f"GET {registry}/environments/([^/]+)/versions(?:/([^/]+))?": self._curated,
            f"GET /subscriptions/[^/]+/providers/{PROVIDER}/locations/eastus/usages": self._usages,
            "GET /subscriptions/[^/]+/providers": self._providers,
            "GET .*/Microsoft.Authorization/permissions": lambda r: {"value": self.permissions},
        }
        if request.path.startswith("/subscriptions") and "api-version" not in request.query:
            raise ServiceError(400, "MissingApiVersionParameter")
        for pattern, handler in routes.items():
            match = re.fullmatch(pattern, f"{request.method} {request.path}")
            if match:
                return handler(request, *match.groups())
        raise ServiceError(404, "NotFound")

    def alter_replies(self, pattern, change):
        """From now on, answer requests that match "METHOD /path" with `change(reply)`.

        `change` gets a copy of the reply. It edits that in place, or returns other JSON or bytes.
        """
        answer = self.answer

        def altered(request):
            reply = answer(request)
            if not request.matches(pattern):
                return reply
            reply = copy.deepcopy(reply)
            replacement = change(reply)
            return reply if replacement is None else replacement

        self.answer = altered

    def _page(self, request, items):
        start = int(request.query.get("$skip", 0))
        more = f"{self.url}{request.path}?api-version=1&$skip={start + self.page_size}"
        return {
            "value": items[start:][: self.page_size],
            "nextLink": more if items[start + self.page_size :] else None,
        }

    def _checked(self, request, kind, name):
        """Return the `properties` that a PUT sends, if they fit Microsoft's schema."""
        body = _without_nulls(json.loads(request.body))
        if not self._conformance_dir:  # A benchmark has no schemas.
            return body["properties"]
        schema = load_schema(self._conformance_dir, request.query["api-version"], PROVIDER)
        objective = body["properties"].get("objective")
        if objective:  # The SDK sends the goal in lower case, which Azure accepts.
            objective["goal"] = objective["goal"].capitalize()
        # The SDK also sends the name, which Azure ignores.
        sent = {"properties": body["properties"]}
        problems = schema.problems(f"{PROVIDER}/workspaces/{kind}", name, sent)
        if problems:
            raise ServiceError(400, "UserError", f"Invalid request: {problems}")
        return body["properties"]

    def _workspace(self, request):
        tracking = f"{self.url.replace('https', 'azureml')}/mlflow/v1.0{self.id}"
        return {
            "properties": {"discoveryUrl": f"{self.url}/discovery", "mlFlowTrackingUri": tracking}
        }

    def _datastore(self, request, name):
        store = {"datastoreType": "AzureBlob", "credentials": {"credentialsType": "None"}}
        return {
            "properties": store
            | {"accountName": ACCOUNT, "containerName": _found(CONTAINERS, name)}
        }

    def _compute(self, request, name):
        state = {"computeType": "AmlCompute", "properties": _found(self.computes, name)}
        return {"id": f"{self.id}/computes/{name}", "name": name, "properties": state}

    def _version(self, request, kind, name, version):
        properties = _found(_found(self.assets, (kind, name)), version)
        path = f"{self.id}/{kind}/{name}/versions/{version}"
        return {
            "id": path,
            "name": version,
            "properties": properties,
            "systemData": {"createdAt": now()},
        }

    def _versions(self, request, kind, name):
        if "hash" in request.query:  # The SDK is searching for its own earlier upload.
            return {"value": []}
        versions = [
            self._version(request, kind, name, v) for v in _found(self.assets, (kind, name))
        ]
        return self._page(request, _ordered(request, versions))

    def _put_version(self, request, kind, name, version):
        properties = self._checked(request, f"{kind}/versions", version)
        uri = properties.get("codeUri") or properties.get("build", {}).get("contextUri")
        if uri and uri.startswith(self.url) and not self.storage.has_any(uri):
            raise ServiceError(400, "UserError", f"Nothing was uploaded to {uri}")
        self._check_references(properties)
        if self.assets.setdefault((kind, name), {}).setdefault(version, properties) != properties:
            raise ServiceError(409, "UserError", "A version can't be changed")
        return self._version(request, kind, name, version)

    def _start_upload(self, request, name):
        if not self.storage.client.get_container_client(name).exists():
            self.storage.client.create_container(name)
        url = f"{self.url}/{ACCOUNT}/{name}"
        credential = {"credentialType": "SAS", "sasUri": f"{url}?{self.storage.sign(name)}"}
        return {"blobReferenceForConsumption": {"blobUri": url, "credential": credential}}

    def asset(self, reference):
        """Return the properties of the asset that a job names by this id."""
        return self._version(
            None, *re.search(r"/(\w+)/([^/]+)/versions/([^/]+)$", reference).groups()
        )["properties"]

    def _check_references(self, properties):
        """Refuse a job or a component that names something which this workspace lacks."""
        named = re.findall(rf'{re.escape(self.id)}/([^"]+)"', json.dumps(properties))
        for kind, _, rest in (each.partition("/") for each in named):
            if kind == "computes" and rest != "serverless":
                _found(self.computes, rest, status=400)
            elif "/versions/" in rest:
                self.asset(f"/{kind}/{rest}")

    def _job(self, request, name):
        if name in self.children:  # Resource Manager gives no `properties` for a step.
            created = {"createdAt": self.children[name]["createdUtc"]}
            return {"id": f"{self.id}/jobs/{name}", "name": name, "systemData": created}
        return _found(self.jobs, name)

    def _history_run(self, request, name):
        if name in self.children:
            return self.children[name]
        job = _found(self.jobs, name)
        return {
            "runId": name,
            "status": job["properties"]["status"],
            "createdUtc": job["systemData"]["createdAt"],
            "properties": job["properties"]["properties"],
        }

    def _children(self, request, name):
        runs = [run for run in list(self.children.values()) if run["parentRunId"] == name]
        return self._page(request, runs[::-1])

    def _resolve(self, request, service):
        key = "uri" if service == "data" else "path"
        asked = [
            each
            for each in json.loads(request.body)["values"]
            if ("/models/" in each) != (service == "data")
        ]
        return {"values": {each: {key: self.output_uris[each]} for each in asked}}

    def _put_job(self, request, name):
        properties = self._checked(request, "jobs", name)
        if name in self.jobs:
            raise ServiceError(400, "UserError", f"A job named {name} already exists")
        self._check_references(properties)
        default = f"azureml://datastores/workspaceartifactstore/ExperimentRun/dcid.{name}"
        outputs = properties.get("outputs", {}) | {
            "default": {"jobOutputType": "uri_folder", "uri": default}
        }
        self.jobs[name] = {
            "id": f"{self.id}/jobs/{name}",
            "name": name,
            "properties": properties | {"status": "Starting", "outputs": outputs},
            "systemData": {"createdAt": now()},
        }
        reply = json.loads(json.dumps(self.jobs[name]))
        self.on_job(self.jobs[name])
        return reply

    def _cancel(self, request, name):
        _found(self.jobs, name)["properties"]["status"] = "Canceled"
        return {}

    def _details(self, request, name):
        error = {"error": {"message": self.errors[name]}} if name in self.errors else None
        return {
            "runId": name,
            "status": self._history_run(request, name)["status"],
            "error": error,
        }

    def _mlflow_run(self, request):
        metrics = self.metrics.get(request.query["run_id"], {})
        return {"run": {"data": {"metrics": [{"key": k, "value": v} for k, v in metrics.items()]}}}

    def _mlflow_history(self, request):
        """Answer as protobuf writes JSON, with whole numbers as text and zeros left out."""
        values = self.histories.get((request.query["run_id"], request.query["metric_key"]), [])
        start = int(request.query.get("page_token", 0))
        points = [
            {"value": value, "timestamp": str(step + 1)} | ({"step": str(step)} if step else {})
            for step, value in (values.items() if isinstance(values, dict) else enumerate(values))
        ]
        end = start + self.page_size
        more = {"next_page_token": str(end)} if end < len(values) else {}
        return {"metrics": points[start:end]} | more

    def _registry(self, request):
        return {
            "primaryRegionResourceProviderUri": f"{self.url}/",
            "subscriptionId": "s",
            "resourceGroup": "g",
        }

    def _curated(self, request, name, version):
        versions = {each: {"name": each} for each in _found(self.registry, name)}
        if version:
            return _found(versions, version)
        return self._page(request, _ordered(request, list(versions.values())))

    def _usages(self, request):
        rows = []
        for name, limit in self.quota.items():
            row = {"name": {"value": name}, "currentValue": 0, "limit": limit}
            if name.startswith("Total"):
                rows.append(row | {"type": f"{PROVIDER}/t{name[1:]}/usages"})
            else:
                rows.append(row | {"type": f"{PROVIDER}/vmFamily/dedicatedCores/usages"})
                rows.append(
                    row | {"type": f"{PROVIDER}/vmFamily/lowPriorityCores/usages", "limit": -1}
                )
        return self._page(request, rows)

    def _providers(self, request):
        state = {
            name: "Registered" if name in self.namespaces else "NotRegistered"
            for name in NAMESPACES
        }
        return self._page(
            request,
            [{"namespace": f"Microsoft.{k}", "registrationState": v} for k, v in state.items()],
        )


def _found(mapping, key, status=404):
    if key not in mapping:
        raise ServiceError(status, "UserError", f"{key} was not found")
    return mapping[key]


def _ordered(request, oldest_first):
    return (
        oldest_first[::-1] if request.query.get("$orderBy") == "createdtime desc" else oldest_first
    )


def _without_nulls(value):
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
