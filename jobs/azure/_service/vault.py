"""Set, list and delete the secrets in a key vault.

Nothing here can read a value, which only a job's nodes do. Key Vault's reply to `set` repeats the
value, so that reply is never parsed, and the session's observers see none of the vault's replies.
"""

import contextlib
import re
import shlex
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from http import HTTPStatus
from typing import Any, Self
from urllib.parse import urlsplit

from azure.core import PipelineClient
from azure.core.exceptions import HttpResponseError, ServiceRequestError
from azure.core.pipeline import policies
from azure.core.rest import HttpRequest, HttpResponse
from pydantic import Field

from jobs.azure._service.name_lookup import address_of
from jobs.azure._service.private_network import Service
from jobs.azure._service.replies import Labels, Page, Reply, Time, parse, unreadable
from jobs.azure._service.session import GET_PAST_FIREWALL, RETRIES, Session
from jobs.azure._service.stack_vault import how_to_add, vault_name_of
from jobs.findings import Finding, Level, RefusedError, refusal
from jobs.stacks.outputs import Stack

API_VERSION = "7.4"
_NO_ADDRESS = re.compile("(?i)failed to resolve|name or service not known|getaddrinfo failed")
_BY_RIGHTS = ("ForbiddenByRbac", "ForbiddenByPolicy", "AccessDenied")


class VaultForbiddenError(RefusedError):
    """The vault turned this user away, for want of a role or by its firewall.

    A job's nodes have another identity and another address, so they may still get in.
    """


class NoSuchVaultError(RefusedError):
    """No vault answers to this name, though the rest of Azure can be found."""


@dataclass(frozen=True)
class ListedSecret:
    """What a vault's list says of a secret's latest version."""

    name: str  # as Key Vault spells it, such as HF-TOKEN; it ignores case
    enabled: bool = True  # Key Vault gives out no value of a disabled secret.
    expires: datetime | None = None  # It does give out the value of an expired secret.
    updated: datetime | None = None
    tags: Mapping[str, str] = field(default_factory=dict)


class _Attributes(Reply):
    enabled: bool = True
    exp: Time | None = None
    updated: Time | None = None


class _Item(Reply):
    id: str
    attributes: _Attributes | None = None
    tags: Labels = Field(default_factory=dict)


