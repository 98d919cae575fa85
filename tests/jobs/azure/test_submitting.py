"""The real SDK against the stand-in: what is sent, what isn't sent twice, and what fails."""

import math
import os
import shutil
import time
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from jobs.azure._service.cloud import CLOUDS
from jobs.azure._service.login import credential_chain
from jobs.azure._service.session import RETRIES
from tests.microsoft_examples import example_jobs

UPLOADS = "^PUT /standin/"
PUT_JOB = r"^PUT .*/jobs/"


@pytest.fixture(autouse=True)
def job(project):
    project.write("src/train.py", "print(1)")
    project.write("src/empty/__init__.py")
    project.write("image/Dockerfile", "FROM base")
    project.write(
        "job.yml",
        """
        command: python train.py --lr ${{inputs.lr}}
        code: src
        inputs: {lr: 1e-3}
        environment: {build: {path: image}}
        compute: azureml:cpu
        """,
    )


def test_a_job_arrives_with_physical_names_versions_and_its_bytes(azure):
    run = azure.json("submit", "job.yml", "--detach", "--set", "inputs.lr=010")
    sent = azure.service.jobs[run["name"]]["properties"]
    assert sent["computeId"].endswith("/computes/cpu-n9d2f0b")
    assert (sent["inputs"]["lr"]["value"], sent["resources"]["shmSize"]) == ("010", "8g")
    code = azure.storage.files(azure.service.asset(sent["codeId"])["codeUri"])
    assert code == {"train.py": b"print(1)", "empty/__init__.py": b""}
    assert sent["environmentId"].endswith(f"/amlstack/versions/{run['versions']['environment']}")
    context = azure.service.asset(sent["environmentId"])["build"]["contextUri"]
    assert azure.storage.files(context) == {"Dockerfile": b"FROM base"}
    assert run["versions"] == azure.json("submit", "job.yml", "--dry-run")["versions"]
    assert (run["stack"], run["dir"]) == ("dev", None)
    assert f"/runs/{run['name']}?wsid=/subscriptions/" in run["url"]


def test_only_a_changed_byte_makes_a_new_version(azure):
    first = azure.submit()["properties"]
    os.utime("image/Dockerfile", (0, 0))
    shutil.copytree("image", "elsewhere")
    azure.server.requests.clear()
    second = azure.submit("--set", "environment.build.path=elsewhere")["properties"]
    assert [request.path for request in azure.requests("^(PUT|POST)")] == [
        azure.requests(PUT_JOB)[0].path
    ]
    assert (second["codeId"], second["environmentId"]) == (first["codeId"], first["environmentId"])
    assert second["displayName"] != first["displayName"]

    Path("image/Dockerfile").write_text("FROM basf")
    third = azure.submit()["properties"]
    assert third["codeId"] == first["codeId"]
    assert third["environmentId"] != first["environmentId"]


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ("{image: 'python:3.11'}", {"image": "python:3.11"}),
        ("{image: mine.azurecr.io/a@sha256:0}", {"image": "mine.azurecr.io/a@sha256:0"}),
        ("{image: base, conda_file: conda.yml}", {"image": "base", "condaFile": "numpy"}),
        ("{image: base, conda_file: {dependencies: [numpy]}}", {"condaFile": "numpy"}),
        ("azureml:mine@latest", "/environments/mine/versions/10"),
        ("azureml:mine:9", "/environments/mine/versions/9"),
        (
            "azureml://registries/azureml/environments/acpt-pytorch-2.8-cuda12.6/labels/latest",
            "12.6/versions/10",
        ),
        (
            "azureml://registries/azureml/environments/acpt-pytorch-2.8-cuda12.6/versions/9",
            "12.6/versions/9",
        ),
        ("azureml:AzureML-acpt-pytorch-2.8-cuda12.6@latest", "cuda12.6@latest"),
    ],
)
def test_each_kind_of_environment(azure, environment, expected):
    azure.project.write("conda.yml", "dependencies: [numpy]")
    azure.service.assets["environments", "mine"] = {"8": {}, "9": {}, "10": {}}
    sent = azure.submit("--set", f"environment={environment}")["properties"]["environmentId"]
    if isinstance(expected, str):
        assert sent.endswith(expected)
    else:
        assert all(text in azure.service.asset(sent)[key] for key, text in expected.items())


