"""Start the tracking server, or find the one of the job that this job is a step or a trial of."""

import contextlib
import http.client
import json
import os
import secrets
import socket
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from jobs._environ import restoring_variables
from jobs.local._nodes.machine import LOOPBACK
from jobs.local._ranks.processes import start_module

# Steps and trials inherit the server's port and token in this variable. A job's own command
# doesn't, as it gets no MLFLOW_ variable from its supervisor's environment.
_VARIABLE = "MLFLOW_AMLSTACK_SERVER"


class TrackingError(Exception):
    """The server answered that MLflow couldn't do what was asked."""


class UnreachableError(TrackingError):
    """The server has ended, or doesn't answer."""


@dataclass(frozen=True)
class Connection:
    """A supervisor's way to the tracking server. Using it doesn't load MLflow."""

    port: int
    token: str = field(repr=False)

    @classmethod
    def current(cls) -> Self | None:
        """Return the connection to the server that this process started or inherited, if any."""
        port, _, token = os.environ.get(_VARIABLE, "").partition(":")
        return cls(int(port), token) if token else None

    @property
    def uri(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    @property
    def variables(self) -> dict[str, str]:
        """The environment in which a supervisor finds this connection as the `current` one."""
        return {_VARIABLE: f"{self.port}:{self.token}"}

    def call(self, method: str, *arguments: object, seconds: float | None = None) -> Any:
        """Return the result of one of the server's methods, waiting for at most `seconds`."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        # Unlike urllib and requests, http.client never goes through the user's proxy.
        link = http.client.HTTPConnection(LOOPBACK, self.port, timeout=seconds)
        try:
            link.request("POST", f"/amlstack/{method}", json.dumps(arguments), headers)
            reply = link.getresponse()
            result = json.load(reply)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise UnreachableError(f"The tracking server doesn't answer ({error})") from error
        finally:
            link.close()
        if reply.status != http.client.OK:
            raise TrackingError(result)
        return result


@contextlib.contextmanager
def serving(home: Path) -> Iterator[Connection]:
    """Yield the connection to this process's server. If it has none, one runs for the block."""
    current = Connection.current()
    if current:
        yield current
        return
    # The socket listens before the server has started, so a request just waits for it.
    with socket.create_server((LOOPBACK, 0), backlog=socket.SOMAXCONN) as listener:
        connection = Connection(listener.getsockname()[1], secrets.token_hex(32))
        server = start_module(
            "jobs.local._tracking.server",
            str(home),
            str(listener.fileno()),
            stdin=subprocess.PIPE,
            bufsize=0,
            pass_fds=[listener.fileno()],
            env=_server_variables(),
        )
    with server, restoring_variables(_VARIABLE):
        try:
            assert server.stdin
            server.stdin.write(f"{connection.token}\n".encode())
            os.environ.update(connection.variables)
            yield connection
        finally:
            server.kill()


def start_server_early(job_folder: Path) -> contextlib.ExitStack:
    """Start the server before the caller imports the rest, and return a stack that stops it.

    No rank can start until the server has loaded MLflow, so the two processes load side by side.
    """
    server = contextlib.ExitStack()
    with contextlib.suppress(OSError):  # `run_job` tries again, and records the error.
        home = job_folder.parents[1]  # Importing `JobFolder` for this would delay the server.
        server.enter_context(serving(home))
    return server


def _server_variables() -> dict[str, str]:
    """Return our variables without the user's settings of MLflow, which are for other servers."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("MLFLOW_", "_MLFLOW_"))}
    return kept | {"MLFLOW_DISABLE_TELEMETRY": "true"}
