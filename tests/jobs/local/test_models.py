"""Local models are in MLflow's registry, and later jobs take them as inputs."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import amlstack
from jobs.local._tracking.client import DatabaseClient, MlflowClient
from tests.project import ENVIRONMENT

TRAIN = """
    name: train
    command: >-
      cat ${{inputs.rows}}/a > outputs/model.pt; ln -s ${{inputs.rows}}/a outputs/vocabulary;
      echo state > ${{outputs.checkpoints}}/last.pt
    code: src
    inputs: {rows: {path: rows}}
    outputs: {checkpoints: }
    """
USE = "command: cat ${{inputs.m}}/model.pt\ninputs: {m: {path: 'azureml:clf@latest'}}\n"


def finish(client, *args, **options):
    run = client.wait(client.submit(*args, **options))
    assert run.status == "Completed", run
    return run


def refused(call, *args, **options):
    with pytest.raises(amlstack.RefusedError) as raised:
        call(*args, **options)
    return str(raised.value)


@pytest.fixture
def trained(local):
    local.write("rows/a", "weights")
    local.write("src/a.py")
    local.write("use.yml", USE + ENVIRONMENT)
    local.job(TRAIN)
    return finish(amlstack.Client(), "job.yml")


def test_a_model_records_its_job_and_outlives_it(local, trained, monkeypatch):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"sqlite:///{local.folder}/other.db")
    client = amlstack.Client()
    model = client.register(trained, "clf")
    assert (model.reference, model.type, model.output) == (
        "azureml:clf:1",
        "custom_model",
        "outputs",
    )
    stored = MlflowClient(trained.tracking_uri, trained.tracking_uri).get_model_version("clf", "1")
    assert stored.run_id == trained.mlflow_run_id
    assert stored.tags.items() >= {
        ("amlstack.job", "train"),
        ("amlstack.code", trained.versions.code),
        ("amlstack.environment", trained.versions.environment),
        ("amlstack.data.rows", trained.versions.data["rows"]),
    }

    shutil.rmtree(trained.dir)
    shutil.rmtree("rows")
    assert Path(model.path, "vocabulary").read_text() == "weights"
    moved = local.folder / "moved"
    local.home.rename(moved)
    monkeypatch.setenv("AMLSTACK_HOME", str(moved))
    client = amlstack.Client()
    used = finish(client, "use.yml")
    assert "".join(client.logs(used)) == "weights"
    assert used.versions.data == {"m": "azureml:clf:1"}


def test_versions_and_the_inputs_that_name_them(local, trained):
    findings = []
    client = amlstack.Client(on_finding=lambda finding: findings.append(str(finding)))

    def planned(*overrides):
        findings.clear()
        return client.plan("use.yml", set=overrides).job["inputs"]["m"]

    assert "`amlstack register JOB --as clf` registers it locally" in refused(
        client.submit, "use.yml"
    )
    with ThreadPoolExecutor(3) as pool:
        at_once = list(pool.map(lambda _: amlstack.Client().register("train", "clf"), range(3)))
    assert sorted((m.version, m.is_new) for m in at_once) == [("1", False)] * 2 + [("1", True)]

    local.write(f"{trained.dir}/artifacts/logged/MLmodel", "flavors: {}")
    logged = client.register("train", "clf", output="artifacts/logged")
    assert (logged.version, logged.type) == ("2", "mlflow_model")
    assert planned() == {"type": "mlflow_model", "path": "azureml:clf:2"}
    assert planned("inputs.m.path=azureml:clf:1") == {
        "type": "custom_model",
        "path": "azureml:clf:1",
    }
    assert not [each for each in findings if "warning" in each]
    planned("inputs.m.path=azureml:clf:9")
    assert any("The latest local version of clf is 2" in each for each in findings)
    assert "Set `type: mlflow_model`" in refused(planned, "inputs.m.type=uri_folder")

    # An earlier output becomes the latest again, and a damaged copy is noticed and put right.
    again = client.register("train", "clf", output="./outputs/")
    assert (again.version, again.path) == ("3", at_once[0].path)
    Path(again.path, "model.pt").write_text("overwritten")
    planned()
    assert any("have changed since it was registered" in each for each in findings)
    shutil.rmtree(again.path)
    assert "are no longer at" in refused(planned)
    assert not client.register("train", "clf", output="outputs").is_new
    assert Path(again.path, "model.pt").read_text() == "weights"

    one_file = client.register("train", "file", output="checkpoints/last.pt")
    assert Path(one_file.path).read_text() == "state\n"

    # A declared data asset keeps its name, unless the input's type is a model's.
    client.register("train", "imagenette", output="outputs")
    assert "A data asset is called imagenette too" in findings[-1]
    same_name = "inputs.m.path=azureml:imagenette@latest"
    assert "type" not in planned(same_name)
    client.register("train", "imagenette", output="checkpoints")
    assert planned(same_name, "inputs.m.type=custom_model")["path"] == "azureml:imagenette:2"

    # A job may also register a model itself, through MLflow.
    folder = Path(DatabaseClient(local.home).artifacts(trained.mlflow_run_id), "own")
    local.write(folder / "MLmodel", "flavors: {}")
    mlflow = MlflowClient(trained.tracking_uri, trained.tracking_uri)
    mlflow.create_model_version("clf", f"runs:/{trained.mlflow_run_id}/own")
    assert planned() == {"type": "mlflow_model", "path": "azureml:clf:4"}


def test_a_job_that_names_no_model_loads_no_mlflow(local):
    local.job("command: ls ${{inputs.a}}\ninputs: {a: {path: 'azureml:imagenette@latest'}}")
    code = "import amlstack, sys; amlstack.Client().plan('job.yml'); print('mlflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.slow
def test_a_sweeps_best_feeds_a_pipeline_and_its_rerun(local):
    local.write(
        "src/trial.py",
        """
        import mlflow, pathlib, sys
        pathlib.Path(sys.argv[2], "model.pt").write_text(sys.argv[1])
        mlflow.log_metric("score", int(sys.argv[1]))
        """,
    )
    local.write(
        "sweep.yml",
        """
        type: sweep
        trial:
          command: python trial.py ${{search_space.x}} ${{outputs.weights}}
          code: src
          environment: {image: python}
        outputs: {weights: }
        sampling_algorithm: grid
        search_space: {x: {type: choice, values: [1, 2]}}
        objective: {goal: maximize, primary_metric: score}
        limits: {max_total_trials: 2}
        """,
    )
    local.write(
        "pipeline.yml",
        """
        type: pipeline
        inputs: {base: {type: custom_model, path: "azureml:clf@latest"}}
        outputs: {tuned: }
        jobs:
          tune:
            command: cp ${{inputs.m}}/model.pt ${{outputs.out}}
            inputs: {m: "${{parent.inputs.base}}"}
            outputs: {out: "${{parent.outputs.tuned}}"}
            environment: {image: python}
        """,
    )
    client = amlstack.Client()
    sweep = finish(client, "sweep.yml")
    shutil.rmtree(sweep.best_trial.dir)  # The sweep has the output too.
    best = json.loads(local.cli("register", sweep.name, "--as", "clf", "--json").stdout)
    assert (best["written_by"], best["reference"]) == (sweep.best_trial.name, "azureml:clf:1")

    first = finish(client, "pipeline.yml")
    tuned = client.register(first, "tuned")
    assert Path(tuned.path, "model.pt").read_text() == "2"
    assert (tuned.output, tuned.versions.data) == ("tuned", {"tune.m": "azureml:clf:1"})
    reused = finish(client, "pipeline.yml")
    assert reused.steps["tune"].reused
    assert not client.register(reused, "tuned").is_new

    client.register(sweep.trials["trial_0" if sweep.best == "trial_1" else "trial_1"], "clf")
    second = finish(client, "pipeline.yml")
    assert second.steps["tune"].reuse == "ran: input m changed"
    assert client.compare(first, second).data == {"tune.m": ("azureml:clf:1", "azureml:clf:2")}
    assert client.wait(client.rerun(first)).versions == first.versions