def test_requirements_are_layered_as_a_version_of_their_own(azure):
    plain = azure.submit()["properties"]["environmentId"]
    azure.project.write("more.txt", "einops==0.8.1\r\n".encode("utf-16"))
    layered = azure.submit("--requirements", "more.txt")["properties"]["environmentId"]
    assert layered != plain
    files = azure.storage.files(azure.service.asset(layered)["build"]["contextUri"])
    assert files["amlstack-requirements.txt"] == b"einops==0.8.1\n"
    assert files["Dockerfile"].startswith(b"FROM base\n\nCOPY amlstack-requirements.txt")

    azure.project.write("more.txt", "-r base.txt\n--index-url https://me:hunter2@host.invalid\n")
    refused = azure.cli("submit", "job.yml", "--requirements", "more.txt", status=2).stderr
    assert [line.split(": ")[0] for line in refused.splitlines()[:2]] == [
        "more.txt:1",
        "more.txt:2",
    ]
    assert "hunter2" not in refused


def test_a_local_files_name_is_plain_in_the_path_that_azure_pastes(azure):
    azure.project.write("größe (1);$(touch ran).csv", "1")
    inputs = azure.submit("--set", "inputs.f.path=größe (1);$(touch ran).csv")["properties"][
        "inputs"
    ]
    assert inputs["f"]["uri"].endswith("/größe__1____touch_ran_.csv")
    assert azure.storage.files(inputs["f"]["uri"]) == {"": b"1"}


def test_local_data_is_uploaded_once_without_its_secrets(azure):
    azure.project.write("my data/a.csv", "1")
    azure.project.write("my data/.env", "KEY=1")
    pairs = ["inputs.d.path=my data", "inputs.f.path=my data/a.csv", "inputs.f.type=uri_file"]
    inputs = azure.submit("--set", *pairs)["properties"]["inputs"]
    assert azure.storage.files(inputs["d"]["uri"]) == {"a.csv": b"1"}
    assert azure.storage.files(inputs["f"]["uri"]) == {"": b"1"}
    azure.server.requests.clear()
    azure.submit("--set", *pairs)
    assert azure.requests(UPLOADS) == []


def test_rerun_repeats_a_job_whatever_the_folder_and_latest_now_are(azure, git):
    git("init")
    git("remote", "add", "origin", "https://me:hunter2@host.invalid/repo")
    git("add", "src")
    git("commit", "-m", "first")
    azure.service.assets["data", "table"] = {"1": {}}
    first = azure.submit("--set", "inputs.d.path=azureml:table@latest", "name=Mine")["properties"]
    assert first["tags"]["git.commit"] == git("rev-parse", "HEAD").decode().strip()
    assert "hunter2" not in str(first)
    assert first["experimentName"] == "amlstack"
    assert "exists" in azure.cli("submit", "job.yml", "--set", "name=Mine", status=2).stderr

    azure.service.assets["data", "table"]["2"] = {}
    for folder in ("src", "image", ".amlstack", ".git"):
        shutil.rmtree(folder)
    run = azure.json("rerun", "mine", "--detach")
    again = azure.service.jobs[run["name"]]["properties"]
    assert {key for key in first if first[key] != again[key]} == {
        "displayName",
        "properties",
        "outputs",
    }
    assert run["versions"] == azure.json("show", "mine")["versions"]
    assert run["versions"]["data"] == {"d": "azureml:table:1"}


@pytest.mark.parametrize("times", [1, math.inf])
def test_a_lost_reply_never_makes_a_second_job(azure, monkeypatch, times):
    monkeypatch.setitem(RETRIES, "retry_backoff_max", 0)
    azure.fail(PUT_JOB, "lose", times)
    made = azure.submit()
    assert list(azure.service.jobs.values()) == [made]


