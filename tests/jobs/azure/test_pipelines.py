"""Pipelines, sweeps and what only Azure runs, through the SDK to the stand-in."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.microsoft_examples import example_jobs
from tests.stand_in.cluster import Cluster

PIPELINE = """
    experiment_name: two
    inputs: {lr: 0.1, ending: "true"}
    outputs:
      model: {type: custom_model, name: prices}
    jobs:
      prepare:
        code: src
        command: cp rows.txt ${{outputs.rows}}; echo prepared
        outputs: {rows: }
        environment: azureml://registries/azureml/environments/sklearn-1.5/labels/latest
        compute: azureml:cpu
      train:
        display_name: Train it
        command: >-
          echo rank $RANK; cat ${{inputs.rows}}/rows.txt > ${{outputs.model}}/weights;
          echo "$AMLSTACK_VERSIONS" > ${{outputs.model}}/versions.json;
          ${{inputs.ending}} ${{inputs.lr}}
        inputs:
          rows: ${{parent.jobs.prepare.outputs.rows}}
          lr: ${{parent.inputs.lr}}
          ending: ${{parent.inputs.ending}}
        outputs:
          model: ${{parent.outputs.model}}
        environment: {image: python}
        compute: azureml:t4
        distribution: {type: pytorch}
        resources: {instance_count: 2}
    """


@pytest.fixture(autouse=True)
def job(project):
    project.write("src/rows.txt", "1,2")
    project.write("job.yml", PIPELINE)


def reuse(run):
    return {name: step["reuse"] for name, step in run["children"].items()}


def test_a_pipeline_is_followed_reused_explained_and_downloaded(azure, git, tmp_path):
    Cluster(azure.service, tmp_path / "nodes")
    git("init")
    git("commit", "--allow-empty", "-m", "first")
    done = azure.cli("submit", "job.yml", "--json")
    first = json.loads(done.stdout)
    prepare, train = first["children"].values()
    assert "[prepare] prepared\n" in done.stderr
    assert "[train] rank 0\n" in done.stderr
    assert (first["status"], train["nodes"], train["parent"]) == ("Completed", 2, first["name"])
    assert azure.cli("logs", train["name"], "--rank", "1").stdout == "rank 1\n"

    git("commit", "--allow-empty", "-m", "a new commit must not defeat reuse")
    again = azure.json("submit", "job.yml")
    assert reuse(again) == {
        "prepare": f"reused from {prepare['name']}",
        "train": f"reused from {train['name']}",
    }
    assert [step["reused"] for step in again["children"].values()] == [True, True]
    changed = azure.json("submit", "job.yml", "--set", "inputs.lr=0.2")
    assert reuse(changed) == reuse(again) | {"train": "ran: input lr changed"}

    azure.cli("download", again["name"], "-p", "result")
    result = azure.project.folder / "result"
    assert (result / "named-outputs/model/weights").read_text() == "1,2"
    assert (result / "steps/train/user_logs/std_log_process_1.txt").read_text() == "rank 1\n"
    versions = json.loads((result / "named-outputs/model/versions.json").read_text())
    assert versions["environment"] == train["versions"]["environment"]
    assert versions["steps"] == {"prepare": prepare["versions"]}
    assert prepare["versions"]["environment"].endswith("/versions/27")


@pytest.mark.slow
def test_a_failed_step_is_named_and_resumed(azure, tmp_path):
    Cluster(azure.service, tmp_path / "nodes")
    failed = azure.json("submit", "job.yml", "--set", "inputs.ending=no_such_program", status=1)
    train = failed["children"]["train"]
    assert "train" in failed["reason"]
    assert "no_such_program" in train["failure"]["log_tail"]
    azure.service.on_job = lambda job: None
    name = azure.json("rerun", failed["name"], "--resume", "--nodes", "1", "--detach")["name"]
    sent = azure.service.jobs[name]["properties"]
    assert f"/{train['name']}/model" in sent["outputs"]["model"]["uri"]
    assert "uri" not in sent["jobs"]["prepare"].get("outputs", {}).get("rows", {})
    assert sent["jobs"]["train"]["resources"]["instance_count"] == 1
    waiting = azure.json("show", name)["children"]
    assert [step["status"] for step in waiting.values()] == ["NotStarted", "NotStarted"]


def test_each_step_gets_the_preflight(azure):
    overrides = [
        "jobs.train.distribution.process_count_per_instance=2",
        "jobs.prepare.compute=cpuu",
    ]
    said = azure.cli("submit", "job.yml", "--set", *overrides, status=2).stderr
    assert "ranks would share one" in said
    assert "no cluster 'cpuu'. Did you mean 'cpu'?" in said
    assert not azure.requests("^PUT")


@pytest.mark.slow
def test_the_built_in_pipeline_registers_its_model_and_uploads_each_thing_once(azure):
    sent = azure.submit(job="pipeline")["properties"]
    assert sent["outputs"]["model"] == {
        "jobOutputType": "custom_model",
        "assetName": "amlstack-classifier",
    }
    assert sent["outputs"]["mlflow_model"] == {
        "jobOutputType": "mlflow_model",
        "assetName": "amlstack-classifier-mlflow",
    }
    train, evaluate = sent["jobs"]["train"], sent["jobs"]["evaluate"]
    assert train["resources"] == {"instance_count": 2, "shm_size": "14g"}
    told = json.loads(evaluate["environment_variables"]["AMLSTACK_VERSIONS"])
    recorded = sent["properties"]
    assert (told["code"], told["environment"]) == (
        recorded["amlstack.code"],
        recorded["amlstack.environment"],
    )
    assert told["steps"]["pack"]["data"] == {"data": recorded["amlstack.data.pack.data"]}
    assert (
        len(azure.requests("^PUT .*/codes/")) == len(azure.requests("^PUT .*/environments/")) == 1
    )


@pytest.mark.slow
def test_a_sweep_shows_its_trials_and_gives_the_best_ones_outputs(
    azure, empty_mlflow_database, tmp_path
):
    database = shutil.copy(empty_mlflow_database, tmp_path)
    Cluster(azure.service, tmp_path / "nodes", Path(sys.executable).parent, database)
    azure.project.write(
        "job.yml",
        """
        type: sweep
        trial:
          command: >-
            echo ${{search_space.x}} > ${{outputs.model}}/x;
            python -c "import mlflow; mlflow.log_metric('loss', ${{search_space.x}})"
          environment: {image: python}
        outputs: {model: }
        compute: azureml:cpu
        sampling_algorithm: grid
        search_space: {x: {type: choice, values: [5, 3]}}
        objective: {goal: minimize, primary_metric: loss}
        limits: {max_total_trials: 9, trial_timeout: 3600}
        """,
    )
    done = azure.cli("submit", "job.yml", "--json")
    run = json.loads(done.stdout)
    assert "2 trial(s) at a time on 1 x" in done.stderr
    assert (run["best"], run["metrics"]) == ("trial_1", {"loss": 3})
    assert [trial["parameters"] for trial in run["children"].values()] == [{"x": "5"}, {"x": "3"}]
    azure.cli("download", run["name"], "-p", "result")
    assert (azure.project.folder / "result/named-outputs/model/x").read_text() == "3\n"


def test_a_distributed_sweep_step_keeps_its_layout_and_variables(azure):
    azure.project.write(
        "job.yml",
        """
        jobs:
          tune:
            type: sweep
            trial:
              command: train ${{inputs.x}} ${{inputs.note}}
              inputs: {x: {type: integer}, note: {type: string}}
              environment: {image: python}
              distribution: {type: pytorch}
            inputs: {note: a;b}
            resources: {instance_count: 2}
            sampling_algorithm: {type: random, seed: 1}
            search_space: {x: {type: randint, upper: 5}}
            objective: {goal: minimize, primary_metric: loss}
            early_termination: {type: median_stopping, evaluation_interval: 2}
            limits: {max_total_trials: 9}
        """,
    )
    step = azure.submit()["properties"]["jobs"]["tune"]
    trial = azure.service.asset(step["trial"]["componentId"])["componentSpec"]
    assert step["resources"] == {"instance_count": 2, "shm_size": "14g"}
    assert step["environment_variables"] == {"AMLSTACK_INPUT_note": "a;b"}
    assert (trial["distribution"]["type"], trial["inputs"]["x"]["type"]) == ("pytorch", "integer")
    assert step["early_termination"]["evaluation_interval"] == 2


def test_an_automl_job_passes_through_with_its_data_uploaded(azure):
    azure.project.write("table/MLTable", "paths: []")
    azure.project.write(
        "job.yml",
        """
        type: automl
        task: classification
        primary_metric: accuracy
        target_column_name: y
        compute: azureml:cpu
        training_data: {type: mltable, path: table}
        limits: {timeout_minutes: 20, max_trials: 4}
        """,
    )
    sent = azure.submit()["properties"]
    assert sent["computeId"].endswith(azure.outputs["clusters"]["cpu"]["name"])
    assert sent["taskDetails"]["limitSettings"]["maxTrials"] == 4
    assert list(azure.storage.files(sent["taskDetails"]["trainingData"]["uri"])) == ["MLTable"]


@pytest.mark.slow
def test_microsofts_other_jobs_arrive(azure, conformance_dir):
    cpu, gpu = (azure.outputs["clusters"][name] for name in ("cpu", "t4"))
    named = {"cpu-cluster": cpu, "gpu-cluster": gpu | {"size": gpu["size"] | {"gpus": 2}}}
    clusters = {name: cluster | {"name": f"{name}-n1"} for name, cluster in named.items()}
    azure.provision(azure.outputs | {"clusters": clusters, "default_cluster": "cpu-cluster"})
    for name in ("my_train", "my_score", "my_eval"):
        azure.service.assets["components", name] = {"3": {}}

    files = example_jobs(azure.project, conformance_dir, "pipeline", "sweep", "spark")
    assert len(files) == 34
    for file in files:
        written, sent = YAML(typ="safe").load(file), azure.submit(job=file)["properties"]
        assert sent["jobType"].lower() == written["type"], file
        assert set(written.get("outputs", ())) <= sent["outputs"].keys(), file
        for name, step in written.get("jobs", {}).items():
            if step.get("type") == "pipeline":
                assert sum(key.startswith(f"{name}__") for key in sent["jobs"]) == 3
                continue
            arrived = sent["jobs"][name]
            assert arrived["type"] == step.get("type", "command"), (file, name)
            assert set(step.get("inputs", ())) <= set(arrived.get("inputs", ())), (file, name)
            for key, value in step.get("resources", {}).items():
                assert str(arrived["resources"][key]).lower() == str(value).lower(), (file, key)
            assert {"distribution", "identity", "services", "task"} & step.keys() <= arrived.keys()
            if str(step.get("component")).startswith("azureml:"):
                assert arrived["componentId"].endswith("/versions/3")
