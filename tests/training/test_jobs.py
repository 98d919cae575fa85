"""The trainer in real jobs: several processes, gloo and MLflow, run from the snapshot."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import timm
import torch
from mlflow import MlflowClient
from PIL import Image
from safetensors.torch import load_file

from tests.evictions import EVICT_THE_QUICKSTART
from tests.images import write_images
from tests.project import PYTORCH, REPOSITORY, read

WEIGHTS = "model.safetensors"


def train_and_observe(local, processes, python="python"):
    local.write(".amlaccept", "Install that program")  # Another Python is run by its path.
    write_images(local.folder / "my data/train", 96)
    write_images(local.folder / "my data/val", 101)
    shutil.copytree(REPOSITORY / "training", "src/training")
    shutil.copy(Path(__file__).with_name("observed_train.py"), "src")
    local.job(
        f"""
        command: >-
          {python} -m training.launch --num-machines 2 --num-processes {processes} observed_train
          --data ${{{{inputs.data}}}} --model test_resnet --image-size 32 --augment crop-flip
          --epochs 2 --batch-size 5 --lr 0.01
        code: src
        inputs: {{data: {{path: my data}}}}
        """,
        PYTORCH,
    )
    run = local.submit("--nodes", 2)
    return run, [json.loads(read(run, f"outputs/rank{rank}.json")) for rank in range(processes)]


def assert_one_world(run, ranks):
    world = len(ranks)
    assert [rank["world_size"] for rank in ranks] == [world] * world
    per_epoch = 96 // (5 * world) * 5
    trained = [[name for name in rank["seen"] if name.startswith("train/")] for rank in ranks]
    assert [len(names) for names in trained] == [2 * per_epoch] * world
    epochs = [[n for names in trained for n in names[at : at + per_epoch]] for at in (0, per_epoch)]
    assert [len(set(names)) for names in epochs] == [per_epoch * world] * 2
    assert epochs[0] != epochs[1]
    (weights,) = {rank["last_weights"] for rank in ranks}
    assert weights != ranks[0]["first_weights"]
    # Validation isn't padded, so 101 samples count as 101, and only one process writes.
    validated = [name for rank in ranks for name in rank["seen"] if name.startswith("val/")]
    assert (len(validated), len(set(validated)), run["metrics"]["val_samples"]) == (202, 101, 101)
    assert run["warnings"] == []
    assert all(f"{run['name']}/nodes/" in file for rank in ranks for file in rank["packages"])


@pytest.mark.parametrize(
    "processes", [2, pytest.param(4, marks=pytest.mark.slow)], ids=["2x1", "2x2"]
)
def test_ranks_form_one_world_with_disjoint_samples_and_equal_weights(local, processes):
    run, ranks = train_and_observe(local, processes)
    assert_one_world(run, ranks)

    # The saved model, loaded and fed as timm says, scores what the job reported.
    model = timm.create_model(f"local-dir:{run['dir']}/outputs", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    classes = json.loads(read(run, "outputs/classes.json"))
    files = sorted(local.folder.glob("my data/val/*/*"))
    targets = torch.tensor([classes.index(file.parent.name) for file in files])
    with torch.no_grad():
        logits = model(torch.stack([transform(Image.open(file)) for file in files]))
    loss = torch.nn.functional.cross_entropy(logits, targets).item()
    assert run["metrics"]["val_loss"] == pytest.approx(loss, rel=1e-4)
    assert run["metrics"]["val_accuracy"] == (logits.argmax(1) == targets).sum().item() / 101


@pytest.mark.slow
def test_training_and_the_runtime_run_on_python_3_10(local, python_310):
    run, ranks = train_and_observe(local, 2, python=f'"{python_310}"')
    assert ranks[0]["python"] == [3, 10] != list(sys.version_info[:2])
    assert_one_world(run, ranks)


@pytest.mark.slow
def test_the_quickstart_learns_and_an_eviction_changes_no_bit(local):
    result = local.cli("submit", "--json")
    run = json.loads(result.stdout)
    assert (run["status"], run["nodes"]) == ("Completed", 2)
    assert run["metrics"]["val_accuracy"] >= 0.83
    assert run["metrics"]["val_samples"] == 1000
    assert run["metrics"]["samples_per_second"] > 0
    assert 0 < run["metrics"]["data_wait_share"] < 1
    assert Image.open(Path(run["dir"], "outputs/report.png")).format == "PNG"
    log = Path(run["dir"], "user_logs/std_log_process_0.txt").read_bytes()
    assert b"epoch 4/4" in log
    assert b"\r" not in log

    client = MlflowClient(run["tracking_uri"])
    logged = client.get_run(run["mlflow_run_id"]).data
    assert (logged.params["model"], logged.tags["num_processes"]) == ("test_resnet", "2")
    losses = client.get_metric_history(run["mlflow_run_id"], "train_loss")
    assert [loss.step for loss in losses] == [1, 2, 3, 4]  # once, not once for each rank
    assert losses[-1].value < losses[0].value
    steps = client.get_metric_history(run["mlflow_run_id"], "learning_rate")
    assert (len(steps), max(point.step for point in steps)) == (16, 4 * 93)
    assert 0.5 < logged.metrics["recall/trouser"] <= 1
    # Each name stands in a row and above a chart, however many metrics sort before it.
    shown = local.cli("show", run["name"]).stdout.split()
    assert [shown.count(name) for name in ("val_loss", "val_accuracy")] == [2, 2]

    evicted = local.json("submit", *EVICT_THE_QUICKSTART)
    log = read(evicted, "user_logs/std_log_process_0.txt")
    assert (evicted["attempts"], "resumed from checkpoint-" in log) == (2, True)
    weights = {
        Path(each["dir"], "outputs/model.safetensors").read_bytes() for each in (run, evicted)
    }
    assert len(weights) == 1


@pytest.mark.slow
def test_imagenette_takes_steps_of_resnet_rs50_on_a_folder_of_jpegs(local):
    write_images(local.folder / "photos", 12, size=(96, 72))
    small = ["inputs.epochs=1", "inputs.image_size=64", "inputs.batch_size=2", "inputs.workers=1"]
    run = local.json("submit", "imagenette", "--set", "inputs.data.path=photos", *small)
    model = timm.create_model(f"local-dir:{run['dir']}/outputs", pretrained=True)
    assert json.loads(read(run, "outputs/config.json"))["architecture"] == "resnetrs50"
    assert (model.num_classes, model.bn1.num_batches_tracked.item()) == (3, 2)
    assert run["metrics"]["val_samples"] == 3


@pytest.mark.slow
def test_shards_and_folders_train_to_the_same_bytes(local):
    write_images(local.folder / "photos", 40)
    local.cli("data", "pack", "photos", "packed")
    small = [
        "inputs.epochs=1",
        "inputs.batch_size=8",
        "inputs.augment=randaugment",
        "inputs.seed=7",
    ]
    runs = [
        local.json("submit", "--nodes", 1, "--set", f"inputs.data.path={data}", *small)
        for data in ("photos", "packed")
    ]
    assert len({Path(run["dir"], "outputs/model.safetensors").read_bytes() for run in runs}) == 1


@pytest.mark.slow
def test_the_cause_is_shown_from_under_a_launcher(local):
    run = local.json(
        "submit", "--nodes", 1, "--set", "inputs.num_processes=2", "inputs.model=resnet5O", status=1
    )
    assert "timm has no model named 'resnet5O'. Try resnet50" in run["failure"]["log_tail"]


@pytest.mark.slow
def test_finetune_starts_from_published_weights_on_two_nodes(local):
    write_images(local.folder / "photos", 24)
    small = ["inputs.epochs=1", "inputs.image_size=32", "inputs.batch_size=4"]
    model = ["inputs.model=resnet18.a1_in1k", "inputs.body_lr_scale=0"]
    run = local.json("submit", "finetune", "--set", "inputs.data=./photos", *model, *small)
    assert (run["nodes"], run["warnings"]) == (2, [])
    published = load_file(local.home / "snapshots" / run["versions"]["data"]["weights"] / WEIGHTS)
    trained = load_file(Path(run["dir"], "outputs", WEIGHTS))
    assert torch.equal(trained["layer4.1.conv2.weight"], published["layer4.1.conv2.weight"])
    assert (len(published["fc.bias"]), len(trained["fc.bias"])) == (1000, 3)
