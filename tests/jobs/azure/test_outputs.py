"""Where a step's outputs are, for `rerun --resume` and `download`. Only `rundata` reports that."""

import math
from pathlib import Path

import pytest

from tests.stand_in.cluster import Cluster
from tests.stand_in.history import default_output

# Each run of `train` adds a line to its checkpoint, and it succeeds once that has three.
PIPELINE = """
    outputs: {model: }
    jobs:
      train:
        command: >-
          echo x >> ${{outputs.state}}/runs; echo x >> ${{outputs.weights}}/runs;
          test $(wc -l < ${{outputs.state}}/runs) -ge 3
        outputs: {state: , weights: "${{parent.outputs.model}}"}
        environment: {image: python}
    """
STORE = "azureml://datastores/{}/paths/azureml/{}/state/"


def add_step(azure, job, name, status):
    """End a pipeline that no cluster runs, with a step that has written a log."""
    job["properties"]["status"] = "Failed"
    run = {"runId": name, "parentRunId": job["name"], "displayName": "train", "status": status}
    azure.service.history.children[name] = run
    azure.storage.put(f"{default_output(name)}/user_logs/std_log.txt", b"training")


def resume(azure, job):
    """Return the job that resumes this one, and the path that its output `state` is given."""
    made = azure.service.jobs[azure.json("rerun", job["name"], "--resume", "--detach")["name"]]
    return made, made["properties"]["jobs"]["train"].get("outputs", {}).get("state", {}).get("uri")


@pytest.mark.slow
@pytest.mark.parametrize("settings", ["", "settings: {default_datastore: azureml:datasets}"])
def test_a_pipeline_is_resumed_twice_and_downloaded(azure, tmp_path, settings):
    Cluster(azure.service, tmp_path / "nodes")
    azure.project.write("job.yml", PIPELINE + settings)
    first = azure.json("submit", "job.yml", status=1)
    azure.cli("download", first["name"], "-p", "first")
    assert Path("first/named-outputs/model/runs").read_text() == "x\n"

    second = azure.json("rerun", first["name"], "--resume", status=1)
    third = azure.json("rerun", second["name"], "--resume")
    azure.cli("download", third["name"], "-p", "third")
    assert Path("third/named-outputs/model/runs").read_text() == "x\n" * 3
    azure.cli("download", third["children"]["train"]["name"], "-p", "step")
    assert Path("step/named-outputs/state/runs").read_text() == "x\n" * 3


@pytest.mark.parametrize("status", ["Failed", "Completed", None])
def test_a_resumed_step_keeps_its_folder_whatever_became_of_it(azure, status):
    """A step that completed there must be sent unchanged, or Azure would run it from nothing."""
    azure.project.write("job.yml", PIPELINE)
    first, folder = azure.submit(), STORE.format("workspaceblobstore", "one")
    add_step(azure, first, "one", "Failed")
    azure.storage.put(f"{folder}runs", b"x")
    second, uri = resume(azure, first)
    assert uri == folder
    second["properties"]["status"] = "Failed"
    if status:
        add_step(azure, second, "two", status)
    third, uri = resume(azure, second)
    assert uri == folder
    assert "/one/weights" in third["properties"]["outputs"]["model"]["uri"]


def test_resuming_is_refused_unless_the_files_are_found(azure):
    azure.project.write("job.yml", PIPELINE + "settings: {default_datastore: azureml:datasets}")
    job = azure.submit()
    add_step(azure, job, "one", "Failed")
    azure.fail("/rundata", 404, math.inf)
    said = azure.cli("rerun", job["name"], "--resume", "--detach", status=2).stderr
    assert "Azure doesn't say where the step train wrote" in said
    assert list(azure.service.jobs) == [job["name"]]

    azure.storage.put(STORE.format("datasets", "one") + "runs", b"x")
    assert resume(azure, job)[1] == STORE.format("datasets", "one")


def test_resuming_from_an_empty_folder_says_so(azure):
    azure.project.job("command: ls\noutputs: {state: , spare: }")
    job = azure.submit()
    job["properties"]["status"] = "Failed"
    rerun = ("rerun", job["name"], "--resume", "--detach")
    assert "left nothing in its mounted outputs" in azure.cli(*rerun).stderr
    azure.storage.put(STORE.format("workspaceblobstore", job["name"]) + "runs", b"x")
    assert "left nothing" not in azure.cli(*rerun).stderr


def test_the_outputs_of_another_tools_step_are_downloaded(azure):
    azure.project.write("job.yml", PIPELINE)
    job, history = azure.submit(), azure.service.history
    job["properties"] |= {"properties": {}, "tags": {}}
    add_step(azure, job, "one", "Completed")
    history.output_paths["one"] = {"table": "azureml://datastores/datasets/paths/${{name}}/t/"}
    azure.storage.put("azureml://datastores/datasets/paths/one/t/rows", b"1")
    azure.cli("download", "one", "-p", "out")
    assert Path("out/named-outputs/table/rows").read_text() == "1"