class Vault:
    """The key vault that holds the secrets of a stack's jobs. Names are as Key Vault has them."""

    # Key Vault takes some seconds to delete or recover a secret, and refuses changes meanwhile.
    poll_seconds = 2.0
    most_polls = 45

    def __init__(self, name: str, stack: Stack, session: Session) -> None:
        self.name = name
        self.url = session.cloud.vault_url(name)
        self._stack, self._session = stack, session
        self._client: PipelineClient[HttpRequest, Any] = PipelineClient(
            self.url,
            policies=[policies.UserAgentPolicy("amlstack"), policies.RetryPolicy(**RETRIES)],
            transport=session.network.transport(Service.VAULT, read_timeout=60),
        )

    @classmethod
    def of(cls, stack: Stack, session: Session) -> Self:
        """Return the stack's vault, and refuse if it has none."""
        return cls(vault_name_of(stack), stack, session)

    def list(self) -> list[ListedSecret]:
        """Return all the secrets that aren't deleted.

        Besides the session's errors, this raises VaultForbiddenError or NoSuchVaultError.
        """
        return [*self._each_listed(f"list the secrets of the vault {self.name}")]

    def set(self, name: str, value: str, tags: Mapping[str, str]) -> None:
        """Store a value as the latest version of a secret.

        A deleted secret keeps its name for some days, so it is recovered first. Purging it would
        also free the name, but many vaults forbid that.
        """
        doing = f"set {name} in the vault {self.name}"
        url, body = self._address(f"secrets/{name}"), {"value": value, "tags": dict(tags)}
        response = self._send_when_free(doing, "PUT", url, body)
        if "ObjectIsDeletedButRecoverable" not in _error_of(response)[0]:
            self._check(response, doing, value)
            return
        recovering = f"recover the deleted secret {name}, whose name can't be used until then"
        recover = self._address(f"deletedsecrets/{name}/recover")
        response = self._send_when_free(recovering, "POST", recover)
        if response.status_code != HTTPStatus.NOT_FOUND:  # Our first try may have recovered it.
            self._check(response, recovering)
        try:
            self._check(self._send_when_free(doing, "PUT", url, body), doing, value)
        except RefusedError as refused:
            message = (
                f"The deleted secret {name} was recovered, so its old value is in use again. Set "
                "the new value, or delete the secret again."
            )
            raise type(refused)([*refused.findings, Finding(Level.ERROR, "", message)]) from None

    def delete(self, name: str) -> bool:
        """Delete a secret, and return whether the vault still had it."""
        doing = f"delete {name} from the vault {self.name}"
        response = self._send_when_free(doing, "DELETE", self._address(f"secrets/{name}"))
        if "SecretNotFound" in _error_of(response)[0]:
            return False
        self._check(response, doing)
        return True

    def _each_listed(self, doing: str) -> Iterator[ListedSecret]:
        url: str | None = self._address("secrets")
        while url:
            if _origin(url) != _origin(self.url):  # The token would go with the request.
                raise unreadable(doing, "has its next page on another host")
            response = self._send(doing, "GET", url)
            self._check(response, doing)
            try:
                page = parse(Page, response.json(), doing)
            except ValueError:
                raise unreadable(doing, "isn't JSON") from None
            yield from (_listed(parse(_Item, each, doing)) for each in page.value)
            url = page.next_link

    def _address(self, path: str) -> str:
        return f"{self.url}/{path}?api-version={API_VERSION}"

    def _send_when_free(self, doing: str, method: str, url: str, body: Any = None) -> HttpResponse:
        """Send a request, and again for as long as its secret is being deleted or recovered."""
        for _ in range(self.most_polls):
            response = self._send(doing, method, url, body)
            codes, _ = _error_of(response)
            is_busy = response.status_code == HTTPStatus.CONFLICT
            if not is_busy or "ObjectIsDeletedButRecoverable" in codes:
                break
            time.sleep(self.poll_seconds)
        return response

    def _send(self, doing: str, method: str, url: str, body: Any = None) -> HttpResponse:
        """Return the reply to a request. The session explains a failed login and an outage."""
        session = self._session

        def send() -> HttpResponse:
            token = session.login.get_token(f"{session.cloud.vault_audience}/.default").token
            headers = {"Authorization": f"Bearer {token}"}
            request = HttpRequest(method, url, headers=headers, json=body)
            try:
                response: HttpResponse = self._client.send_request(
                    request, retry_on_methods=[method]
                )
            except ServiceRequestError as error:
                # Resource Manager's name tells an unknown vault from a lost network.
                if _NO_ADDRESS.search(str(error)) and address_of(session.cloud.resource_manager):
                    raise self._no_such_vault() from None
                raise
            self._raise_unless_answered(response)
            return response

        return session.call(doing, send)

    def _raise_unless_answered(self, response: HttpResponse) -> None:
        """Raise for a reply that is about the login or the service, rather than the request."""
        status = response.status_code
        if status == HTTPStatus.UNAUTHORIZED and "AKV10032" in _error_of(response)[1]:
            raise refusal(
                "",
                f"The vault {self.name} belongs to another tenant than your login. Check its "
                f"name, and run `az login --tenant {self._stack.outputs.tenant_id}`.",
            )
        if status in (401, 408, 429) or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            # The error is made without the response, which leads to the request and its value.
            error = HttpResponseError(f"the vault answered {status} {response.reason or ''}")
            error.status_code = status
            raise error

    def _check(self, response: HttpResponse, doing: str, value: str | None = None) -> None:
        """Refuse unless the request was carried out. The refusal never repeats `value`."""
        if response.status_code == HTTPStatus.OK:
            return
        codes, message = _error_of(response)
        if response.status_code == HTTPStatus.NOT_FOUND:
            raise self._no_such_vault()
        cause = " ".join((message.replace(value, "***") if value else message).split())
        cause = cause[:400] or f"it answered {response.status_code}."
        if response.status_code != HTTPStatus.FORBIDDEN:
            raise refusal("", f"Azure refused to {doing}: {cause}")
        if "ForbiddenByFirewall" in codes:
            cause = self._network_remedy(message)
        elif codes.intersection(_BY_RIGHTS):
            cause = self._rights_remedy(message, by_role="ForbiddenByRbac" in codes)
        refused = Finding(Level.ERROR, "", f"Azure refused to {doing}. {cause}")
        raise VaultForbiddenError([refused])

    def _network_remedy(self, message: str) -> str:
        named = re.search(r"Client address: ([0-9a-fA-F.:]+)", message)
        cause = f"Its firewall doesn't admit your address{f' ({named[1]})' if named else ''}."
        if self._stack.outputs.made_by_pulumi:
            return f"{cause} Add it to network.submitter_ips, and {self._run_pulumi}"
        return f"{cause} {GET_PAST_FIREWALL}."

    def _rights_remedy(self, message: str, *, by_role: bool) -> str:
        named = re.search(r"\boid=([0-9a-f-]{36})", message)
        your_id = named[1] if named else "`az ad signed-in-user show --query id`"
        if self._stack.outputs.made_by_pulumi:
            return (
                f"You lack a role. Add your object id ({your_id}) to the stack's submitters, and "
                f"{self._run_pulumi}"
            )
        if by_role:
            needed = "the role Key Vault Secrets Officer on it"
        else:
            needed = "an access policy to list, set, delete and recover secrets"
        return f"Ask the vault's owner to give your object id ({your_id}) {needed}."

    @property
    def _run_pulumi(self) -> str:
        command = f"pulumi up --stack {shlex.quote(self._stack.name)}"
        return f"run `{command}`. A change takes some minutes to work."

    def _no_such_vault(self) -> NoSuchVaultError:
        if self._stack.outputs.made_by_pulumi:
            remedy = (
                "If the stack was made anew, save its outputs again. If the vault was deleted, run "
                f"`az keyvault recover --name {self.name}`."
            )
        else:
            remedy = f"Check its name. {how_to_add(self._stack)}"
        message = f"The vault {self.name} wasn't found at {self.url}. {remedy}"
        return NoSuchVaultError([Finding(Level.ERROR, "", message)])


def _listed(item: _Item) -> ListedSecret:
    attributes = item.attributes or _Attributes()
    return ListedSecret(
        name=item.id.rpartition("/secrets/")[2].partition("/")[0],
        enabled=attributes.enabled,
        expires=attributes.exp,
        updated=attributes.updated,
        tags={key: text or "" for key, text in item.tags.items()},
    )


def _error_of(response: HttpResponse) -> tuple[set[str], str]:
    """Return the outer and inner codes of a failure, and its message. A success isn't read."""
    if response.status_code != HTTPStatus.OK:
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            error = response.json()["error"]
            inner = error.get("innererror") or error.get("innerError") or {}
            return {str(error.get("code")), str(inner.get("code"))}, str(error.get("message", ""))
    return set(), ""


def _origin(url: str) -> tuple[str, str]:
    """Return a URL's scheme and host. Key Vault's links spell out the usual port."""
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.lower().removesuffix(":443")
