"""Datastores that have credentials of their own, whose users may have no role on storage."""

import json
import logging
import math
import os
import traceback
from pathlib import Path
from urllib.parse import unquote

import pytest

import amlstack
from jobs.azure._service.blocks import BLOCK_BYTES
from jobs.azure._service.shapes import ReplyShapes
from jobs.azure.backend import AzureBackend
from jobs.progress import Progress
from jobs.stacks.outputs import read_stack
from tests.stand_in.cluster import Cluster
from tests.stand_in.history import default_output

FOLDER = "azureml://datastores/datasets/paths/things"
JOB = """
    command: cat ${{inputs.rows}}/a.csv; cp train.py ${{outputs.model}}
    code: src
    inputs: {rows: {path: rows}}
    outputs: {model: }
    environment: {build: {path: image}}
    """


@pytest.fixture
def keys(azure):
    azure.provision_described()
    azure.project.write("src/train.py", "weights")
    azure.project.write("rows/a.csv", "one row\n")
    azure.project.write("image/Dockerfile", "FROM python:3.11\n")
    azure.project.write("job.yml", JOB)
    return azure.service.library.use_keys()


def workspace_of(azure):
    stack = read_stack(None, Path("dev.json"))
    return AzureBackend(stack, azure.project.home, Progress()).workspace


def ended_job(azure, log=b"the log\n"):
    job = azure.submit()
    job["properties"]["status"] = "Completed"
    azure.storage.put(f"{default_output(job['name'])}/user_logs/std_log.txt", log)
    return job["name"]


def assert_has_no_secret(text, azure):
    secrets = [*azure.service.library.keys.handed_out, *azure.storage.signed_as_user]
    assert secrets
    assert not [each for each in secrets if unquote(each) in unquote(text)]


@pytest.mark.parametrize("gives_the_key", [False, True])
def test_a_user_without_a_blob_role_goes_from_submit_to_a_model(
    azure, keys, tmp_path, caplog, gives_the_key
):
    caplog.set_level(logging.DEBUG, "urllib3")
    caplog.set_level(logging.DEBUG, "azure.core")
    keys.gives_the_key = gives_the_key
    Cluster(azure.service, tmp_path / "nodes")
    said = [azure.cli("submit", "job.yml")]
    (name,) = azure.service.jobs
    said += [azure.cli("logs", name), azure.cli("download", name, "-p", "out")]
    said += [azure.cli("rerun", name)]
    assert said[1].stdout == "one row\n"
    assert Path("out/named-outputs/model/train.py").read_text() == "weights"

    assert all(json.loads(each.body)["expirableSecret"] for each in azure.requests("listSecrets"))
    assert not [each for each in azure.requests(" /standin/") if "Authorization" in each.headers]
    files = [file for top in (Path(), azure.project.home) for file in top.rglob("*")]
    kept = [azure.storage.every_byte(), *(file.read_bytes() for file in files if file.is_file())]
    sent = [each.body for each in azure.server.requests]
    # The test's own access to Azurite is logged too, but has no signature.
    text = f"{said} {caplog.text} {azure.service.jobs} {azure.service.assets} {kept} {sent}"
    assert "/standin/azureml-blobstore/" in caplog.text
    assert_has_no_secret(text, azure)


def test_a_keyless_stack_asks_for_no_secret_and_lists_no_datastores(azure):
    azure.project.write("src/train.py")
    azure.project.job("command: ls\ncode: src")
    assert azure.cli("logs", ended_job(azure)).stdout == "the log\n"
    assert not azure.requests("listSecrets|/datastores$|/amlstack/codes/")


def test_a_registered_sas_is_used_and_asked_for_once(azure, keys):
    azure.service.library.use_keys("Sas")
    name = ended_job(azure)
    assert len(azure.requests("workspaceblobstore/listSecrets")) == 1
    assert azure.cli("logs", name).stdout == "the log\n"


@pytest.mark.parametrize("switch", ["may_list_secrets", "are_on"])
def test_a_blob_role_is_used_where_the_key_is_of_no_use(azure, keys, switch):
    setattr(keys, switch, False)
    keys.blob_role = "Contributor"
    name = ended_job(azure)
    azure.server.requests.clear()
    assert azure.cli("logs", name).stdout == "the log\n"
    assert len(azure.requests("listSecrets")) == 1


def test_a_service_principals_secret_is_not_fetched_for_a_user_with_a_role(azure, keys):
    azure.service.library.use_keys("ServicePrincipal").blob_role = "Contributor"
    assert azure.cli("logs", ended_job(azure)).stdout == "the log\n"
    assert not azure.requests("listSecrets")


@pytest.mark.parametrize(
    ("switch", "value", "cause"),
    [
        ("may_list_secrets", False, "you may not list its secrets"),
        ("are_on", False, "the account has keys turned off"),
        ("requests_per_signature", 0, "is refused too (AuthenticationFailed)"),
        ("credentials", {"workspaceblobstore": "ServicePrincipal"}, "it has no key or SAS"),
    ],
)
def test_a_user_with_no_way_in_is_told_why_and_what_to_ask_for(azure, keys, switch, value, cause):
    setattr(keys, switch, value)
    error = azure.cli("submit", "job.yml", status=2).stderr
    assert cause in error
    assert "Storage Blob Data Contributor on the account standin" in error
    assert "pulumi" not in error.lower()
    assert not azure.service.jobs


