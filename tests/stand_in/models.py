"""The workspace's registry of models. `Assets` keeps their versions, and answers the reads."""

import dataclasses
import re
import threading

from tests.stand_in.answers import found
from tests.stand_in.history import default_output, output_path
from tests.stand_in.server import ServiceError

_JOB_URI = re.compile(r"azureml://jobs/([^/]+)/outputs/(\w+)(?:/paths/(.+))?")
_LONG_FORM = re.compile(r"azureml://subscriptions/[^/]+/(?:[^/]+/){4}(?=datastores/)")
_SCHEMA = {"api-version": "2023-04-01-preview"}  # the nearest that we have to the SDK's version


class Models:
    def __init__(self, service):
        self._service, self._lock = service, threading.Lock()
        # No source shows what Azure does in these cases, so tests try both ways.
        self.finds_outputs_of_children = True  # by a step's or a trial's name
        self.taken_status = 409  # for a version that exists with other files; 200 leaves it be
        self.accepts_a_repeat = True  # of the request that made a version

    def routes(self):
        models = f"{re.escape(self._service.id)}/models"
        return {
            f"GET {models}/([^/]+)": self._container,
            f"PUT {models}/([^/]+)/versions/([^/]+)": self._put_version,
        }

    def files_of_input(self, given, asset_id):
        """Return the URI of the files of a job's input, which is a data asset or a model."""
        asset = self._service.asset(asset_id)
        kind = given.get("jobInputType") or given.get("job_input_type") or ""
        if ("modelUri" in asset) != kind.endswith("_model"):
            raise ValueError(f"An input of the type {kind} can't be {asset_id}")
        return asset.get("dataUri") or _LONG_FORM.sub("azureml://", asset["modelUri"])

    def _container(self, request, name):
        versions = found(
            self._service.assets, ("models", name), self._service.library.missing_status
        )
        state = {"latestVersion": [*versions][-1], "nextVersion": str(max(map(int, versions)) + 1)}
        return {"id": f"{self._service.id}/models/{name}", "name": name, "properties": state}

    def _put_version(self, request, name, version):
        as_known = dataclasses.replace(request, query=_SCHEMA)
        sent = self._service.library.checked(as_known, "models/versions", version)
        if not re.fullmatch(r"[a-zA-Z0-9][\w-]{0,254}", name) or not version.isdecimal():
            raise ServiceError(400, "UserError", "The name or the version is invalid")
        for labels in (sent.get("tags", {}), sent.get("properties", {})):
            if len(labels) > 50 or any(len(k) > 100 or len(v) > 1000 for k, v in labels.items()):
                raise ServiceError(400, "UserError", "The tags or the properties are too large")
        # The SDK can't read a reply that has no flavors.
        stored = {"flavors": {}} | sent | self._located(sent["modelUri"])
        with self._lock:
            versions = self._service.assets.setdefault(("models", name), {})
            earlier = versions.setdefault(version, stored)
        if earlier is not stored:
            if earlier["modelUri"] != stored["modelUri"] and self.taken_status != 200:
                raise ServiceError(self.taken_status, "UserError", "Asset paths cannot be updated.")
            if not self.accepts_a_repeat:
                raise ServiceError(409, "UserError", "The version exists")
        path = f"{self._service.id}/models/{name}/versions/{version}"
        return {"id": path, "name": version, "properties": earlier, "systemData": {}}

    def _located(self, uri):
        """Return the properties that say where a model's files are, and refuse if it has none."""
        match, job = _JOB_URI.fullmatch(uri), {}
        if match:
            name, key, path = match.groups()
            uri, job = f"{self._output(name, key).rstrip('/')}/{path or ''}", {"jobName": name}
        short = _LONG_FORM.sub("azureml://", uri)
        if not self._service.storage.has_any(short):
            raise ServiceError(400, "UserError", f"No artifacts matching {uri} found from Job.")
        return {"modelUri": uri, **job}

    def _output(self, name, key):
        history = self._service.history
        if name in history.children and not self.finds_outputs_of_children:
            raise ServiceError(400, "UserError", "The request is invalid.")
        if key == "artifacts":
            return default_output(name).replace("/ExperimentRun", "/paths/ExperimentRun")
        if name in history.children:
            path = found(history.output_paths.get(name, {}), key, 400)
        else:
            path = output_path(key, found(history.record(name)["outputs"], key, 400))
        return path.replace("${{name}}", name)
