"""Record the shapes of Azure's replies: their keys and types, without a name, an id or a token.

Nothing is searched for and removed. A word is kept only where it is known to be Azure's own, and
all else becomes `*` or the name of its type.
"""

import contextlib
import json
import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from infra.outputs import StackOutputs

if TYPE_CHECKING:
    from azure.core.rest import HttpResponse

    from jobs.azure._service.session import Session

_DEEPEST = 12
# In a URL, each of these is followed by a name.
_COLLECTIONS = frozenset(
    {"codes", "components", "computes", "data", "datastores", "environments", "jobs", "locations"}
    | {"models", "registries", "resourceGroups", "runs", "subscriptions", "versions", "workspaces"}
)
_OTHER_ROUTE_WORDS = frozenset(
    {"2.0", "Microsoft.MachineLearningServices", "api", "batchGetResolvedUris", "cancel"}
    | {"children", "dataversion", "details", "discovery", "get", "get-history", "history"}
    | {"metrics", "mlflow", "modelregistry", "providers", "rundata", "startPendingUpload"}
    | {"listSecrets", "usages", "v1.0", "vmSizes"}
)
_NEVER_A_NAME = ("batchGetResolvedUris", "get", "v1.0")  # though they follow a collection
# The keys of these objects are chosen by users, apart from those that Azure or we put there.
_NAMED_BY_USERS = frozenset(
    {"environmentVariables", "outboundRules", "tags", "userAssignedIdentities", "values"}
)
_SYSTEM_KEY = re.compile(r"(_aml_system_|amlstack[._]|azureml\.|mlflow\.|hyperparameters$)")
_PLAIN_WORD = re.compile(r"[A-Za-z_][A-Za-z_.]{0,60}")
# The values of these keys come from a fixed list of Azure's.
_ENUMERATIONS = frozenset(
    {"allocationState", "credentialsType", "datastoreType", "jobOutputType", "jobType", "status"}
)
_ERROR_CODE = re.compile(r"\.(error|innerError)\.code$")
_TYPE_NAMES = {bool: "boolean", int: "number", float: "number", str: "string", type(None): "null"}


class ReplyShapes:
    """Collects the shapes of Azure's replies, for a report that a user can share.

    A shape gives the type of each value in a reply's JSON, by its path. Replies with the same route
    and HTTP status are merged into one shape.
    """

    def __init__(self, outputs: StackOutputs) -> None:
        names = (outputs.workspace, outputs.resource_group, outputs.registry_login_server)
        self._names = [name.partition(".")[0].lower() for name in names if name]
        self._types: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def recording(self, session: "Session") -> Iterator[None]:
        """Within the block, take in each reply that the session gets."""

        def observe(response: "HttpResponse") -> None:
            request = response.request
            self.add(request.method, request.url, response.status_code, response.text())

        session.observers.append(observe)
        try:
            yield
        finally:
            session.observers.remove(observe)

    def add(self, method: str, url: str, status: int, body: str) -> None:
        """Take in one reply."""
        try:
            found = list(self._walk(json.loads(body), "$", "", 0))
        except (ValueError, RecursionError):
            found = [("$", "not JSON" if body else "empty")]
        with self._lock:
            for path, kind in found:
                self._types[f"{method} {_route(url)} {status}"][path].add(kind)

    def to_data(self) -> dict[str, dict[str, str]]:
        """Return the shapes in order, as in {"GET /jobs/* 200": {"$.name": "null | string"}}."""
        with self._lock:
            return {
                route: {path: " | ".join(sorted(kinds)) for path, kinds in sorted(paths.items())}
                for route, paths in sorted(self._types.items())
            }

    def _walk(self, value: object, path: str, key: str, depth: int) -> Iterator[tuple[str, str]]:
        """Yield the path and the type of each leaf. `key` is the one that holds `value`."""
        if isinstance(value, dict | list) and (not value or depth == _DEEPEST):
            yield path, "object" if isinstance(value, dict) else "list"
        elif isinstance(value, dict):
            for name, item in value.items():
                shown = self._shown_key(name, is_users=key in _NAMED_BY_USERS)
                yield from self._walk(item, f"{path}.{shown}", shown, depth + 1)
        elif isinstance(value, list):
            for item in value:
                yield from self._walk(item, f"{path}[]", key, depth + 1)
        elif _is_enumeration(path, key) and isinstance(value, str) and self._is_plain(value):
            yield path, f"'{value}'"
        else:
            yield path, _TYPE_NAMES[type(value)]

    def _shown_key(self, key: str, *, is_users: bool) -> str:
        system = _SYSTEM_KEY.match(key)
        if self._is_plain(key) and (system or not is_users):
            return key
        return f"{system[0]}*" if system else "*"

    def _is_plain(self, word: str) -> bool:
        """Return whether a word is unlike an id, and holds none of the stack's names."""
        is_named = any(name in word.lower() for name in self._names)
        return bool(_PLAIN_WORD.fullmatch(word)) and not is_named


def _is_enumeration(path: str, key: str) -> bool:
    return key in _ENUMERATIONS or bool(_ERROR_CODE.search(path))


def _route(url: str) -> str:
    """Return a URL's path with `*` for each name, and without the workspace's own prefix."""
    shown, is_name = [], False
    for word in filter(None, urlsplit(url).path.split("/")):
        is_known = word in _COLLECTIONS | _OTHER_ROUTE_WORDS
        shown.append(word if is_known and (not is_name or word in _NEVER_A_NAME) else "*")
        is_name = shown[-1] in _COLLECTIONS
    workspace = "subscriptions/*/resourceGroups/*/providers/Microsoft.MachineLearningServices/"
    return "/" + "/".join(shown).replace(f"{workspace}workspaces/*", "WORKSPACE")
