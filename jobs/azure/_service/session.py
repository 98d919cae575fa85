"""Requests to Azure: retried where that helps, and explained where it doesn't."""

import logging
import re
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Any, TypeVar

from azure.core import PipelineClient
from azure.core.exceptions import (
    AzureError,
    ClientAuthenticationError,
    HttpResponseError,
    IncompleteReadError,
    ServiceRequestError,
    ServiceResponseError,
)
from azure.core.pipeline import policies
from azure.core.rest import HttpRequest

from jobs.azure._service.cloud import Cloud
from jobs.azure._service.login import Login
from jobs.backend import UnreachableError
from jobs.findings import Finding, Level, RefusedError, refusal

T = TypeVar("T")
_LOGGED_OUT = re.compile("az login|AADSTS|not found on path")
_CUT_OFF = (IncompleteReadError, ServiceRequestError, ServiceResponseError)
RETRIES: dict[str, Any] = {
    "retry_total": 6,
    "retry_status": 6,
    "retry_backoff_factor": 0.5,
    "retry_backoff_max": 30,
}

# We explain failures ourselves, and the libraries' own lines would come on top.
logging.getLogger("azure").addHandler(logging.NullHandler())


def status_of(error: AzureError) -> int | None:
    return error.status_code if isinstance(error, HttpResponseError) else None


class Session:
    def __init__(self, cloud: Cloud, tenant_id: str | None, stack: str) -> None:
        self.cloud = cloud
        self.login = Login(cloud, tenant_id)
        self._tenant_id, self._stack = tenant_id, stack
        self._client: PipelineClient[HttpRequest, Any] = PipelineClient(
            cloud.resource_manager,
            policies=[
                policies.UserAgentPolicy("amlstack"),
                policies.RetryPolicy(**RETRIES),
                policies.BearerTokenCredentialPolicy(self.login, cloud.scope),
            ],
            connection_timeout=30,
            read_timeout=120,
        )

    def log_in(self) -> str:
        """Returns the token for Resource Manager."""
        return self.call("log in", lambda: self.login.get_token(self.cloud.scope).token)

    def call(self, doing: str, action: Callable[[], T]) -> T:
        """`doing` completes "Azure refused to ...". The action must be safe to repeat."""
        try:
            try:
                return action()
            except AzureError as error:
                if status_of(error) != HTTPStatus.UNAUTHORIZED:
                    raise
                self.login.forget()  # it expired early, as after a laptop's sleep
                return action()
        except AzureError as error:
            raise self._explain(error, doing) from error

    def request(self, doing: str, method: str, url: str, body: Any = None, **params: Any) -> Any:
        """The reply's JSON. For a GET of something that isn't there, None."""

        def send() -> Any:
            address = self.cloud.resource_manager + url[1:] if url.startswith("/") else url
            response = self._client.send_request(
                HttpRequest(method, address, params=params, json=body)
            )
            if method == "GET" and response.status_code == HTTPStatus.NOT_FOUND:
                return None
            response.raise_for_status()
            return response.json() if response.content else {}

        return self.call(doing, send)

    def pages(self, doing: str, url: str, **params: Any) -> Iterator[Any]:
        """Each item of a list, which may have empty pages before its end."""
        while url and (page := self.request(doing, "GET", url, **params)):
            yield from page.get("value", [])
            url, params = page.get("nextLink"), {}

    def _explain(self, error: AzureError, doing: str) -> RefusedError:
        status, said = status_of(error), _message(error)
        no_token = isinstance(error, ClientAuthenticationError) and not status
        if status == HTTPStatus.UNAUTHORIZED or (no_token and _LOGGED_OUT.search(str(error))):
            return refusal("", self._login_remedy(error))
        if status == HTTPStatus.FORBIDDEN and (remedy := _access_remedy(error)):
            return refusal(
                "",
                f"Azure refused to {doing}. {remedy}, and run `pulumi up --stack {self._stack}`. "
                "A change takes some minutes to work.",
            )
        if no_token:  # as when the Azure CLI can't reach the network to renew it
            said = "no token could be had; `az account get-access-token` says why"
        if no_token or isinstance(error, _CUT_OFF) or status in (408, 429) or (status or 0) >= 500:
            message = f"Couldn't {doing} ({said}). Check the network, and try again."
            return UnreachableError([Finding(Level.ERROR, "", message)])
        return refusal("", f"Azure refused to {doing}: {said}")

    def _login_remedy(self, error: AzureError) -> str:
        command = "az login" + (f" --tenant {self._tenant_id}" if self._tenant_id else "")
        if "not found on path" in str(error):
            return f"There is no Azure login, and no Azure CLI. Install it, and run `{command}`."
        if code := re.search(r"AADSTS\d+[^\n]{0,200}", str(error)):
            return f"The Azure login failed ({code[0]}). Mend AZURE_*, or run `{command}`."
        return f"There is no valid Azure login. Run `{command}`."


def _access_remedy(error: AzureError) -> str | None:
    """None where the cause is something else, such as an Azure Policy."""
    code = getattr(error, "error_code", None)  # storage's
    if code == "AuthorizationFailure":
        return "Its firewall doesn't admit your address. Add it to network.submitter_ips"
    if re.search("(?i)authoriz|permission", f"{code} {error}"):
        return (
            "You lack a role. Add your object id (`az ad signed-in-user show --query id`) to the "
            "stack's submitters"
        )
    return None


def _message(error: AzureError) -> str:
    # A URL's query may be a signature.
    return re.sub(r"\?\S+", "", " ".join(str(error.message).partition("\nCode:")[0].split()))[:400]