@pytest.mark.slow
def test_throttling_server_errors_and_an_expired_token_are_outlasted(azure):
    for pattern in (
        "GET .*/workspaces/[^/]+$",
        "startPendingUpload",
        "PUT .*/environments/",
        PUT_JOB,
    ):
        azure.fail(pattern, 429)
        azure.fail(pattern, 503)
    azure.fail(UPLOADS, 500)
    azure.fail("PUT .*/codes/", "drop")
    original = azure.service.answer

    def expire_all_tokens_once(request):
        if request.matches("startPendingUpload") and not azure.server.tokens_valid_from:
            azure.server.tokens_valid_from = time.time()
        return original(request)

    azure.service.answer = expire_all_tokens_once
    azure.submit()
    assert len(azure.service.jobs) == 1
    assert not any(fault.times for fault in azure.server.faults)


def test_a_failed_upload_registers_nothing_and_the_next_try_works(azure):
    azure.fail(f"{UPLOADS}.*train.py", 400, 2)  # the quick way, and then the SDK
    said = azure.cli("submit", "job.yml", status=2).stderr
    assert "Azure refused to upload code/train.py" in said
    assert "sig=" not in said
    assert (azure.requests("PUT .*/codes/"), azure.service.jobs) == ([], {})
    code = azure.service.asset(azure.submit()["properties"]["codeId"])
    assert "train.py" in azure.storage.files(code["codeUri"])


def test_the_sdks_refusal_is_one_line_before_any_upload(azure):
    said = azure.cli("submit", "job.yml", "--set", "identity.type=nobody", status=2).stderr
    assert said.splitlines()[-1].startswith("error: azure-ai-ml refuses the job")
    assert azure.requests("^(PUT|POST)") == []


def test_a_job_can_run_as_its_submitter(azure):
    assert azure.submit("--set", "identity.type=user_identity")["properties"]["identity"] == {
        "identityType": "UserIdentity"
    }
    azure.server.check_token(
        azure.requests(PUT_JOB)[0].headers["x-azureml-token"], f"{azure.server.url}/studio"
    )


def test_no_login_no_role_and_no_workspace_each_say_how_to_fix_it(azure, monkeypatch):
    def said():
        return azure.cli("submit", "job.yml", "--detach", status=2).stderr.splitlines()[-1]

    for pattern, status, code, remedy in [
        ("/workspaces/", 403, "RequestDisallowedByPolicy", "RequestDisallowedByPolicy"),
        ("/workspaces/", 403, "AuthorizationFailed", "You lack a role. Add your object id"),
        ("/workspaces/", 404, "NotFound", "Azure has no such workspace. Run `pulumi up`"),
        (" /standin", 403, "AuthorizationFailure", "network.submitter_ips"),
    ]:
        azure.fail(pattern, status, math.inf, code)
        assert remedy in said()
        azure.server.faults.clear()
    monkeypatch.setenv("STAND_IN_OFFLINE", "1")
    assert "Check the network" in said()
    monkeypatch.setenv("STAND_IN_LOGGED_OUT", "1")
    assert said().startswith("error: There is no valid Azure login. Run `az login --tenant 0000")
    monkeypatch.setenv("PATH", "")
    assert "no Azure CLI. Install it" in said()


def test_a_managed_identity_is_used_only_when_asked(monkeypatch):
    """Nothing is asked for a token here."""
    monkeypatch.setattr(
        "jobs.azure._service.login.ManagedIdentityCredential", lambda client_id: client_id
    )
    for name in ("AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_FEDERATED_TOKEN_FILE"):
        monkeypatch.setenv(name, "a")
    chain = credential_chain(CLOUDS["AzureCloud"], None)
    assert [type(link).__name__.removesuffix("Credential") for link in chain] == [
        *("Environment", "WorkloadIdentity", "AzureCli")
    ]
    monkeypatch.setenv("AMLSTACK_MANAGED_IDENTITY", "mine")
    assert credential_chain(CLOUDS["AzureCloud"], None) == ["mine"]


def test_the_clouds_endpoints_are_the_sdks():
    from azure.ai.ml._azure_environments import _environments

    for name, cloud in CLOUDS.items():
        theirs = dict(_environments[name])
        blobs = f"https://{{account}}.blob.{theirs.pop('storage_endpoint')}/"
        assert cloud.model_dump(exclude={"vault_endpoint"}) == theirs | {"blob_endpoint": blobs}


def test_each_cloud_has_its_own_vaults():
    audiences = [
        "https://vault.azure.net",
        "https://vault.azure.cn",
        "https://vault.usgovcloudapi.net",
    ]

    assert [cloud.vault_audience for cloud in CLOUDS.values()] == audiences
    assert CLOUDS["AzureCloud"].vault_url("kv") == "https://kv.vault.azure.net"


