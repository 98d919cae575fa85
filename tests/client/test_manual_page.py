"""The manual's page for notebook users, cell by cell, on both back ends."""

import re
import shutil

import pytest
import torch

from tests.project import REPOSITORY
from tests.stand_in.cluster import Cluster

pytestmark = pytest.mark.slow


def run_page(capfd, client="amlstack.Client()"):
    page = (REPOSITORY / "docs/python.md").read_text()
    notebook, printed = {}, []
    for cell in re.findall(r"(?ms)^```python\n(.*?)^```", page):
        exec(cell.replace("amlstack.Client()", client), notebook)
        stdout, stderr = capfd.readouterr()
        assert stderr == ""
        printed.append(stdout)
    return notebook, printed


def assert_it_did_what_the_page_says(notebook, printed):
    submitted, waited, metrics, downloaded, refused = printed
    run, losses = notebook["run"], notebook["history"]["val_loss"]
    assert submitted.split() in ([run.name, "Starting"], [run.name, "Running"])
    assert "rank 0 of 2 starts at epoch 0\n" in waited
    assert (run.status, run.nodes, run.warnings) == ("Completed", 2, [])
    assert [point.step for point in losses] == [1, 2, 3]
    assert losses[0].value > losses[-1].value == run.metrics["val_loss"]
    assert metrics.splitlines()[-1] == f"epoch 3: {losses[-1].value:.4f}"
    assert downloaded == "['model.pt']\n"
    assert torch.load(notebook["folder"] / "outputs/model.pt")["0.weight"].shape == (64, 2)
    assert list(notebook["folder"].glob("named-outputs/checkpoints/*/complete.json"))
    assert "--set limits.timeout: error: " in refused
    assert [each.name for each in notebook["client"].list()] == [run.name]


def test_on_this_machine(local, capfd):
    assert_it_did_what_the_page_says(*run_page(capfd))


def test_on_azure(azure, capfd, python_310, empty_mlflow_database, tmp_path):
    database = shutil.copy(empty_mlflow_database, tmp_path)
    Cluster(azure.service, tmp_path / "nodes", python_310.parent, database)
    notebook, printed = run_page(capfd, 'amlstack.Client(stack_outputs="dev.json")')
    assert list(azure.service.jobs) == [notebook["run"].name]
    assert_it_did_what_the_page_says(notebook, printed)
