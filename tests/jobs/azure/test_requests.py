"""What we send is what is known to work, and is right where no source shows what Azure does."""

import json
import math

import pytest

from jobs.azure._service.blobs import BlobFolder
from jobs.azure._service.cloud import CLOUDS
from jobs.azure._service.session import Session
from tests.stand_in.cluster import Cluster

COMMAND = "command: ls\ncode: src\nenvironment: {image: python}\ncompute: azureml:cpu\n"
PIPELINE = """
    experiment_name: two
    jobs:
      a:
        command: ls
        code: src
        inputs: {d: {path: src}}
        environment: {image: python}
        compute: azureml:cpu
    """
SWEEP = """
    type: sweep
    trial:
      command: train ${{search_space.x}}
      environment: {image: python}
    compute: azureml:cpu
    sampling_algorithm: random
    search_space: {x: {type: uniform, min_value: 0, max_value: 1}}
    objective: {goal: minimize, primary_metric: loss}
    limits: {max_total_trials: 9}
    early_termination: {type: bandit, slack_factor: 0.1}
    """
SPARK = """
    type: spark
    code: src
    entry: {file: a.py}
    conf:
      spark.driver.cores: 1
      spark.driver.memory: 2g
      spark.executor.cores: 1
      spark.executor.memory: 2g
      spark.executor.instances: 1
    resources: {instance_type: standard_e4s_v3, runtime_version: "3.4"}
    """


@pytest.fixture(autouse=True)
def job(project):
    project.write("src/a.py", "1")
    project.write("job.yml", COMMAND)


def stored_plan(azure, sent):
    key = sent["properties"]["amlstack.plan"]
    uri = f"azureml://datastores/workspaceblobstore/paths/amlstack/plans/{key}.json"
    return json.loads(azure.storage.files(uri)[""])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("{type: pytorch}", {"processCountPerInstance": 1}),
        ("{type: mpi}", {"processCountPerInstance": 1}),
        ("{type: mpi, process_count_per_instance: 3}", {"processCountPerInstance": 3}),
        ("{type: tensorflow}", {"workerCount": 2, "parameterServerCount": 0}),
    ],
)
def test_the_process_count_is_sent_but_not_stored(azure, given, expected):
    sent = azure.submit("--set", f"distribution={given}", "--nodes", "2")["properties"]
    del sent["distribution"]["distributionType"]
    assert sent["distribution"] == expected
    assert len(stored_plan(azure, sent)["job"]["distribution"]) == given.count(":")


def test_a_steps_distribution_is_on_its_component_too_and_follows_a_rerun(azure):
    azure.project.write("job.yml", PIPELINE)
    pairs = ("jobs.a.distribution.type=tensorflow", "jobs.a.resources.instance_count=2")
    first = azure.submit("--set", *pairs)
    again = azure.service.jobs[azure.json("rerun", first["name"], "--nodes", 1, "--detach")["name"]]
    for job, workers in ((first, 2), (again, 1)):
        step = job["properties"]["jobs"]["a"]
        component = azure.service.asset(step["componentId"])["componentSpec"]
        assert component["distribution"]["type"] == "tensorflow"
        assert component["distribution"]["worker_count"] == workers
        assert component["resources"] == {"instance_count": workers}
        assert step["distribution"]["worker_count"] == workers


def test_code_is_registered_by_its_blob_uri_and_is_listed_in_either_form(azure):
    first = azure.submit()
    code = azure.service.asset(first["properties"]["codeId"])
    assert code["codeUri"].startswith(f"{azure.service.library.blob_host}/standin/")

    # The release registered the form of the signed URL.
    code["codeUri"] = code["codeUri"].replace(azure.service.library.blob_host, azure.server.url)
    assert azure.submit()["properties"]["codeId"] == first["properties"]["codeId"]
    assert len(azure.requests("startPendingUpload")) == 1
    azure.project.write("src/a.py", "2")
    azure.project.write("src/b.py", "2")
    compared = azure.cli("compare", first["name"], azure.submit()["name"]).stdout
    assert "a.py" in compared
    assert "b.py" in compared


def test_the_storage_client_reads_a_recorded_code_uri(conformance_dir):
    """Nothing is sent here."""
    recording = json.loads((conformance_dir / "azure-recordings/code-upload.json").read_text())
    uri = recording[0]["response_body"]["blobReferenceForConsumption"]["blobUri"]
    folder = BlobFolder.at(Session(CLOUDS["AzureCloud"], None, "dev"), uri)
    assert folder.container.account_name == "sdknotebstorage763b8b075"
    assert folder.below("code").url == f"{uri}/code"


