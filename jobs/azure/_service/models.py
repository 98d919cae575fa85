"""The routes of a workspace's registered models."""

from collections.abc import Mapping
from urllib.parse import quote

from pydantic import Field

from jobs.azure._service.replies import Labels, Reply, Resource, parse
from jobs.azure._service.workspace import ASSETS_API, Workspace
from jobs.data._models import CUSTOM, MLFLOW, TRITON, ModelVersion
from jobs.plan.references import Reference


class _ContainerProperties(Reply):
    next_version: str | None = None


class _Container(Reply):
    """A model with all its versions."""

    properties: _ContainerProperties | None = None


class _VersionProperties(Reply):
    model_type: str = CUSTOM
    model_uri: str = ""
    tags: Labels = Field({})
    properties: Labels = Field({})


class _Version(Resource):
    properties: _VersionProperties | None = None

    def described(self) -> ModelVersion:
        """Return the version in our terms. A model of SDK v1 has a type that no input can have."""
        found = self.properties or _VersionProperties()
        spelt = found.model_type.lower()
        kind = next((each for each in (MLFLOW, TRITON) if spelt[:6] == each[:6]), CUSTOM)
        return ModelVersion(self.name, kind, found.model_uri, found.tags | found.properties)


class ModelRoutes:
    """Reads and creates versions of models. It remembers nothing, as others may be adding some."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._session = workspace, workspace.session

    def _url(self, name: str, version: str | None = None) -> str:
        container = f"{self._workspace.id}/models/{quote(name, safe='')}"
        return f"{container}/versions/{quote(version, safe='')}" if version else container

    def find(self, name: str, version: str) -> ModelVersion | None:
        """Return a version of a model, if there is one."""
        doing = f"look up {Reference(name, version)}"
        found = self._session.get_own(_Version, doing, self._url(name, version), ASSETS_API)
        return found.described() if found else None

    def next_version(self, name: str) -> int:
        """Return the number that Azure would give to a model's next version."""
        doing = f"look up the model {name}"
        found = self._session.get_own(_Container, doing, self._url(name), ASSETS_API)
        number = found.properties.next_version if found and found.properties else None
        return int(number) if number and number.isdecimal() else 1

    def create(self, name: str, version: str, properties: Mapping[str, object]) -> ModelVersion:
        """Send a version's properties, and return the version as Azure then has it."""
        doing, url = f"register the model {name}", self._url(name, version)
        reply = self._session.request(doing, "PUT", url, {"properties": properties}, **ASSETS_API)
        return parse(_Version, reply, doing).described()
