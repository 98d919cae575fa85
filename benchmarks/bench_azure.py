"""Uploads and submissions, against the tests' stand-in for Azure ML, and Azurite."""

import contextlib
import itertools
import json
import multiprocessing
import shutil
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.files import ENVIRONMENT, write_code, write_images
from benchmarks.harness import Sides, benchmark

LATENCY_SECONDS = 0.03
SIZE = {
    "name": "Standard_D4s_v3",
    "gpus": 0,
    "vcpus": 4,
    "memory_gib": 16,
    "quota_family": "standardDSv3Family",
}
VERSION = {
    "version": "1",
    "path": "azureml://datastores/datasets/paths/images/1/",
    "source": "images",
}
OUTPUTS: dict[str, Any] = {
    "schema_version": 1,
    **dict.fromkeys(["subscription_id", "tenant_id"], "00000000-0000-0000-0000-000000000000"),
    **dict.fromkeys(["resource_group", "workspace", "registry_login_server"], "bench"),
    "location": "eastus",
    "default_cluster": "cpu",
    "clusters": {
        "cpu": {
            "name": "cpu",
            "min_nodes": 0,
            "max_nodes": 1,
            "priority": "dedicated",
            "size": SIZE,
        }
    },
    "data_assets": {"images": {"format": "images", "versions": [VERSION]}},
}


@contextlib.contextmanager
def stand_in(folder: Path) -> Iterator[tuple[Any, ProcessPoolExecutor]]:
    """Start the stand-in, and yield its endpoints and a process for the clients."""
    from benchmarks.azure_clients import enter
    from tests.stand_in import answers
    from tests.stand_in.endpoints import running
    from tests.stand_in.service import Service

    if not shutil.which("azurite-blob"):
        raise SystemExit("This needs azurite-blob on the PATH. Install it: npm install -g azurite")
    (folder / "outputs.json").write_text(json.dumps(OUTPUTS))
    with running(folder) as endpoints:
        endpoints.storage.reset()
        endpoints.server.service = Service(endpoints.server.url, endpoints.storage, None, OUTPUTS)
        answers.PAGE_SIZE = 100
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, spawn, enter, (folder, endpoints.variables)) as clients:
            yield endpoints, clients


@benchmark("staging", target=10, rounds=3)
def staging(folder: Path) -> Iterator[Sides]:
    from benchmarks import azure_clients

    write_images(folder / "images", 13_000, side=96)
    with stand_in(folder) as (endpoints, clients):
        # Both go straight to Azurite, as the stand-in's proxy would tax each of the SDK's files.
        storage, cloud = endpoints.storage, folder / "cloud.json"
        direct = f"https://127.0.0.1:{storage.port}"
        cloud.write_text(
            json.dumps(json.loads(cloud.read_text()) | {"blob_endpoint": direct + "/{account}"})
        )

        def baseline() -> float:
            storage.reset()
            signed = f"{direct}/standin/datasets?{storage.sign('datasets')}"
            return clients.submit(azure_clients.sdk_upload, "images", signed).result()

        def ours() -> float:
            storage.reset()
            shutil.rmtree(folder / ".amlstack", ignore_errors=True)
            return clients.submit(azure_clients.ours, "data", "push").result()

        yield Sides(baseline, ours)


@benchmark("resubmit", target=2)
def resubmit(folder: Path) -> Iterator[Sides]:
    from benchmarks import azure_clients

    write_code(folder / "src", 200)
    (folder / "job.yml").write_text(f"code: src\ncommand: ls\ncompute: azureml:cpu\n{ENVIRONMENT}")
    edits = itertools.count()
    with stand_in(folder) as (endpoints, clients):

        def submit(*call: Any, edit: bool = True) -> float:
            if edit:
                (folder / "src/package_0/module_0.py").write_text(f"EDIT = {next(edits)}\n")
            return float(clients.submit(*call).result())

        ours = (azure_clients.ours, "submit", "job.yml", "--detach")
        sdk = (azure_clients.sdk_submit, OUTPUTS["subscription_id"], "bench", "bench")
        submit(*sdk), submit(*ours)
        server = endpoints.server
        server.requests, server.latency = [], 0.5  # so slow that what is asked at once overlaps
        submit(*ours, edit=False)
        uploads = sum(bool(request.matches("^PUT /standin/")) for request in server.requests)
        trips = f"{in_sequence(server.requests)} round trips in sequence"
        facts = {"with nothing changed": f"{uploads} uploads, {trips}"}
        server.latency = LATENCY_SECONDS
        yield Sides(lambda: submit(*sdk), lambda: submit(*ours), facts)


def in_sequence(requests: list[Any]) -> int:
    """Return the length of the longest chain of requests that didn't overlap."""
    count, free_at = 0, 0.0
    for request in sorted(requests, key=lambda request: request.answered):
        if request.came >= free_at:
            count, free_at = count + 1, request.answered
    return count
