"""Tell a user who is outside a private network from one who lacks a role, or has a bad line.

Resource Manager mostly answers from anywhere. The workspace's own services, storage, the vault and
the registry turn an outsider away in words that read like a missing role, or never answer. Every
request to them passes through here, below the libraries' retries, which would take minutes.
"""

import contextlib
import itertools
import re
import time
from enum import StrEnum
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from azure.core.exceptions import HttpResponseError
from azure.core.pipeline.transport import RequestsTransport
from requests.adapters import HTTPAdapter

from infra.outputs import DatastoreOutput, StackOutputs
from jobs.azure._service import discovery_replies
from jobs.azure._service.cloud import Cloud
from jobs.azure._service.name_lookup import CONNECT, NameLookup, address_of
from jobs.findings import Finding, Level, RefusedError
from jobs.stacks._address import PROVIDER

PLACE = "network"  # the `where` of its findings, which waiting for a new role won't cure
REGISTRY_FIREWALL = "is not allowed access"
IN_A_WORKSPACE = f"/{PROVIDER}/workspaces/"  # a part of the URL of each of its routes
# Until a private host has answered once, it gets this long to take a connection, this many times.
_CONNECT_SECONDS, _TRIES = 6, 2
_PAUSE_SECONDS = 1.0  # between the tries, so that one hiccup of DNS doesn't use up both
_NO_RETRIES = urllib3.Retry(total=False, redirect=False, raise_on_status=False)
# Users report these words from Azure ML, with these statuses.
_OUTSIDERS_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.BAD_GATEWAY)
_SAYS_PRIVATE = re.compile(
    "(?i)designated private link|private link configuration|unauthorized network location"
)
_SAYS_NO = re.compile("(?i)authoriz|forbidden|denied|^$")
_NAMES_ANOTHER_CAUSE = re.compile(r"(?i)AuthorizationFailed|permission|policy|Microsoft\.\w+/")
_PROXY_GAVE_UP = re.compile(r"Tunnel connection failed: (403|502|504)")  # A 503 may pass.
_THE_WORKSPACE = re.compile(f"/subscriptions/.*{IN_A_WORKSPACE}[^/]+")


class OutsideNetworkError(RefusedError):
    """The user is outside the network from which alone a service can be reached."""


class Service(StrEnum):
    """What a connection leads to, as a message names it."""

    WORKSPACE = "the workspace"  # through Resource Manager too
    STORAGE = "storage"
    VAULT = "the vault"
    REGISTRY = "the registry"


