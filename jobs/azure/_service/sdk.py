"""Create jobs and environments with azure-ai-ml, whose loader decides if a job file is valid."""

import contextlib
import logging
import os
import tempfile
import threading
from collections import ChainMap
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

from azure.ai.ml import MLClient, _azure_environments, load_component, load_environment, load_job
from azure.ai.ml.exceptions import MlException
from marshmallow import ValidationError

from jobs.azure._service.session import RETRIES
from jobs.azure._service.workspace import Workspace
from jobs.findings import RefusedError, refusal
from jobs.plan._files.snapshots import version_of
from jobs.plan.job_file import dump_yaml

T = TypeVar("T")
_SDK_LOCK = threading.Lock()

# The SDK logs a warning for each experimental class that it uses.
logging.getLogger("azure.ai.ml").setLevel(logging.ERROR)


@contextlib.contextmanager
def _borrowing_the_sdk() -> Iterator[None]:
    """Give the SDK a private copy of the environment, and let one thread use it at a time.

    An MLClient writes its cloud's name to AZUREML_CURRENT_CLOUD, and reads it back later. No other
    process knows our name for the cloud, so the SDK would fail in any that inherited the variable.
    Removing it afterwards isn't safe either: a thread that is going through `os.environ` then gets
    a KeyError, and `requests` goes through it for each request. The SDK has no public way to avoid
    the write, so the one module that uses the variable is given a substitute for `os`.
    """
    module, variables = vars(_azure_environments), ChainMap({}, os.environ)
    with _SDK_LOCK:
        module["os"] = SimpleNamespace(environ=variables, getenv=variables.get)
        try:
            yield
        finally:
            module["os"] = os


def check_job(data: dict[str, Any]) -> None:
    """Refuse a job file that the SDK's loader refuses. Nothing is sent."""
    _load(load_job, data)


class CreationTries:
    """Watches each try of the request that creates a job. The SDK reports only the last one.

    `before_first` is called just before the first try is sent.
    """

    def __init__(self, name: str, before_first: Callable[[], object] = lambda: None) -> None:
        self._name, self._before_first = name, before_first
        self.sent = self._turned_down = 0
        self.accepted_with: dict[str, Any] | None = None  # empty if it is no JSON object

    @property
    def may_have_worked(self) -> bool:
        """Whether any try was accepted, or got no reply, a timeout or a server's error."""
        return self.sent > self._turned_down

    def on_request(self, exchange: Any) -> None:
        if self._creates_the_job(exchange.http_request):
            if not self.sent:
                self._before_first()
            self.sent += 1

    def on_response(self, exchange: Any) -> None:
        if not self._creates_the_job(exchange.http_request):
            return
        status = exchange.http_response.status_code
        if 400 <= status < 500 and status != HTTPStatus.REQUEST_TIMEOUT:
            self._turned_down += 1
        elif status < 300:
            try:
                self.accepted_with = dict(exchange.http_response.json())
            except (TypeError, ValueError):
                self.accepted_with = {}

    def _creates_the_job(self, request: Any) -> bool:
        path: str = request.url.partition("?")[0]
        return request.method == "PUT" and path.endswith(f"/jobs/{self._name}")


@_borrowing_the_sdk()
def create_job(
    workspace: Workspace, data: dict[str, Any], tries: CreationTries | None = None
) -> dict[str, Any] | None:
    """Create a job, and return the JSON with which Azure accepted it, if that was seen.

    Everything that the job names must be in Azure already, or the SDK would upload it in its own
    way. If this raises, `tries` says whether the job may exist all the same.
    """
    tries = tries or CreationTries(data["name"])
    client = _client(workspace, tries)
    try:
        # The job is loaded anew for each try, as the SDK changes the object that it is given.
        workspace.session.call(
            "create the job", lambda: client.jobs.create_or_update(_load(load_job, data))
        )
    except MlException as error:  # The SDK checks a pipeline only now.
        if tries.accepted_with is None:
            raise _refusal(error) from None
    except Exception:
        # The SDK can fail in any way on a reply that it doesn't expect, but the job then exists.
        if tries.accepted_with is None:
            raise
    return tries.accepted_with


@_borrowing_the_sdk()
def create_environment(workspace: Workspace, data: dict[str, Any]) -> None:
    """Register an environment, given the keys of its YAML file."""
    workspace.session.call(
        "register the environment",
        lambda: _client(workspace).environments.create_or_update(_load(load_environment, data)),
    )


@_borrowing_the_sdk()
def create_flow_component(workspace: Workspace, file: Path, version: str, code: str) -> None:
    """Register a prompt flow's run file as a component. `code` is the id of its folder in Azure."""

    def create() -> None:
        component: Any = load_component(file, params_override=[{"version": version}])
        # The SDK has no public way to name a flow's code, and would upload the folder again.
        component._fill_back_code_value(code.removeprefix("azureml:"))
        try:
            _client(workspace).components.create_or_update(component)
        except RuntimeError as error:
            # Azure has the component by now, but the SDK can't read a reply that calls it a flow.
            if "loading from REST" not in str(error):
                raise

    try:
        workspace.session.call("register the flow", create)
    except (ValidationError, MlException) as error:
        raise _refusal(error) from None


def _load(loader: Callable[[Path], T], data: dict[str, Any]) -> T:
    """Pass the data to one of the SDK's loaders, which read only files."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "plan.yml")
        file.write_text(dump_yaml(data), encoding="utf-8")
        try:
            return loader(file)
        except (ValidationError, MlException) as error:
            raise _refusal(error) from None


def _refusal(error: Exception) -> RefusedError:
    return refusal("", f"azure-ai-ml refuses the job: {' '.join(str(error).split())[:600]}")


def _client(workspace: Workspace, tries: CreationTries | None = None) -> MLClient:
    def on_response(exchange: Any) -> None:
        if tries:
            tries.on_response(exchange)
        workspace.session.show_observers(exchange.http_response)

    cloud, outputs = workspace.session.cloud, workspace.outputs
    # The SDK needs all six keys, or it would ask the public cloud for them. We never let it reach
    # storage, so that endpoint is a placeholder.
    ours = {"blob_endpoint", "vault_endpoint"}
    metadata = cloud.model_dump(exclude=ours) | {"storage_endpoint": "invalid"}
    return MLClient(
        workspace.session.login,
        outputs.subscription_id,
        outputs.resource_group,
        outputs.workspace,
        cloud=f"amlstack-{version_of(metadata)}",  # A name can be given endpoints only once.
        cloud_metadata=metadata,
        enable_telemetry=False,
        raw_request_hook=tries.on_request if tries else None,
        raw_response_hook=on_response,
        **RETRIES,
    )
