"""A team's own workspace, with another default datastore and without a registry."""

import json
import math
from pathlib import Path

import pytest

from tests.stand_in.cluster import Cluster
from tests.stand_in.history import default_output

JOB = """
    command: ls ${{inputs.rows}} ${{outputs.model}}
    inputs: {rows: {path: rows}}
    outputs: {model: }
    environment: {build: {path: image}}
    """


def provision(azure, default, *, without=None):
    azure.provision_described(default_datastore=default)
    azure.service.library.datastores.pop(without, None)
    azure.project.write("rows/a.csv", "1")
    azure.project.write("image/Dockerfile", "FROM python:3.11\n")
    azure.project.write("job.yml", JOB)


def ours_in(azure, datastore):
    """Return the kinds of file that we keep in a datastore."""
    files = azure.storage.files(f"azureml://datastores/{datastore}/paths/amlstack")
    return {name.partition("/")[0] for name in files}


def change_the_default(azure, name):
    azure.service.library.default_datastore = name
    azure.project.write("dev.json", json.dumps(azure.outputs | {"default_datastore": name}))


@pytest.mark.parametrize(
    ("default", "without"),
    [("team_store", None), ("team_store", "workspaceblobstore"), ("lake", "workspaceblobstore")],
)
def test_our_files_go_to_the_default_datastore(azure, default, without):
    provision(azure, default, without=without)
    job = azure.submit()
    assert f"/datastores/{default}/" in job["properties"]["inputs"]["rows"]["uri"]
    assert ours_in(azure, default) == {"contexts", "inputs", "plans"}
    assert not ours_in(azure, "workspaceblobstore")
    azure.cli("rerun", job["name"], "--detach")


@pytest.mark.parametrize("reports_paths", [True, False])
def test_a_named_output_is_found_in_the_default_datastore(azure, reports_paths):
    provision(azure, "team_store")
    job = azure.submit()
    job["properties"]["status"] = "Failed"
    uri = f"azureml://datastores/team_store/paths/azureml/{job['name']}/model/"
    azure.storage.put(f"{uri}weights", b"1")
    if not reports_paths:
        azure.fail("/rundata", 404, math.inf)
    azure.cli("download", job["name"], "-p", "out")
    assert Path("out/named-outputs/model/weights").read_text() == "1"
    resumed = azure.json("rerun", job["name"], "--resume", "--detach")["name"]
    assert azure.service.jobs[resumed]["properties"]["outputs"]["model"]["uri"] == uri


def test_a_pipelines_output_is_found_in_the_default_datastore(azure, tmp_path):
    provision(azure, "team_store", without="workspaceblobstore")
    azure.service.library.use_keys()
    Cluster(azure.service, tmp_path / "nodes")
    pipeline = """
        outputs: {result: }
        jobs:
          a:
            command: echo 1 > ${{outputs.model}}/weights
            outputs: {model: "${{parent.outputs.result}}"}
            environment: {image: python}
        """
    azure.project.write("job.yml", pipeline)
    azure.cli("download", azure.json("submit", "job.yml")["name"], "-p", "out")
    assert Path("out/named-outputs/result/weights").read_text() == "1\n"


def test_a_build_context_stays_out_of_a_lake(azure):
    provision(azure, "lake")
    first = azure.submit()["name"]
    assert ours_in(azure, "lake") == {"inputs", "plans"}
    assert ours_in(azure, "workspaceblobstore") == {"contexts"}
    azure.project.write("image/Dockerfile", "FROM python:3.12\n")
    compared = azure.json("compare", first, azure.submit()["name"])
    assert compared["environment"]["changes"] == {"Dockerfile": "changed"}


@pytest.mark.parametrize(
    ("default", "refused"), [("share", None), ("team_store", ""), ("team_store", "PUT")]
)
def test_a_default_that_cant_take_our_files_is_passed_over(azure, default, refused):
    provision(azure, default)
    if refused is not None:
        azure.fail(
            f"{refused} /standin/team-store", 403, math.inf, "AuthorizationPermissionMismatch"
        )
    job = azure.submit()
    assert "/datastores/workspaceblobstore/" in job["properties"]["inputs"]["rows"]["uri"]
    assert ours_in(azure, "workspaceblobstore") == {"contexts", "inputs", "plans"}
    azure.cli("rerun", job["name"], "--detach")


def test_inputs_go_where_a_cluster_needs_no_identity(azure):
    provision(azure, "team_store")
    keys = azure.service.library.use_keys()
    keys.blob_role, keys.credentials = "Contributor", {"workspaceblobstore": "AccountKey"}
    assert (
        "/datastores/workspaceblobstore/" in azure.submit()["properties"]["inputs"]["rows"]["uri"]
    )


def test_an_output_that_is_closed_to_the_user_does_not_keep_the_logs_from_them(azure):
    provision(azure, "team_store")
    del azure.service.library.use_keys().credentials["team_store"]
    job = azure.submit()
    job["properties"]["status"] = "Completed"
    azure.storage.put(f"{default_output(job['name'])}/user_logs/std_log.txt", b"1")
    said = azure.cli("download", job["name"], "-p", "out").stderr
    assert "The output 'model' is left out. Azure refused to list" in said
    assert Path("out/user_logs/std_log.txt").read_text() == "1"


def test_a_workspace_with_only_a_file_share_is_refused(azure):
    provision(azure, "share", without="workspaceblobstore")
    assert "Make a blob or ADLS Gen2" in azure.cli("submit", "job.yml", status=2).stderr


@pytest.mark.parametrize(
    ("before", "after"), [("workspaceblobstore", "datasets"), ("datasets", "workspaceblobstore")]
)
def test_a_plan_is_found_after_the_default_has_changed(azure, before, after):
    provision(azure, before)
    job = azure.submit()
    change_the_default(azure, after)
    azure.cli("rerun", job["name"], "--detach")
    assert ours_in(azure, after) == {"plans"}


def test_image_build_is_refused_without_a_registry_before_any_tool_is_sought(azure, monkeypatch):
    provision(azure, "workspaceblobstore")
    monkeypatch.setattr("jobs.image.engine.Engine.find", lambda *_: pytest.fail("It would build"))
    error = azure.cli("image", "build", "job.yml", status=2).stderr
    assert "no container registry to push to. Just submit the job" in error
