"""`pulumi up`, then `python -m jobs.submit --stack dev`, with every layer real that can be."""

import json
import shutil
import subprocess
import sys

import pytest
import timm

from tests.downloads import serving, tgz_of
from tests.images import write_images
from tests.stand_in.cluster import Cluster


@pytest.mark.slow
def test_from_real_stack_outputs_to_a_model_that_loads(
    azure, new_stack, python_310, empty_mlflow_database, tmp_path
):
    assert subprocess.run(
        [python_310, "-I", "-c", "import training"], capture_output=True
    ).returncode
    write_images(tmp_path / "imagenette2-320/train", 60)
    write_images(tmp_path / "imagenette2-320/val", 21)
    stack = new_stack("dev")
    env = {name: value for name, value in stack.env.items() if "PROXY" not in name}

    def run(*args):
        done = subprocess.run(
            [sys.executable, "-m", *args], cwd=stack.folder, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    with serving({"imagenette2-320.tgz": tgz_of(tmp_path / "imagenette2-320")}) as web:
        stack.set("data_assets.imagenette.versions[0].source", f"{web.url}/imagenette2-320.tgz")
        stack.up()
        azure.provision(json.loads(stack.pulumi("stack", "output", "--json")))
        database = shutil.copy(empty_mlflow_database, tmp_path)
        Cluster(azure.service, tmp_path / "nodes", python_310.parent, database)
        small = ["inputs.model=test_resnet", "inputs.image_size=32", "inputs.epochs=2"]
        submitted = run("jobs.submit", "--stack", "dev", "--nodes", "2", "--json", "--set", *small)

    result = json.loads(submitted.stdout)
    assert "rank 0 of 2" in submitted.stderr
    assert (result["status"], result["stack"], result["metrics"]["val_samples"]) == (
        "Completed",
        "dev",
        21,
    )
    assert result["versions"]["data"] == {"data": "azureml:imagenette:1"}
    run("jobs", "download", result["name"], "--stack", "dev", "-p", "result")
    assert "rank 1 of 2" in (stack.folder / "result/user_logs/std_log_process_1.txt").read_text()
    model = timm.create_model(f"local-dir:{stack.folder}/result/outputs", pretrained=True)
    assert model.pretrained_cfg["label_names"] == ["blue", "green", "red"]
