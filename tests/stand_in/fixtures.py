"""The `azure` fixture: a project whose commands reach the stand-in, and nothing else."""

import json
import os
import shutil
from types import SimpleNamespace

import pytest

from jobs.cli.main import main
from tests.stand_in.computes import EXISTING
from tests.stand_in.endpoints import running
from tests.stand_in.server import Fault
from tests.stand_in.service import Service
from tests.stand_in.subscription import DATA_SCIENTIST


@pytest.fixture(scope="session")
def endpoints(tmp_path_factory, conformance_dir):
    if not shutil.which("azurite-blob"):
        pytest.skip("Azurite isn't on the PATH")
    with running(tmp_path_factory.mktemp("stand-in")) as started:
        yield started


class Azure:
    def __init__(self, project, endpoints, conformance_dir, capfd):
        self.project, self.server, self.storage = project, endpoints.server, endpoints.storage
        self._conformance_dir, self._capfd = conformance_dir, capfd

    def provision(self, outputs):
        """As after `pulumi up` and `pulumi stack output --json > dev.json`."""
        self.project.write("dev.json", json.dumps(outputs))
        self._serve(outputs, ("--stack-outputs", "dev.json"))

    def provision_existing(self, *, data_scientist=True, **changes):
        """Serve a workspace that a team made without Pulumi, to which `cli` then goes by -g and -w.

        It has computes of several types and no registry, unless `changes` to its outputs say
        otherwise. A data scientist has only that role, and only on the workspace.
        """
        outputs = EXISTING | changes
        (self.project.folder / "dev.json").unlink(missing_ok=True)
        self._serve(outputs, ("-g", outputs["resource_group"], "-w", outputs["workspace"]))
        self.service.fleet.add_teams()
        if data_scientist:
            self.service.subscription.scope = "workspace"
            self.service.subscription.permissions = [DATA_SCIENTIST]

    def provision_described(self, **changes):
        """Serve the stack's clusters as those of a team's own workspace, described in dev.json."""
        clusters = {name: each | {"name": name} for name, each in self.outputs["clusters"].items()}
        own = {"made_by_pulumi": False, "clusters": clusters, "registry_login_server": None}
        self.provision(self.outputs | own | changes)

    def connect(self, name="team", *flags):
        """Save the existing workspace under a name, by which `cli` then goes."""
        outputs = self.outputs
        address = ("-g", outputs["resource_group"], "-w", outputs["workspace"])
        result = self.cli("connect", name, *flags, stack=address)
        self.stack_flags = ("--stack", name)
        return result

    def _serve(self, outputs, stack_flags):
        self.outputs, self.stack_flags = outputs, stack_flags
        self.service = Service(self.server.url, self.storage, self._conformance_dir, outputs)
        self.server.service = self.service

    def cli(self, *args, status=0, stack=None):
        """In this process, which spares each command the seconds of importing the SDK."""
        stack = self.stack_flags if stack is None else stack
        self._capfd.readouterr()
        code = main([*map(str, args), *stack])
        stdout, stderr = self._capfd.readouterr()
        assert code == status, stdout + stderr
        return SimpleNamespace(stdout=stdout, stderr=stderr)

    def json(self, *args, **options):
        return json.loads(self.cli(*args, "--json", **options).stdout)

    def submit(self, *args, job="job.yml"):
        """The job as the service has it."""
        return self.service.jobs[self.json("submit", job, *args, "--detach")["name"]]

    def fail(self, *args, **options):
        self.server.faults.append(Fault(*args, **options))

    def requests(self, pattern):
        return [request for request in self.server.requests if request.matches(pattern)]


@pytest.fixture
def azure(project, endpoints, conformance_dir, capfd, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AZURE", "ARM_"))]:
        monkeypatch.delenv(name)
    for name, value in endpoints.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("jobs.azure.backend.AzureBackend.longest_poll_seconds", 0.1)
    server = endpoints.server
    server.requests, server.faults, server.tokens_valid_from = [], [], 0
    endpoints.storage.reset()
    azure = Azure(project, endpoints, conformance_dir, capfd)
    azure.provision(json.loads((conformance_dir / "stack-outputs.json").read_text()))
    yield azure
    crashes, server.crashes = server.crashes, []
    assert crashes == []