def test_a_firewall_is_not_blamed_on_a_role(azure, keys):
    azure.fail(" /standin/", 403, math.inf, "AuthorizationFailure")
    error = azure.cli("submit", "job.yml", status=2).stderr
    assert "firewall" in error
    assert "Storage Blob Data" not in error


def test_transfers_outlast_their_signatures_and_send_nothing_twice(azure, keys, monkeypatch):
    monkeypatch.setattr("jobs.azure._service.blocks.PARALLEL_BLOCKS", 1)
    keys.requests_per_signature = 1
    folder, data = workspace_of(azure).folder(FOLDER), os.urandom(2 * BLOCK_BYTES + 1)
    sent = []
    folder.upload({"large": azure.project.write("large", data)}, "", Progress())
    folder.download({"large": Path("copy")}, sent.append)
    assert (Path("copy").read_bytes() == data, sent) == (True, [len(data)])
    assert len(keys.handed_out) == 5  # for three blocks, their list and the download


def test_parallel_downloads_go_on_when_their_signature_expires(azure, keys):
    names = [str(number) for number in range(40)]
    for name in names:
        azure.storage.put(f"{FOLDER}/{name}", name.encode())
    keys.requests_per_signature = 25
    workspace_of(azure).folder(FOLDER).download({n: Path("got", n) for n in names}, lambda _: None)
    assert [Path("got", name).read_text() for name in names] == names
    assert len(keys.handed_out) == 2


def test_a_log_is_followed_through_an_expiry_and_an_outage_of_the_secrets(azure, keys, monkeypatch):
    monkeypatch.setattr("azure.core.pipeline.policies.RetryPolicy.sleep", lambda *_, **__: None)
    job = azure.submit()
    job["properties"]["status"] = "Running"
    log = f"{default_output(job['name'])}/user_logs/std_log.txt"
    azure.storage.put(log, b"one\n")
    keys.requests_per_signature = 2
    following = amlstack.Client(stack_outputs="dev.json").logs(job["name"], follow=True)
    assert next(following) == "one\n"
    azure.fail("listSecrets", 503, times=8)  # more than one request's retries
    azure.storage.put(log, b"one\ntwo\n")
    job["properties"]["status"] = "Completed"
    assert "".join(following) == "two\n"
    assert azure.server.faults[0].times == 0


@pytest.mark.parametrize(
    "job", [JOB, "command: ls\ncode: src\nenvironment: {image: a}"], ids=["input", "code"]
)
def test_no_exception_quotes_a_signed_url(azure, keys, monkeypatch, job):
    """A proxy that is down is the failure whose text has the whole URL."""
    from urllib3.connectionpool import HTTPSConnectionPool
    from urllib3.exceptions import ProxyError

    send = HTTPSConnectionPool._make_request

    def failing(pool, connection, method, url, **options):
        if "sig=" in url:
            raise ProxyError("The proxy is down", OSError())
        return send(pool, connection, method, url, **options)

    monkeypatch.setattr(HTTPSConnectionPool, "_make_request", failing)
    monkeypatch.setattr("jobs.azure._service.blobs.ExponentialRetry.sleep", lambda *_: None)
    azure.project.write("job.yml", job)
    with pytest.raises(amlstack.RefusedError, match="with url: /standin/") as refused:
        amlstack.Client(stack_outputs="dev.json").submit("job.yml")
    assert_has_no_secret("".join(traceback.format_exception(refused.value)), azure)


def test_the_shapes_of_replies_have_no_secret(azure, keys):
    workspace = workspace_of(azure)
    shapes = ReplyShapes(workspace.outputs)
    with shapes.recording(workspace.session):
        workspace.folder(FOLDER).list()
    assert "$.sasToken" in str(shapes.to_data())
    assert_has_no_secret(str(shapes.to_data()), azure)


def test_compare_names_the_files_that_changed(azure, keys):
    first = azure.submit()["name"]
    azure.project.write("src/train.py", "other weights")
    azure.project.write("image/Dockerfile", "FROM python:3.12\n")
    names = first, azure.submit()["name"]
    compared = azure.json("compare", *names)
    assert compared["code"]["changes"]["train.py"] == "changed"
    assert compared["environment"]["changes"] == {"Dockerfile": "changed"}

    container = azure.storage.client.get_container_client("azureml-blobstore")
    container.delete_blob(next(iter(container.list_blob_names(name_starts_with="amlstack/codes/"))))
    assert azure.json("compare", *names)["code"]["changes"] is None


def test_a_data_asset_is_staged_in_a_keyed_lake(azure, keys):
    path = "azureml://datastores/lake/paths/things/"
    versions = [{"version": "1", "path": path, "source": "rows"}]
    assets = {"things": {"format": "folder", "versions": versions}}
    azure.provision(azure.outputs | {"data_assets": assets})
    azure.service.library.use_keys()
    assert azure.cli("data", "push").stdout == "things:1: uploaded\n"
    assert azure.storage.files(path) == {"a.csv": b"one row\n"}
    azure.project.write("rows/a.csv", "another")
    assert azure.cli("data", "push", status=2).stderr.endswith("as a new version.\n")


def test_a_user_without_any_access_to_storage_can_submit_a_pipeline_and_see_it(azure, keys):
    keys.credentials = {}
    azure.project.write("job.yml", "jobs: {a: {command: ls, code: src, environment: {image: a}}}")
    assert "`rerun` won't find" in azure.cli("submit", "job.yml", "--detach").stderr
    (name,) = azure.service.jobs
    assert azure.json("show", name)["status"] == "Preparing"
    assert "Azure refused to read" in azure.cli("rerun", name, status=2).stderr
