"""Jobs that Microsoft's SDK submitted, as `az ml` does, read by a user without a blob role."""

import json
from pathlib import Path

import pytest
from azure.ai.ml import load_job

from tests.sdk_requests import sdk_client
from tests.stand_in.cluster import Cluster

COMMAND = """
    command: echo trained; cp train.py ${{outputs.model}}
    code: src
    outputs: {model: {type: uri_folder}}
    environment: {image: python}
    compute: azureml:t4
    """
SWEEP = """
    type: sweep
    trial:
      command: echo ${{search_space.x}} | tee ${{outputs.model}}/x
      environment: {image: python}
    inputs: {unused: 1}
    outputs: {model: {type: uri_folder}}
    sampling_algorithm: grid
    search_space: {x: {type: choice, values: [1, 2]}}
    objective: {goal: minimize, primary_metric: loss}
    limits: {max_total_trials: 2}
    compute: azureml:t4
    """
PIPELINE = """
    type: pipeline
    settings: {default_compute: azureml:t4}
    outputs: {result: {type: uri_folder}}
    jobs:
      train:
        display_name: Train the model
        command: echo trained | tee ${{outputs.model}}/weights
        outputs: {model: "${{parent.outputs.result}}"}
        environment: {image: python}
        resources: {instance_count: 1}
      tune:
        type: sweep
        trial:
          name: trial
          type: command
          command: echo ${{inputs.x}}
          inputs: {x: {type: integer}}
          environment: {image: python}
        resources: {instance_count: 1}
        sampling_algorithm: grid
        search_space: {x: {type: choice, values: [1, 2]}}
        objective: {goal: minimize, primary_metric: loss}
        limits: {max_total_trials: 2}
    """


@pytest.fixture
def create(azure, monkeypatch, tmp_path):
    """Return a function that submits a job file with the SDK, and returns the job's name."""
    azure.provision_described()
    azure.service.library.use_keys()
    azure.project.write("src/train.py", "weights")
    client = sdk_client(azure, monkeypatch)

    def create(text, *, runs=True):
        cluster = Cluster(azure.service, tmp_path / "nodes") if runs else None
        name = client.jobs.create_or_update(load_job(azure.project.write("theirs.yml", text))).name
        if cluster:
            cluster.join()
        return name

    return create


def test_a_command_job(azure, create):
    name = create(COMMAND)
    assert name in azure.cli("list").stdout
    assert azure.json("show", name)["status"] == "Completed"
    assert azure.cli("logs", name).stdout == "trained\n"
    azure.cli("download", name, "-p", "out")
    assert Path("out/named-outputs/model/train.py").read_text() == "weights"
    assert "such as `az ml`, submitted it" in azure.cli("rerun", name, status=2).stderr

    ours = azure.json("submit", "theirs.yml")["name"]
    azure.service.history.metrics |= {name: {"loss": 2.0}, ours: {"loss": 1.0}}
    compared = azure.json("compare", name, ours)
    assert (compared["metrics"], compared["code"]["changes"]) == ({"loss": [2.0, 1.0]}, None)


def test_we_ask_for_a_datastores_secret_as_the_sdk_does(azure, create):
    create(COMMAND + "inputs: {code: {type: uri_folder, path: src}}", runs=False)
    azure.submit(job="theirs.yml")
    theirs, ours = ((r.path, r.query, json.loads(r.body)) for r in azure.requests("listSecrets"))
    assert ours == theirs


def test_a_sweep(azure, create):
    name = create(SWEEP)
    sweep = azure.json("show", name)
    trial = sweep["children"]["trial_1"]
    assert (sweep["best"], trial["parameters"]) == ("trial_0", {"x": "2"})
    assert azure.cli("logs", trial["name"]).stdout == "2\n"
    azure.cli("download", name, "-p", "out")
    assert Path("out/named-outputs/model/x").read_text() == "1\n"
    assert Path("out/trials/trial_1/user_logs/std_log.txt").read_text() == "2\n"
    azure.cli("compare", name, trial["name"])
    assert "such as `az ml`" in azure.cli("rerun", trial["name"], status=2).stderr


def test_a_pipeline(azure, create):
    name = create(PIPELINE)
    steps = azure.json("show", name)["children"]
    assert {key: step["type"] for key, step in steps.items()} == {
        "train": "command",
        "tune": "sweep",
    }
    assert list(steps["tune"]["children"]) == ["trial_0", "trial_1"]
    assert steps["tune"]["primary_metric"] == "loss"
    assert azure.cli("logs", name).stdout == "[train] trained\n"
    azure.cli("download", name, "-p", "out")
    assert Path("out/named-outputs/result/weights").read_text() == "trained\n"
    azure.cli("compare", name, steps["train"]["name"])
    assert "such as `az ml`" in azure.cli("rerun", steps["train"]["name"], status=2).stderr


def test_steps_that_share_a_display_name_are_each_listed(azure, create):
    step = (
        "{display_name: Same, command: ls, environment: {image: a}, resources: {instance_count: 1}}"
    )
    name = create(f"type: pipeline\ncompute: azureml:t4\njobs: {{a: {step}, b: {step}}}")
    assert [key[:5] for key in azure.json("show", name)["children"]] == ["Same_", "Same_"]


@pytest.mark.parametrize("text", [COMMAND, SWEEP, PIPELINE], ids=["command", "sweep", "pipeline"])
def test_each_kind_can_be_canceled(azure, create, text):
    name = create(text, runs=False)
    azure.cli("cancel", name)
    assert azure.service.jobs[name]["properties"]["status"] == "Canceled"
