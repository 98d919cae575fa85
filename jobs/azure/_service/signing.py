"""Sign requests to storage at the last moment, so that nothing above the wire has the signature.

A signature is a SAS: the query of a URL, which opens a container for some time. The storage SDK
never sees ours, so it can't put one in a URL that we show, in an error or in its log.
"""

import logging
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Any

from azure.core.exceptions import AzureError, HttpResponseError
from azure.core.pipeline.transport import RequestsTransport
from azure.storage.blob import generate_container_sas

from jobs.azure._service.replies import DatastoreSecrets
from jobs.azure._service.session import Session, is_denial
from jobs.backend import UnreachableError
from jobs.findings import RefusedError, refusal

_SCOPE = "https://storage.azure.com/.default"  # in every cloud
_QUERY = re.compile(r"\?\S+")
_TOKEN = ""  # In place of a signature, it stands for the user's own token.
_FIREWALL, _KEYS_OFF = "AuthorizationFailure", "KeyBasedAuthenticationNotPermitted"


def _hide_signatures(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    if "sig=" in message:
        record.msg, record.args = _QUERY.sub("", message), ()
    return True


# These log each URL whole, which a notebook that has turned on debugging would print.
for _logger in ("urllib3.connection", "urllib3.connectionpool", "urllib3.util.retry"):
    logging.getLogger(_logger).addFilter(_hide_signatures)


@dataclass(frozen=True)
class KeyedContainer:
    """The container of a datastore that has credentials of its own."""

    datastore: str
    account: str
    name: str
    has_key: bool  # or a SAS, rather than a service principal's secret
    list_secrets: Callable[[], DatastoreSecrets]

    def new_signature(self) -> str | None:
        """Ask the workspace for a signature. If it gives the key instead, sign with that."""
        secrets = self.list_secrets()
        if secrets.sas_token:
            return secrets.sas_token.strip().lstrip("?")
        if not secrets.key:
            return None
        expiry = datetime.now(UTC) + timedelta(hours=1)
        try:
            return generate_container_sas(
                self.account, self.name, secrets.key, permission="rcwl", expiry=expiry
            )
        except ValueError:  # What was registered as the key isn't a valid one.
            return None


class _Transport(RequestsTransport):  # type: ignore[misc]  # azure-core exports it lazily
    def __init__(self, session: Session) -> None:
        # The timeouts are those that the storage SDK gives its own transport.
        super().__init__(
            session=session.storage_connections, connection_timeout=20, read_timeout=60
        )

    def _send_with(self, signature: str, request: Any, **options: Any) -> Any:
        url = request.url
        if signature:
            request.url = f"{url}{'&' if '?' in url else '?'}{signature}"
        try:
            return super().send(request, **options)
        except AzureError as error:
            kind, cause = type(error), _QUERY.sub("", str(error))
        finally:
            request.url = url
        raise kind(cause)  # It is raised here so that it has no context, which would quote the URL.


class SignedTransport(_Transport):
    """Sends each request with one signature."""

    def __init__(self, session: Session, signature: str) -> None:
        super().__init__(session)
        self._signature = signature

    def send(self, request: Any, **options: Any) -> Any:
        return self._send_with(self._signature, request, **options)


class KeyedTransport(_Transport):
    """Sends each request with the datastore's signature or the user's token, whichever works.

    A refused signature is renewed and only that request is sent again, so a transfer can outlast
    any number of them. What worked last is tried first.
    """

    def __init__(self, session: Session, container: KeyedContainer) -> None:
        super().__init__(session)
        self._login, self._container = session.login, container
        self._token_first = not container.has_key
        self._signature: str | None = None
        self._not_listed: RefusedError | None = None  # why the workspace last gave no secret
        self._lock = threading.Lock()

    def send(self, request: Any, **options: Any) -> Any:
        start = request.body.tell() if hasattr(request.body, "seek") else None
        refusals = {}
        for signature in self._signatures_to_try():
            if start is not None:
                request.body.seek(start)
            request.headers.pop("Authorization", None)
            if signature == _TOKEN:
                request.headers["Authorization"] = f"Bearer {self._login.get_token(_SCOPE).token}"
            response = self._send_with(signature, request, **options)
            if response.status_code != HTTPStatus.FORBIDDEN:
                if response.status_code != HTTPStatus.UNAUTHORIZED:
                    self._token_first = signature == _TOKEN
                return response
            response.read()  # This frees the connection.
            refusals["signature" if signature else "token"] = response
        if _error_code(refusals["token"]) == _FIREWALL:
            return refusals["token"]  # The session explains that, as it does without keys.
        if isinstance(self._not_listed, UnreachableError):
            raise self._not_listed
        raise self._explain(refusals.get("signature")) from HttpResponseError(response=response)

    def _signatures_to_try(self) -> Iterator[str]:
        token_first, known = self._token_first, self._signature
        if token_first:
            yield _TOKEN
        if known:
            yield known
        renewed = self._renew(known)
        if renewed and renewed != known:
            yield renewed
        if not token_first:
            yield _TOKEN

    def _renew(self, known: str | None) -> str | None:
        """Return a newer signature than `known`, which another thread may already have fetched."""
        with self._lock:
            if self._signature is known:
                try:
                    self._signature, self._not_listed = self._container.new_signature(), None
                except RefusedError as refused:
                    self._signature, self._not_listed = None, refused
            return self._signature

    def _explain(self, refused_signature: Any) -> RefusedError:
        """Return the refusal for a user whom neither the datastore's secret nor a role admits."""
        other_way = ""
        if self._not_listed and is_denial(self._not_listed):
            why = "you may not list its secrets"
            other_way = ", or for AzureML Data Scientist on the workspace"
        elif self._not_listed:
            why = f"its secrets can't be listed ({self._not_listed.findings[0].message})"
        elif refused_signature is None:
            why = "it has no key or SAS that could be used instead"
        elif _error_code(refused_signature) == _KEYS_OFF:
            why = "its key is of no use, as the account has keys turned off"
        else:
            why = f"its key or SAS is refused too ({_error_code(refused_signature)})"
            other_way = ", or have the datastore's credentials updated"
        container = self._container
        return refusal(
            "",
            f"Storage refuses your login for the datastore {container.datastore}, and {why}. Ask "
            f"for the role Storage Blob Data Contributor on the account {container.account}"
            f"{other_way}. A change takes some minutes to work.",
        )


def _error_code(response: Any) -> str:
    return str(response.headers.get("x-ms-error-code", "HTTP 403"))
