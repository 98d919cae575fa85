"""A pretrained tag's weights, from a stand-in for the hub to a job on each back end."""

import shutil
import socket
from pathlib import Path

import pytest
from azure.ai.ml import load_job

import amlstack
from tests.hub import FILES, TAG, serving_hub
from tests.jobs.azure.test_models import completed

# This stands in for the trainer, and keeps the weights that it is given.
LAUNCHER = """
    import shutil, sys
    shutil.copytree(sys.argv[sys.argv.index("--weights") + 1], "outputs/seen")
    """
ON_PHOTOS = ["inputs.data=photos", f"inputs.model={TAG}"]


@pytest.fixture
def hub(project, monkeypatch, tmp_path):
    project.write("photos/a/1.jpg", "1")
    with serving_hub(monkeypatch, tmp_path / "hf") as server:
        yield server


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


@pytest.mark.slow
def test_weights_are_fetched_once_and_outlast_the_cache(local, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "a-token")
    local.write("src/training/launch.py", LAUNCHER)
    local.write("src/training/__init__.py")
    client, options = amlstack.Client(), {"set": [*ON_PHOTOS, "code=src"], "nodes": 1}
    run = client.wait(client.submit("finetune", **options))
    assert contents(f"{run.dir}/outputs/seen") == FILES
    assert sum(method == "GET" for method, _, _ in hub.requests) == 2
    for _, path, headers in hub.requests:
        assert path.startswith(f"/timm/{TAG}/resolve/")
        assert headers["Authorization"] == "Bearer a-token"
        assert "torch" not in headers["User-Agent"]  # as it would be with telemetry

    hub.requests.clear()
    kept = Path(client.plan("finetune", **options).job["inputs"]["weights"]["path"])
    assert (kept.name, hub.requests) == (run.versions.data["weights"], [])
    assert not any(file.is_symlink() for file in kept.iterdir())

    shutil.rmtree(hub.cache)
    client.clean()
    again = client.wait(client.rerun(run))
    assert (contents(f"{again.dir}/outputs/seen"), again.versions) == (FILES, run.versions)
    assert hub.requests == []


def test_only_a_job_that_will_run_asks_the_hub(project, hub):
    said = []
    client = amlstack.Client(on_finding=lambda finding: said.append(finding.message))
    (note,) = client.check("finetune", set=ON_PHOTOS, strict=True).findings
    assert "isn't cached" in note.message
    assert "weights" not in client.plan("finetune", set=ON_PHOTOS).job["inputs"]
    assert any("lacks the input 'weights'" in message for message in said)
    with pytest.raises(amlstack.RefusedError, match="fotos"):
        client.submit("finetune", set=[*ON_PHOTOS, "inputs.data=fotos"])
    assert hub.requests == []


@pytest.mark.slow
def test_weights_that_cannot_be_had_are_refused(project, hub, monkeypatch):
    def refusal(model=TAG):
        with pytest.raises(amlstack.RefusedError) as refused:
            amlstack.Client().submit("pipeline", set={"inputs.model": model})
        return str(refused.value)

    assert "timm/resnet18.a9 from Hugging Face. The hub has no such model" in refusal("resnet18.a9")
    del hub.models[TAG]["model.safetensors"]
    assert "It lacks config.json or model.safetensors" in refusal()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}")
        said = refusal()
    assert ("the hub can't be reached" in said, "secret" in said) == (True, False)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE is set" in refusal()


@pytest.mark.slow
def test_azure_gets_the_weights_once(azure, hub):
    def weights(job):
        return job["properties"]["inputs"]["weights"]["uri"]

    first = azure.submit("--compute", "cpu", "--set", *ON_PHOTOS, job="finetune")
    assert azure.storage.files(weights(first)) == FILES
    second = azure.cli("submit", "finetune", "--compute", "cpu", "--detach", "--set", *ON_PHOTOS)
    assert "the input weights" not in second.stderr
    printed = azure.cli("submit", "pipeline", "--dry-run", "--set", *ON_PHOTOS).stdout
    assert "weights" in load_job(azure.project.write("plan.yml", printed)).jobs["train"].inputs

    shutil.rmtree(hub.cache)
    shutil.rmtree(azure.project.home)
    again = azure.json("rerun", first["name"], "--detach")
    assert weights(azure.service.jobs[again["name"]]) == weights(first)


@pytest.mark.slow
def test_on_azure_a_job_starts_from_an_earlier_job_or_a_registered_model(azure):
    azure.project.write("photos/a/1.jpg", "1")
    completed(azure, "outputs/model.safetensors outputs/best/model.safetensors", name="train-1")
    flags = ("--compute", "cpu", "--set", "inputs.data=photos")

    def model(text):
        return azure.submit(*flags, f"inputs.model={text}", job="finetune")["properties"]["inputs"]

    last, best = (model(text)["model"]["uri"] for text in ("train-1", "train-1/best"))
    assert set(azure.storage.files(last)) == {"model.safetensors", "best/model.safetensors"}
    assert azure.storage.files(best) == {"model.safetensors": b"outputs/best/model.safetensors"}
    dry = azure.json("submit", "finetune", "--dry-run", *flags, "inputs.model=train-1/best")
    assert dry["job"]["inputs"]["model"]["path"] == best
    missing = azure.cli("submit", "finetune", *flags, "inputs.model=train-2", status=2)
    assert "train-2 is no file or folder here, so it is taken for a job" in missing.stderr

    azure.cli("register", "train-1", "--as", "clf")
    registered = model("azureml:clf@latest")["model"]
    assert registered["jobInputType"] == "custom_model"
    assert registered["uri"].endswith("/models/clf/versions/1")