class PrivateNetwork:
    """What a session knows of the networks that its workspace and its datastores are in."""

    def __init__(self, cloud: Cloud, outputs: StackOutputs | None) -> None:
        self._resource_manager = cloud.resource_manager
        self._datastores = list(outputs.datastores.values()) if outputs else []
        self._is_private = bool(outputs and outputs.private)
        self._workspace_url: str | None = None  # of its services outside Resource Manager

    def connections(self, service: Service, **options: Any) -> requests.Session:
        """Return connections to a service, which raise OutsideNetworkError where that applies."""
        connections = requests.Session()
        options.setdefault("max_retries", _NO_RETRIES)
        connections.mount("https://", _Adapter(self, service, **options))
        return connections

    def transport(self, service: Service, read_timeout: int) -> Any:
        """Return such connections for one of azure-core's clients."""
        return RequestsTransport(
            session=self.connections(service), connection_timeout=30, read_timeout=read_timeout
        )

    def datastore_at(self, url: str) -> DatastoreOutput | None:
        """Return the datastore in one of the company's accounts that a URL leads into, if any."""
        parts = urlsplit(url)
        # An account is named by the host, or by the start of the path.
        names = [parts.netloc.partition(".")[0], *parts.path.split("/")[1:3]]
        pairs = list(itertools.pairwise(names))
        return next((d for d in self._datastores if (d.account, d.container) in pairs), None)

    def may_be_closed(self, service: Service, url: str) -> bool:
        """Return whether a URL's host may be open only to a private network."""
        if service is Service.STORAGE and self.datastore_at(url):
            return True
        if service is Service.WORKSPACE:
            path = urlsplit(url).path
            is_its_own = path == "/discovery" or IN_A_WORKSPACE in path
            return self._is_private and is_its_own and not self._is_managers(url)
        return self._is_private

    def check_reply(self, service: Service, url: str, reply: requests.Response) -> None:
        """Raise if a reply turns the user away as an outsider."""
        if reply.ok:
            if service is Service.WORKSPACE and _THE_WORKSPACE.fullmatch(urlsplit(url).path):
                self._learn_from(reply)
        elif service is Service.WORKSPACE:
            self.check_workspace_refusal(url, reply.status_code, reply.text)
        elif reply.status_code == HTTPStatus.FORBIDDEN and self._is_firewalls(service, url, reply):
            reply.close()
            advice = NameLookup.of(url).advice(answered=True)
            raise self._outside(service, url, advice) from _denial()

    def check_workspace_refusal(self, url: str, status: int | None, text: str) -> None:
        """Raise if Azure ML's refusal says that the user is outside, or the lookup suggests it."""
        says_so = status in (None, *_OUTSIDERS_STATUSES) and _SAYS_PRIVATE.search(text)
        is_vague = _SAYS_NO.search(text) and not _NAMES_ANOTHER_CAUSE.search(text)
        is_closed = self._is_private and IN_A_WORKSPACE in url
        may_be_so = status == HTTPStatus.FORBIDDEN and is_vague and is_closed
        if not says_so and not may_be_so:
            return
        own_url = self._workspace_url if self._is_managers(url) else url
        lookup = NameLookup.of(own_url) if own_url else None
        if says_so or (lookup and not lookup.is_private and not lookup.has_proxy):
            advice = lookup.advice(answered=True) if lookup else CONNECT
            raise self._outside(Service.WORKSPACE, url, advice) from _denial()

    def explain_silence(self, service: Service, url: str) -> OutsideNetworkError | None:
        """Return why a private host takes no connection, or None if the machine is offline."""
        lookup = NameLookup.of(url)
        if not lookup.has_proxy and not address_of(self._resource_manager):
            return None
        return self._outside(service, url, lookup.advice(answered=False))

    def _is_managers(self, url: str) -> bool:
        return url.startswith(f"{self._resource_manager}subscriptions/")

    def _learn_from(self, reply: requests.Response) -> None:
        """Take in what the workspace says of itself, as saved outputs may be out of date."""
        with contextlib.suppress(ValueError):
            properties = discovery_replies.Workspace.model_validate(reply.json()).properties
            self._is_private |= properties.is_private
            self._workspace_url = properties.discovery_url

    def _is_firewalls(self, service: Service, url: str, reply: requests.Response) -> bool:
        """Return whether a 403 is from a firewall that no setting of the stack opens."""
        if service is Service.STORAGE:
            by_firewall = reply.headers.get("x-ms-error-code") == "AuthorizationFailure"
        elif service is Service.REGISTRY:
            by_firewall = REGISTRY_FIREWALL in reply.text
        elif re.search("ForbiddenByConnection|Public network access is disabled", reply.text):
            return True  # This vault has no list of addresses to add one to.
        else:
            by_firewall = "ForbiddenByFirewall" in reply.text
        return by_firewall and self.may_be_closed(service, url)

    def _outside(self, service: Service, url: str, advice: str) -> OutsideNetworkError:
        datastore = self.datastore_at(url) if service is Service.STORAGE else None
        if datastore:
            message = (
                f"You are outside the network of the storage account {datastore.account}, whose "
                f"owner decides whom it admits. {advice}"
            )
        else:
            whose = "the workspace's" if self._is_private else "its"
            message = f"Can't reach {service}, as you are outside {whose} private network. {advice}"
        return OutsideNetworkError([Finding(Level.ERROR, PLACE, message)])


class _Adapter(HTTPAdapter):
    """Sends the requests to one service, and has the network judge how each went."""

    def __init__(self, network: PrivateNetwork, service: Service, **options: Any) -> None:
        super().__init__(**options)
        self._network, self._service = network, service
        self._reached: set[str] = set()  # Losing one of these hosts is an outage, which may pass.

    def send(self, request: Any, *args: Any, **options: Any) -> requests.Response:
        host = urlsplit(request.url).netloc
        if host in self._reached or not self._network.may_be_closed(self._service, request.url):
            reply = super().send(request, *args, **options)
        else:
            reply = self._send_first(request, *args, **options)
        self._network.check_reply(self._service, request.url, reply)
        self._reached.add(host)
        return reply

    def _send_first(self, request: Any, *args: Any, **options: Any) -> requests.Response:
        """Send a request to a private host that hasn't answered yet, and give up on it soon."""
        timeout = options.get("timeout")
        read_timeout = timeout[1] if isinstance(timeout, tuple) else timeout
        options["timeout"] = (_CONNECT_SECONDS, read_timeout)
        for attempt in range(_TRIES):
            time.sleep(attempt * _PAUSE_SECONDS)
            try:
                return super().send(request, *args, **options)
            except (requests.ConnectionError, urllib3.exceptions.HTTPError) as error:
                if not _found_no_way(error):
                    raise
                failure = error
        # It is raised here so that it has no context, which would quote a signed URL.
        raise self._network.explain_silence(self._service, request.url) or failure


def _found_no_way(error: Exception) -> bool:
    """Return whether no connection to the host came about, rather than one that broke."""
    cause = error.args[0] if isinstance(error, requests.ConnectionError) else error
    if isinstance(cause, urllib3.exceptions.MaxRetryError):
        cause = cause.reason
    # A refused connection and a name with no address are of this class too.
    is_silent = isinstance(cause, urllib3.exceptions.ConnectTimeoutError)
    return is_silent or bool(_PROXY_GAVE_UP.search(str(error)))


def _denial() -> HttpResponseError:
    """Return a 403 error for `is_denial` to find. It carries no request, and so no secret."""
    error = HttpResponseError("Azure admits only a private network")
    error.status_code = HTTPStatus.FORBIDDEN
    return error
