"""Send requests to Azure: retry them where that helps, and explain them where it doesn't."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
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
from azure.core.rest import HttpRequest, HttpResponse
from urllib3.util import Retry

from infra.outputs import StackOutputs
from jobs.azure._service.cloud import Cloud
from jobs.azure._service.login import Login, why_no_token
from jobs.azure._service.private_network import IN_A_WORKSPACE, PrivateNetwork, Service
from jobs.azure._service.replies import Page, R, parse, unreadable
from jobs.backend import UnreachableError
from jobs.findings import Finding, Level, RefusedError, refusal

T = TypeVar("T")
Query = Mapping[str, Any]
STORAGE_CONNECTIONS = 16
SUBMITTER_ROLE = "AzureML Data Scientist on the workspace"
GET_PAST_FIREWALL = "Work from a network that it admits, or ask its owner to add yours"
_LOGGED_OUT = re.compile("az login|AADSTS|not found on path")
# How a credential reports an outage. The last is also the Azure CLI's running out of time.
_NO_ANSWER = re.compile(
    "(?i)connection|network|unreachable|timed? ?out|max retries|failed to resolve|no response"
    "|(service|temporarily) unavailable|failed to invoke the azure cli"
)
_NOT_FOUND = re.compile(r"(?i)not ?found|(not|n't) (be found|find|exist)|\bno \w+ exists")
_CUT_OFF = (IncompleteReadError, ServiceRequestError, ServiceResponseError)
RETRIES: dict[str, Any] = {
    "retry_total": 6,
    "retry_status": 6,
    "retry_backoff_factor": 0.5,
    "retry_backoff_max": 30,
}
# The storage SDK retries a lost connection and a server's error itself, but never a 429.
_RETRY_THROTTLING = Retry(
    total=RETRIES["retry_total"],
    connect=0,
    read=False,
    other=0,
    allowed_methods=None,
    status_forcelist=[HTTPStatus.TOO_MANY_REQUESTS],
    backoff_factor=RETRIES["retry_backoff_factor"],
    raise_on_status=False,
)

# We explain failures ourselves, so the libraries' own log lines would only repeat them.
logging.getLogger("azure").addHandler(logging.NullHandler())


def status_of(error: AzureError) -> int | None:
    """Return the HTTP status behind an error, or None if no reply came."""
    return error.status_code if isinstance(error, HttpResponseError) else None


def status_behind(refused: RefusedError) -> int | None:
    """Return the HTTP status for which a session raised a refusal, if there was one."""
    cause = refused.__cause__
    return status_of(cause) if isinstance(cause, AzureError) else None


def is_denial(refused: RefusedError) -> bool:
    """Return whether Azure refused because this user, or this address, may not do it."""
    return status_behind(refused) == HTTPStatus.FORBIDDEN


class Session:
    """A login and the connections that use it. It caches no reply, so operations can share it."""

    def __init__(
        self,
        cloud: Cloud,
        tenant_id: str | None,
        stack: str,
        *,
        made_by_pulumi: bool = True,
        outputs: StackOutputs | None = None,
    ) -> None:
        self.cloud = cloud
        self.login = Login(cloud, tenant_id)
        self.network = PrivateNetwork(cloud, outputs)
        self.observers: list[Callable[[HttpResponse], object]] = []  # each sees every reply
        self._tenant_id, self._stack, self._made_by_pulumi = tenant_id, stack, made_by_pulumi
        self._client: PipelineClient[HttpRequest, Any] = PipelineClient(
            cloud.resource_manager,
            policies=[
                policies.UserAgentPolicy("amlstack"),
                policies.RetryPolicy(**RETRIES),
                policies.BearerTokenCredentialPolicy(self.login, cloud.scope),
            ],
            transport=self.network.transport(Service.WORKSPACE, read_timeout=120),
        )
        # The default pool would keep only ten open.
        self.storage_connections = self.network.connections(
            Service.STORAGE, pool_maxsize=STORAGE_CONNECTIONS, max_retries=_RETRY_THROTTLING
        )

    def log_in(self) -> str:
        """Log in unless that is already done, and return the token for Resource Manager."""
        return self.call("log in", lambda: self.login.get_token(self.cloud.scope).token)

    def show_observers(self, response: HttpResponse) -> None:
        """Pass on a reply to this session's request, or to one of the SDK's."""
        for observe in self.observers:
            observe(response)

    def call(self, doing: str, action: Callable[[], T]) -> T:
        """Run an action that calls Azure, and turn its failure into a refusal with a remedy.

        `doing` completes "Azure refused to ...". The action must be safe to repeat.
        """
        try:
            try:
                return action()
            except AzureError as error:
                if status_of(error) != HTTPStatus.UNAUTHORIZED:
                    raise
                self.login.forget()  # The token expired early, as after a laptop's sleep.
                return action()
        except AzureError as error:
            request = _request_behind(error)
            if request and IN_A_WORKSPACE in request.url:  # The SDK has its own connections.
                self.network.check_workspace_refusal(request.url, status_of(error), str(error))
            raise self._explain(error, doing) from error

    def get(self, model: type[R], doing: str, url: str, query: Query | None = None) -> R | None:
        """Return the reply to a GET as a model, or None if there is nothing at the URL."""
        data = self.request(doing, "GET", url, **(query or {}))
        return None if data is None else parse(model, data, doing)

    def get_own(self, model: type[R], doing: str, url: str, query: Query) -> R | None:
        """Look up something that we create if it is missing. A 404 or any 400 gives None.

        If the 400 had another cause, the creation fails and says so.
        """
        try:
            return self.get(model, doing, url, query)
        except RefusedError as refused:
            if status_behind(refused) == HTTPStatus.BAD_REQUEST:
                return None
            raise

    def post(
        self, model: type[R], doing: str, url: str, body: Any, query: Query | None = None
    ) -> R:
        """Return the reply to a POST as a model."""
        return parse(model, self.request(doing, "POST", url, body, **(query or {})), doing)

    def items(
        self, model: type[R], doing: str, url: str, query: Query | None = None
    ) -> Iterator[R]:
        """Yield each item of a list as a model."""
        for data in self.pages(doing, url, **(query or {})):
            yield parse(model, data, doing)

    def request(self, doing: str, method: str, url: str, body: Any = None, **params: Any) -> Any:
        """Send a request and return the reply's JSON, or None if a GET finds nothing.

        A URL that starts with a slash is a path in Resource Manager. The request must be safe to
        repeat: even a POST is tried again, which azure-core wouldn't do by itself.
        """

        def send() -> Any:
            address = self.cloud.resource_manager + url[1:] if url.startswith("/") else url
            response = self._client.send_request(
                HttpRequest(method, address, params=params, json=body), retry_on_methods=[method]
            )
            self.show_observers(response)
            if method == "GET" and _says_not_found(response):
                return None
            response.raise_for_status()
            try:
                return response.json() if response.content else {}
            except ValueError:
                raise unreadable(doing, "isn't JSON") from None

        return self.call(doing, send)

    def pages(self, doing: str, url: str, **params: Any) -> Iterator[Any]:
        """Yield the JSON of each item of a list, which may have empty pages before its end."""
        page = self.get(Page, doing, url, params)
        while page:
            yield from page.value
            page = self.get(Page, doing, page.next_link) if page.next_link else None

    def _explain(self, error: AzureError, doing: str) -> RefusedError:
        """Return a refusal that says what to do about a failure."""
        status, cause = status_of(error), _one_line(str(error.message))
        # The SDK and the storage client pass on a credential's error, which has no status.
        if isinstance(error, ClientAuthenticationError) and not status:
            return self._explain_no_token(why_no_token(error))
        if status == HTTPStatus.UNAUTHORIZED:
            return refusal("", self._login_remedy(str(error)))
        remedy = self._access_remedy(error) if status == HTTPStatus.FORBIDDEN else None
        if remedy:
            return refusal(
                "", f"Azure refused to {doing}. {remedy}. A change takes some minutes to work."
            )
        if status in (408, 429) or (status or 0) >= 500 or isinstance(error, _CUT_OFF):
            return _unreachable(doing, cause)
        return refusal("", f"Azure refused to {doing}: {cause}")

    def _access_remedy(self, error: AzureError) -> str | None:
        """Return how to get access, or None if the cause is something else, such as a policy."""
        code = getattr(error, "error_code", None)  # Only storage's errors have one.
        update = f"and run `pulumi up --stack {self._stack}`"
        if code == "AuthorizationFailure":
            cause = "Its firewall doesn't admit your address."
            if self._made_by_pulumi:
                return f"{cause} Add it to network.submitter_ips, {update}"
            return f"{cause} {GET_PAST_FIREWALL}"
        if not re.search("(?i)authoriz|permission", f"{code} {error}"):
            return None
        # Resource Manager's error has the caller's id. The `az` command finds only a person's.
        named = re.search(r"with object id '([0-9a-f-]{36})'", str(error))
        you = f"your object id ({named[1] if named else '`az ad signed-in-user show --query id`'})"
        request = _request_behind(error)
        datastore = self.network.datastore_at(request.url) if request else None
        if request and datastore:
            container = f"the container {datastore.container} of the account {datastore.account}"
            ask = f"ask that account's owner to give {you} Storage Blob Data"
            if request.method not in ("GET", "HEAD"):
                return (
                    f"The stack lets submitters only read {container}. To write, {ask} Contributor"
                )
            return (
                f"You lack a role on {container}. Add yourself to the stack's submitters "
                f"{update}, or {ask} Reader"
            )
        if self._made_by_pulumi:
            return f"You lack a role. Add {you} to the stack's submitters, {update}"
        role = "Storage Blob Data Contributor on the storage account" if code else SUBMITTER_ROLE
        return f"You lack a role. Ask the workspace's owner to give {you} {role}"

    def _explain_no_token(self, cause: str) -> RefusedError:
        """Return a refusal with the reason for which a credential gave no token."""
        if _LOGGED_OUT.search(cause):
            return refusal("", self._login_remedy(cause))
        if _NO_ANSWER.search(cause):
            return _unreachable("get a token", _one_line(cause))
        return refusal(
            "",
            f"Couldn't get a token ({_one_line(cause)}). Fix that, or log in anew with "
            f"`{self._login_command}`.",
        )

    @property
    def _login_command(self) -> str:
        return "az login" + (f" --tenant {self._tenant_id}" if self._tenant_id else "")

    def _login_remedy(self, cause: str) -> str:
        command = self._login_command
        if "not found on path" in cause:
            return f"There is no Azure login, and no Azure CLI. Install it, and run `{command}`."
        if "InvalidAuthenticationTokenTenant" in cause:
            return f"Your login is for another tenant than the subscription's. Run `{command}`."
        code = re.search(r"AADSTS\d+[^\n]{0,200}", cause)
        if code:
            return (
                f"The Azure login failed ({code[0]}). Fix the AZURE_* environment variables, or "
                f"run `{command}`."
            )
        return f"There is no valid Azure login. Run `{command}`."


def _request_behind(error: AzureError) -> HttpRequest | None:
    """Return the request that an error is the reply to, if it has one."""
    return getattr(getattr(error, "response", None), "request", None)


def _says_not_found(response: HttpResponse) -> bool:
    """Return whether a reply means that nothing is at the URL, which a 400 may also say."""
    if response.status_code == HTTPStatus.BAD_REQUEST:
        return bool(_NOT_FOUND.search(response.text()))
    return response.status_code == HTTPStatus.NOT_FOUND


def _unreachable(doing: str, cause: str) -> UnreachableError:
    message = f"Couldn't {doing} ({cause}). Check the network, and try again."
    return UnreachableError([Finding(Level.ERROR, "", message)])


def _one_line(message: str) -> str:
    """Return an error's message on one line, without URLs' queries, which may be signatures."""
    return re.sub(r"\?\S+", "", " ".join(message.partition("\nCode:")[0].split()))[:400]
