"""The tracking server: the process that serves a home's MLflow database while one job runs.

`connection` starts it as `python -m jobs.local._tracking.server HOME SOCKET`, where SOCKET is the
descriptor of a socket that listens already. The first line of its standard input is the token for
supervisors, and it exits when that input closes.

A supervisor calls it at `/amlstack/METHOD`, to open and close runs. Each job gets a token of its
own for MLflow's API, so that a warning about a request goes to the job that made it.
"""

import hashlib
import importlib
import json
import logging
import os
import secrets
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from werkzeug import Request, Response
from werkzeug.serving import make_server

from jobs.local._nodes.machine import LOOPBACK
from jobs.local._tracking.limits import AzureLimits
from jobs.local._tracking.loading import speed_up_mlflow_import

if TYPE_CHECKING:
    from jobs.local._tracking.client import DatabaseClient
    from jobs.local._tracking.handlers import Handlers

_BOOKKEEPING = "/amlstack/"


class Server:
    """Checks each request's token, and passes it on.

    The database is opened with the first run, and MLflow's handlers are loaded when a job first
    logs. So a pipeline whose steps are all reused waits for neither.
    """

    def __init__(self, home: Path, token: str) -> None:
        self._home, self._supervisors = home, _digest(token)
        self._jobs: dict[bytes, AzureLimits] = {}  # by the digest of each running job's token
        self._tokens: dict[str, bytes] = {}  # that digest, by the id of the job's run
        self._loading = threading.RLock()
        self._loaded_database: DatabaseClient | None = None
        self._loaded_handlers: Handlers | None = None

    def answer(self, request: Request) -> Response:
        """Return the reply to any request."""
        given = request.authorization
        token = _digest((given.token or given.password or "") if given else "")
        if token == self._supervisors:
            return self._keep_books(request)
        limits = self._jobs.get(token)
        if limits:
            return self._handlers().answer(request, limits)
        message = (
            "This server takes only the MLFLOW_TRACKING_TOKEN of a job that is running. To see "
            "the runs in a browser, use `amlstack ui`."
        )
        return _json({"error_code": "UNAUTHENTICATED", "message": message}, 401)

    def _keep_books(self, request: Request) -> Response:
        """Call the method that a supervisor asks for. It doesn't wait behind the jobs' requests."""
        methods: dict[str, Callable[..., object]] = {
            "start_run": self._start_run,
            "sign_out": self._sign_out,
            "metrics": lambda run_id: self._database().metrics(run_id),
            "end_run": lambda run_id, status: self._database().end_run(run_id, status),
            "artifacts": lambda run_id: self._database().artifacts(run_id),
        }
        try:
            return _json(methods[request.path.removeprefix(_BOOKKEEPING)](*request.get_json()))
        except Exception as error:  # The supervisor puts it in the job's record.
            logging.exception("The tracking server couldn't answer %s.", request.path)
            return _json(str(error), 500)

    def _start_run(self, experiment: str, name: str, tags: dict[str, str]) -> dict[str, str]:
        """Create a job's run, and return its variables, with a new token."""
        variables = self._database().start_run(experiment, name, tags)
        token = secrets.token_hex(32)
        self._tokens[variables["MLFLOW_RUN_ID"]] = _digest(token)
        self._jobs[_digest(token)] = AzureLimits()
        return variables | {"MLFLOW_TRACKING_TOKEN": token}

    def _sign_out(self, run_id: str) -> list[str]:
        """Stop taking a job's token, and return the warnings about what the job logged."""
        token = self._tokens.pop(run_id, None)
        return self._jobs.pop(token).warnings() if token else []

    def load_mlflow(self) -> None:
        """Import MLflow ahead of the first request, while the supervisor is still starting."""
        with self._loading:
            importlib.import_module("jobs.local._tracking.client")

    def _database(self) -> "DatabaseClient":
        with self._loading:
            if not self._loaded_database:
                from jobs.local._tracking.client import DatabaseClient

                self._loaded_database = DatabaseClient(self._home)
            return self._loaded_database

    def _handlers(self) -> "Handlers":
        with self._loading:
            if not self._loaded_handlers:
                from jobs.local._tracking.handlers import Handlers

                self._loaded_handlers = Handlers(self._database())
            return self._loaded_handlers


def _digest(token: str) -> bytes:
    """Return a token's hash. The time that comparing two of these takes gives nothing away."""
    return hashlib.sha256(token.encode()).digest()


def _json(value: Any, status: int = 200) -> Response:
    return Response(json.dumps(value), status, mimetype="application/json")


def start_serving(home: Path, token: str, descriptor: int) -> None:
    """Start the threads that load MLflow and answer the requests on a listening socket."""
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # It would log every request.
    server = Server(home, token)
    app = Request.application(server.answer)
    http = make_server(LOOPBACK, 0, app, threaded=True, fd=descriptor)
    for task in (server.load_mlflow, http.serve_forever):
        threading.Thread(target=task, daemon=True).start()


def main() -> None:
    """Serve until standard input closes."""
    speed_up_mlflow_import("numpy", "pyarrow")
    start_serving(Path(sys.argv[1]), sys.stdin.readline().strip(), int(sys.argv[2]))
    sys.stdin.read()
    os._exit(0)  # Nobody is left to read a reply, and SQLite undoes a write that was cut short.


if __name__ == "__main__":
    main()
