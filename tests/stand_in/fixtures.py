"""The `azure` fixture: a project whose commands reach the stand-in, and nothing else."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme

from jobs.cli.main import main
from tests.stand_in.server import Fault, Server
from tests.stand_in.service import Service
from tests.stand_in.storage import Storage


@pytest.fixture(scope="session")
def endpoints(tmp_path_factory, conformance_dir):
    if not shutil.which("azurite-blob"):
        pytest.skip("Azurite isn't on the PATH")
    folder = tmp_path_factory.mktemp("stand-in")
    authority, certificate = folder / "ca.pem", folder / "server.pem"
    issuer = trustme.CA()
    issuer.cert_pem.write_to_path(authority)
    issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    storage, server = Storage(folder, certificate, authority), Server(certificate, authority)
    server.storage_port = storage.port

    names = ("resource_manager", "active_directory", "azure_portal", "registry_discovery_endpoint")
    cloud = dict.fromkeys(names, server.url) | {
        "aml_resource_id": f"{server.url}/studio",
        "blob_endpoint": f"{server.url}/{{account}}",
    }
    (folder / "cloud.json").write_text(json.dumps(cloud))
    (az := folder / "bin" / "az").parent.mkdir()
    command = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("az.py"))])
    az.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    az.chmod(0o755)
    yield SimpleNamespace(folder=folder, storage=storage, server=server, authority=authority)
    server.shutdown()
    storage.stop()


class Azure:
    def __init__(self, project, endpoints, conformance_dir, capfd):
        self.project, self.server, self.storage = project, endpoints.server, endpoints.storage
        self._conformance_dir, self._capfd = conformance_dir, capfd

    def provision(self, outputs):
        """As after `pulumi up` and `pulumi stack output --json > dev.json`."""
        self.outputs = outputs
        self.project.write("dev.json", json.dumps(outputs))
        self.service = Service(self.server.url, self.storage, self._conformance_dir, outputs)
        self.server.service = self.service

    def cli(self, *args, status=0, stack=("--stack-outputs", "dev.json")):
        """In this process, which spares each command the seconds of importing the SDK."""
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
    monkeypatch.setenv("PATH", f"{endpoints.folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("AMLSTACK_CLOUD", str(endpoints.folder / "cloud.json"))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(endpoints.authority))
    monkeypatch.setattr("jobs.azure.backend.AzureBackend.longest_poll_seconds", 0.1)
    server = endpoints.server
    server.requests, server.faults, server.tokens_valid_from = [], [], 0
    endpoints.storage.reset()
    azure = Azure(project, endpoints, conformance_dir, capfd)
    azure.provision(json.loads((conformance_dir / "stack-outputs.json").read_text()))
    yield azure
    crashes, server.crashes = server.crashes, []
    assert crashes == []
