"""No single fault of the network or of the service ends a command."""

import math

import pytest

from jobs.azure._service.session import RETRIES
from jobs.azure._submit.images import _log_in
from jobs.azure.backend import AzureBackend
from jobs.progress import Progress
from jobs.stacks.outputs import read_stack
from tests.stand_in.server import REGISTRY_TOKEN, Fault, ServiceError
from tests.stand_in.storage import ACCOUNT

CANCEL = "^POST .*/cancel"
PIPELINE = """
    jobs:
      a:
        command: ls ${{inputs.table}}
        code: src
        inputs: {table: {path: "azureml:table@latest"}}
        outputs: {model: }
        environment: {image: python}
      b:
        command: ls
        environment: azureml://registries/azureml/environments/sklearn-1.5/labels/latest
    """


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setitem(RETRIES, "retry_backoff_max", 0)


def fail_each_request_once(azure, monkeypatch, effect):
    """Fail the first try of every request to the service, and let its second through."""
    failed = set()

    def fault_for(request):
        if request.path.startswith(f"/{ACCOUNT}/"):
            return None
        key = (request.method, request.path, str(request.query), request.body)
        failed.symmetric_difference_update({key})
        return Fault("", effect) if key in failed else None

    monkeypatch.setattr(azure.server, "fault_for", fault_for)


@pytest.mark.slow
@pytest.mark.parametrize("effect", ["lose", "drop", "cut", 429, 502])
def test_every_request_of_every_verb_is_tried_again(azure, monkeypatch, effect):
    azure.project.write("src/a.py", "1")
    azure.project.write("job.yml", PIPELINE)
    azure.provision(azure.outputs | {"registry_login_server": azure.server.address})
    azure.service.assets["data", "table"] = {"1": {}}
    fail_each_request_once(azure, monkeypatch, effect)

    job = azure.submit()
    name, files = job["name"], "azureml://datastores/datasets/paths/model"
    asset = "azureml://locations/eastus/workspaces/w/data/model/versions/1"
    azure.service.history.children["step"] = {
        "runId": "step",
        "parentRunId": name,
        "displayName": "a",
        "status": "Completed",
        "createdUtc": job["systemData"]["createdAt"],
        "outputs": {"model": {"assetId": asset, "type": "UriFolder"}},
    }
    azure.service.history.output_uris[asset] = files
    azure.storage.put(f"{files}/weights", b"1")
    azure.service.history.metrics[name] = {"loss": 1}
    job["properties"]["status"] = "Queued"

    assert azure.json("show", name)["warnings"] == []
    azure.cli("show", name)
    assert [run["name"] for run in azure.json("list")["jobs"]] == [name]
    assert azure.json("cancel", name)["status"] == "Canceled"
    azure.cli("logs", name, "--follow", status=1)
    azure.cli("download", "step", "-p", "out")
    assert (azure.project.folder / "out/named-outputs/model/weights").exists()
    azure.cli("compare", name, azure.json("rerun", name, "--detach")["name"])
    assert azure.json("doctor")["ok"]
    assert len(azure.service.jobs) == 2

    stack = read_stack(None, azure.project.folder / "dev.json")
    workspace = AzureBackend(stack, azure.project.home, Progress()).workspace
    assert _log_in(workspace, azure.server.address).password == REGISTRY_TOKEN


def test_cancel_goes_by_the_jobs_status_when_its_own_reply_says_nothing(azure):
    answer = azure.service.answer

    def refuse_a_second_cancel(request):
        if request.matches(CANCEL) and job["properties"]["status"] == "Canceled":
            raise ServiceError(409, "UserError", "The job has ended")
        return answer(request)

    azure.project.job("command: ls")
    job, azure.service.answer = azure.submit(), refuse_a_second_cancel
    for times in (1, math.inf):
        job["properties"]["status"] = "Running"
        azure.fail(CANCEL, "lose", times)
        assert azure.json("cancel", job["name"])["status"] == "Canceled"

    job["properties"]["status"] = "Running"
    azure.server.faults.clear()
    azure.fail(CANCEL, "drop", math.inf)
    assert f"Couldn't cancel {job['name']}" in azure.cli("cancel", job["name"], status=2).stderr
