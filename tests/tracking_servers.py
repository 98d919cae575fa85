"""Give a test's local jobs a tracking server that has loaded MLflow already.

Loading MLflow is most of a short job's time. So each test gets a fork of a process that has done
that once, and its jobs find this server as a pipeline's steps find their scheduler's. The server's
code is the real one.
"""

import contextlib
import multiprocessing
import multiprocessing.forkserver
import os
import secrets
import socket

from jobs.local._tracking.connection import Connection
from jobs.local._tracking.server import start_serving

# In these tests, each job starts a server of its own, as a user's job does.
WITH_OWN_SERVERS = (
    # They are about the server, or about how a job's processes start and end.
    "tests/jobs/local/test_tracking.py",
    "tests/jobs/local/test_endings.py",
    "tests/jobs/local/test_damage.py",
    "tests/jobs/local/test_one_process.py",
    "tests/jobs/local/test_pipelines.py::test_a_pipeline_that_is_ended",
    "tests/jobs/local/test_sweeps.py::test_a_sweeps_time_limits",
    # Their jobs have another home, are in another network, or come from another installation.
    "tests/jobs/local/test_models.py::test_a_model_records_its_job_and_outlives_it",
    "tests/jobs/local/test_nodes.py::test_inputs_and_outputs_work_in_folders_with_odd_names",
    "tests/jobs/local/isolation/",
    "tests/examples/",
    "tests/image/",
    "tests/installed/",
    "tests/released/",
)

_forks = multiprocessing.get_context("forkserver")


def start_loading_mlflow():
    """Start the process of which the servers are forks. It ends with the tests."""
    _forks.set_forkserver_preload(["tests.tracking_preload", __name__])
    multiprocessing.forkserver.ensure_running()


@contextlib.contextmanager
def running_server(home):
    """Serve a home's database for the block, and yield the connection."""
    with socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN) as listener:
        connection = Connection(listener.getsockname()[1], secrets.token_hex(32))
        server = _forks.Process(target=_serve, args=(home, connection.token, listener), daemon=True)
        server.start()
    try:
        yield connection
    finally:
        server.kill()
        server.join()


def _serve(home, token, listener):
    os.chdir("/")  # Otherwise it would count as one of the project's processes.
    start_serving(home, token, listener.fileno())
    multiprocessing.parent_process().join()