@pytest.mark.parametrize("key", ["slack_factor", "slack_amount"])
def test_a_bandits_slack_arrives_as_a_fraction(azure, key):
    azure.project.write("job.yml", SWEEP.replace("slack_factor", key))
    policy = azure.submit()["properties"]["earlyTermination"]
    assert policy[{"slack_factor": "slackFactor", "slack_amount": "slackAmount"}[key]] == 0.1


def test_a_refused_slack_is_never_rounded_and_comes_with_a_remedy(azure):
    azure.project.write("job.yml", SWEEP)
    azure.service.library.takes_fractions = False
    said = azure.cli("submit", "job.yml", status=2).stderr
    assert "earlyTermination" in said
    assert "use median_stopping" in said
    assert (azure.service.jobs, len(azure.requests("^PUT .*/jobs/"))) == ({}, 1)


@pytest.mark.parametrize("status", [404, 400])
def test_what_was_never_made_is_made_or_named(azure, status):
    azure.service.library.missing_status = status
    azure.fail("^GET .*/environments/", status)  # whatever its message says
    azure.fail("^GET .*/jobs/mine", status, code="JobNotFound")
    assert azure.submit("--set", "name=mine")["name"] == "mine"
    pairs = {
        "inputs.a.path=azureml:table:1": "Azure has no azureml:table:1.",
        "inputs.b.path=azureml:table@latest": "Azure has no azureml:table@latest.",
        "outputs.c.path=azureml://datastores/gone/paths/c": "Azure has no datastore gone.",
    }
    said = azure.cli("submit", "job.yml", "--set", *pairs, status=2).stderr
    assert all(message in said for message in pairs.values()), said


@pytest.mark.parametrize("route", ["/data/", "/codes/"])
def test_another_bad_request_is_not_taken_for_a_missing_asset(azure, route):
    azure.service.assets["data", "table"] = {"1": {}}
    azure.fail(route, 400, math.inf, "InvalidApiVersionParameter")
    said = azure.cli("submit", "job.yml", "--set", "inputs.a.path=azureml:table:1", status=2).stderr
    assert "InvalidApiVersionParameter" in said


@pytest.mark.parametrize("text", [COMMAND, PIPELINE, SWEEP, SPARK], ids=range(4))
def test_nothing_that_we_record_is_empty(azure, text):
    azure.service.library.takes_empty_properties = False
    azure.project.write("job.yml", text)
    sent = azure.submit()["properties"]
    recorded = sent.get("tags", {}) | sent.get("properties", {})
    assert "amlstack.plan" in recorded
    assert all(recorded.values())


def test_data_with_no_version_is_recorded_as_such(azure, monkeypatch):
    azure.service.library.takes_empty_properties = False
    monkeypatch.setattr("jobs.plan.staging.data_version", lambda path: None)  # as if it were huge
    name = azure.submit("--set", "inputs.d.path=src")["name"]
    assert azure.json("show", name)["versions"]["data"] == {"d": None}


@pytest.mark.parametrize("has_commit", [False, True])
def test_the_current_folders_repository_is_not_recorded_for_code_outside_it(
    azure, git, tmp_path, has_commit
):
    git("init")
    git("remote", "add", "origin", "http://me:hunter2@host.invalid/repo")
    if has_commit:
        git("commit", "--allow-empty", "-m", "first")
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/a.py").write_text("1")
    sent = azure.submit("--set", f"code={tmp_path / 'elsewhere'}")["properties"]
    assert [key for key in sent["properties"] if key.startswith("mlflow.")] == []


@pytest.mark.slow
@pytest.mark.parametrize("is_kept", [True, False])
def test_a_pipeline_is_known_and_reused_whether_or_not_its_properties_are_kept(
    azure, tmp_path, is_kept
):
    azure.service.library.keeps_pipeline_properties = is_kept
    Cluster(azure.service, tmp_path / "nodes")
    azure.project.write("job.yml", PIPELINE)
    first = azure.json("submit", "job.yml", "--set", "name=mine")
    assert first["versions"] == azure.json("submit", "job.yml", "--dry-run")["versions"]
    assert azure.json("rerun", "mine")["children"]["a"]["reused"]
    changed = azure.json("submit", "job.yml", "--set", "jobs.a.command=pwd")
    assert changed["children"]["a"]["reuse"] == "ran: command changed"


@pytest.mark.parametrize(
    ("text", "theirs"), [(PIPELINE, 48), (PIPELINE, 50), (SPARK, 48)], ids=range(3)
)
def test_our_tags_take_only_the_room_that_is_left(azure, text, theirs):
    azure.project.write("job.yml", text)
    tags = {f"t{number}": "1" for number in range(theirs)}
    sent = azure.submit("--set", f"tags={json.dumps(tags)}")["properties"]["tags"]
    assert sent.items() >= tags.items()
    assert sent.keys() - tags.keys() == set(["amlstack.submission", "amlstack.plan"][: 50 - theirs])