@pytest.mark.slow
def test_microsofts_command_jobs_arrive_with_all_their_fields(azure, conformance_dir):
    cpu, gpu = (azure.outputs["clusters"][name] for name in ("cpu", "t4"))
    eight = gpu | {"size": gpu["size"] | {"gpus": 8}}
    named = {
        "cpu-cluster": cpu,
        "cpu-cluster-lg": cpu,
        "gpu-cluster": gpu,
        "gpu-v100-cluster": eight,
    }
    clusters = {name: cluster | {"name": f"{name}-n1"} for name, cluster in named.items()}
    azure.provision(azure.outputs | {"clusters": clusters, "default_cluster": "cpu-cluster"})
    for name in ("local-folder-example", "sampledata", "cifar-10-example"):
        azure.service.assets["data", name] = {"3": {}}

    for file in example_jobs(azure.project, conformance_dir, "command"):
        written, sent = YAML(typ="safe").load(file), azure.submit(job=file)["properties"]
        for key, arrived in arrivals(sent).items():
            assert arrived(written.pop(key)) if key in written else True, (file, key, sent)
        assert written.keys() == {"$schema"}, file


def arrivals(sent):
    """Return, for each key of a job file, a test of whether its value is in the request."""

    def same(name):
        return lambda value: sent[name] == value

    def camel(key):
        first, *rest = key.split("_")
        return first + "".join(word.title() for word in rest)

    def input_arrived(given, got):
        if not isinstance(given, dict):
            return got == {"jobInputType": "literal", "value": str(given)}
        pinned = given["path"].removeprefix("azureml:").replace("@latest", "/versions/3")
        same_place = got["uri"].endswith(pinned) or "/amlstack/inputs/" in got["uri"]
        return same_place and got["jobInputType"] == given.get("type", "uri_folder")

    def output_arrived(given, got):
        return (got["jobOutputType"], got.get("uri")) == (
            given.get("type", "uri_folder"),
            given.get("path"),
        )

    return {
        **{
            key: same(camel(key))
            for key in ("command", "description", "display_name", "experiment_name")
        },
        "environment_variables": same("environmentVariables"),
        "tags": same("tags"),
        "code": lambda _: "/codes/" in sent["codeId"],
        "environment": lambda value: (
            value.replace("labels/latest", "versions/27") == sent["environmentId"]
            if isinstance(value, str)
            else "/amlstack/versions/" in sent["environmentId"]
        ),
        "compute": lambda value: sent["computeId"].endswith(
            f"/{value.removeprefix('azureml:')}-n1"
        ),
        "inputs": lambda value: all(input_arrived(v, sent["inputs"][k]) for k, v in value.items()),
        "outputs": lambda value: all(
            output_arrived(v or {}, sent["outputs"][k]) for k, v in value.items()
        ),
        "resources": lambda value: sent["resources"]["instanceCount"] == value["instance_count"],
        "limits": lambda value: (value, sent["limits"]["timeout"]) == ({"timeout": 900}, "PT15M"),
        "distribution": lambda value: all(
            str(sent["distribution"]["distributionType" if k == "type" else camel(k)]).lower()
            == str(v)
            for k, v in value.items()
        ),
        "services": lambda value: sent["services"].keys() == value.keys(),
    }


def test_an_unchanged_job_asks_nothing_twice_and_sends_only_itself(azure):
    azure.submit()
    azure.server.requests.clear()
    name = azure.submit()["name"]
    asked = [(each.method, each.path, each.query.get("$skip")) for each in azure.server.requests]
    assert len(asked) == len(set(asked))
    assert [path for method, path, _ in asked if method != "GET"] == [
        azure.service.jobs[name]["id"]
    ]


def test_a_plan_that_cannot_be_stored_costs_only_its_rerun(azure):
    azure.fail(r"^PUT .*/amlstack/plans/", 403, code="AuthorizationPermissionMismatch")
    done = azure.cli("submit", "job.yml", "--detach")
    assert "`rerun` won't find this job's plan" in done.stderr
    assert "can't rerun this job" in azure.cli("rerun", done.stdout.strip(), status=2).stderr
