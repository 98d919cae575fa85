import gc
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import hypothesis
import pytest

from tests import tracking_servers
from tests.engine.stack import Stack
from tests.guard import loopback_guard
from tests.project import Project

pytest_plugins = ["tests.stand_in.fixtures"]
collect_ignore = ["examples"]  # slow, and they build environments: `make test-examples`
CACHE_HOME = os.environ.get("XDG_CACHE_HOME", "~/.cache")
HUB_HOME = Path(os.environ.get("HF_HOME", f"{CACHE_HOME}/huggingface")).expanduser()
HUB_CACHE = os.environ.get("HF_HUB_CACHE", str(HUB_HOME / "hub"))

loopback_guard.install()
gc.set_threshold(50_000)
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
os.environ.update(
    PYTHONPATH=str(Path(loopback_guard.__file__).parent),
    MLFLOW_DISABLE_TELEMETRY="true",
    KEDRO_DISABLE_TELEMETRY="true",
    ORT_DISABLE_TELEMETRY="1",  # sent from native code, which the guard can't see
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_CACHE=HUB_CACHE,  # `make weights` fills it, and a test may move HOME
    GIT_CONFIG_GLOBAL=os.devnull,
    CUDA_VISIBLE_DEVICES="",
    OMP_WAIT_POLICY="PASSIVE",  # threads that spin crawl beside another test
)
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[
        hypothesis.HealthCheck.function_scoped_fixture,
        hypothesis.HealthCheck.too_slow,
    ],
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    """Keep the garbage collector away from all that the tests have imported, which is a lot."""
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Tell guard/sitecustomize.py whether this is a long test, before any fixture is set up."""
    os.environ["PYTEST_LONG_TEST"] = "1" if item.get_closest_marker("slow") else ""


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("AMLSTACK_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"No test may skip here. {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def conformance_dir():
    folder = os.environ.get("AMLSTACK_CONFORMANCE_DIR")
    if not folder:
        pytest.skip("AMLSTACK_CONFORMANCE_DIR doesn't name Microsoft's examples and schemas")
    return Path(folder).resolve()


@pytest.fixture
def new_stack(tmp_path, conformance_dir):
    if not shutil.which("pulumi"):
        pytest.skip("pulumi isn't on the PATH")
    return lambda name: Stack(tmp_path, conformance_dir, name)


@pytest.fixture
def python_310():
    """With the training stack, and without amlstack."""
    if not (python := os.environ.get("AMLSTACK_PYTHON_310")):
        pytest.skip("AMLSTACK_PYTHON_310 doesn't name a Python with requirements/node-py310.txt")
    return Path(python)


@pytest.fixture(scope="session")
def git():
    if not shutil.which("git"):
        pytest.skip("git isn't installed")

    def run(*args):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.run(["git", *identity, *args], check=True, capture_output=True).stdout

    return run


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty current folder, with a name that needs care. Its processes end with the test."""
    folder = tmp_path / "my prøject"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.delenv("AMLSTACK_HOME", raising=False)
    # This marks every process that the test starts. The servers of fixtures with a wider scope
    # have been started already, and so don't have it.
    monkeypatch.setenv("PYTEST_PROJECT", str(folder))
    project = Project(folder)
    yield project
    project.end_processes()


@pytest.fixture(scope="session")
def empty_mlflow_database(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    make = "import sys, pathlib; from jobs._released.tracker import Tracker\n"
    make += "Tracker(pathlib.Path(sys.argv[1]))"
    subprocess.run([sys.executable, "-c", make, home], check=True)
    return home / "mlflow" / "mlflow.db"


@pytest.fixture(scope="session")
def loaded_mlflow():
    tracking_servers.start_loading_mlflow()


@pytest.fixture
def local(project, empty_mlflow_database, loaded_mlflow, request, monkeypatch):
    """A project for running jobs, spared the seconds of loading MLflow and making its database."""
    (project.home / "mlflow").mkdir(parents=True)
    shutil.copy(empty_mlflow_database, project.home / "mlflow")
    if request.node.nodeid.startswith(tracking_servers.WITH_OWN_SERVERS):
        yield project
        return
    with tracking_servers.running_server(project.home) as connection:
        for name, value in connection.variables.items():
            monkeypatch.setenv(name, value)
        yield project
