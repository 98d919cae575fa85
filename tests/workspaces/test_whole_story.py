"""A data scientist, on a keyed workspace that Pulumi didn't make, from `connect` to a model."""

import json
from pathlib import Path

import pytest

from tests.secrets.leaks import files_below, leaks, new_secret
from tests.stand_in.cluster import Cluster

TRAIN = """
    import argparse, os, pathlib

    parser = argparse.ArgumentParser()
    for flag in ("--rows", "--model"):
        parser.add_argument(flag, type=pathlib.Path)
    args = parser.parse_args()
    print("logging in with", os.environ["HF_TOKEN"])
    (args.model / "weights.pt").write_text((args.rows / "a.csv").read_text().upper())
    """


@pytest.mark.slow
def test_from_connect_to_a_downloaded_model(azure, python_310, tmp_path):
    azure.provision_existing(default_datastore="team_store")
    keys, (secret, _) = azure.service.library.use_keys(), new_secret()
    azure.service.vaults.put("ml-secrets", "HF-TOKEN", secret)
    azure.project.write("train.py", TRAIN)
    azure.project.write("rows/a.csv", "one row")
    cluster, said = Cluster(azure.service, tmp_path / "nodes", python_310.parent), []

    def run(*words):
        said.append(azure.cli(*words, "--json"))
        return json.loads(said[-1].stdout)

    try:
        said.append(azure.connect("team", "--compute", "cpu-cluster", "--vault", "ml-secrets"))
        doctor = run("doctor")
        flags = ("--data", "rows=./rows", "--output", "model", "--secret", "HF_TOKEN")
        job = run("submit", "train.py", *flags)["name"]
        said.append(azure.cli("logs", job))
        log = said[-1].stdout
        run("download", job)
        model = run("register", job, "--as", "classifier")
        using = run("submit", "--command", "cat ${{inputs.m}}/*", "--data", "m=classifier@latest")
    finally:
        cluster.stop()

    assert [each for each in doctor["findings"] if each["level"] != "note"] == []
    assert log == "logging in with ***\n"
    assert Path(job, "named-outputs/model/weights.pt").read_text() == "ONE ROW"
    assert model["reference"] == using["versions"]["data"]["m"] == "azureml:classifier:1"
    assert "ONE ROW" in said[-1].stderr
    printed = "".join(each.stdout + each.stderr for each in said)
    assert "ulumi" not in printed
    kept = files_below(tmp_path) | {"printed": printed, "blobs": azure.storage.every_byte()}
    kept["jobs"] = str(azure.service.jobs)
    assert keys.handed_out
    assert [each for each in (secret, *keys.handed_out) if leaks(each, kept)] == []
