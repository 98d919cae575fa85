"""Scalars from the event files that torch, tensorboardX and Keras wrote; see write_files.py."""

import math
import os
import shutil
import struct
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import amlstack
from jobs._tensorboard import events, files, scalars
from jobs.findings import Findings
from tests.jobs.azure.test_logs import Job
from tests.project import eventually

WRITTEN = Path(__file__).with_name("written")
NAME = "events.out.tfevents.1.node"
TORCH = (WRITTEN / "torch" / NAME).read_bytes()
LOSS = [(step, 10.0 - step) for step in range(10)]


def read(folder, contents=()):
    """Return each curve's steps and values, and the findings, for a job with these in ./logs."""
    job = folder / "jobs" / "job"
    for path, data in dict(contents).items():
        (job / "logs" / path).parent.mkdir(parents=True, exist_ok=True)
        (job / "logs" / path).write_bytes(data)
    run, findings = SimpleNamespace(dir=job, versions=SimpleNamespace(code=None)), Findings()
    found = scalars.read_all(files.find_local_files(run), "job", findings)
    curves = {name: [(p.step, p.value) for p in points] for name, points in found.items()}
    return curves, " ".join(map(str, findings))


def of_writer(writer):
    top = WRITTEN / writer
    return {file.relative_to(top): file.read_bytes() for file in top.rglob(NAME)}


def large_record(length):
    """Return a record whose event has a graph, which is field 4, of this many bytes."""
    data = b"\x22" + bytes([length & 127 | 128, length >> 7 & 127 | 128, length >> 14])
    data += bytes(length)
    return struct.pack("<QI", len(data), events._checksum_of(len(data))) + data + bytes(4)


def test_torchs_scalars_of_both_styles_are_read_and_nothing_else(tmp_path):
    curves, said = read(tmp_path, of_writer("torch"))
    assert math.isnan(curves.pop("diverged")[0][1])
    assert (curves, said) == (
        {
            "exact": [(step, step / 10) for step in range(10)],
            "lr": [(step, step / 4) for step in range(10)],
            "train/loss": LOSS,
        },
        "",
    )


def test_a_tag_that_several_folders_have_is_named_by_each(tmp_path):
    curves, said = read(tmp_path, of_writer("keras") | of_writer("tensorboardx"))
    assert curves["train/epoch_loss"] == [(0, 1), (1, 1 / 4), (2, 1 / 16)]
    assert curves["validation/epoch_loss"] == [(0, 1 / 4), (1, 1 / 16), (2, 1 / 64)]
    assert curves["top5/accuracy"] == [(0, 0), (1, 2), (2, 4)]
    assert ("epoch_learning_rate" in curves, said) == (True, "")
    assert not [name for name in curves if "histogram" in name or "keras" in name]


def test_the_files_of_several_ranks_in_one_folder_make_one_curve(tmp_path):
    curves, _ = read(tmp_path, {NAME: TORCH, f"{NAME}.1": TORCH})
    assert curves["train/loss"] == sorted(LOSS * 2)


def test_an_evicted_attempts_files_are_on_the_same_curves_as_the_next_ones(tmp_path):
    shutil.copytree(WRITTEN / "torch", tmp_path / "jobs/job/attempts/1/logs/run")
    assert read(tmp_path)[0]["train/loss"] == LOSS
    assert read(tmp_path, {f"run/{NAME}": TORCH})[0]["train/loss"] == sorted(LOSS * 2)


def test_a_file_that_is_cut_anywhere_gives_its_whole_records():
    counts = []
    for end in range(len(TORCH) + 1):
        data = TORCH[:end]
        counts.append(len(list(events.read_scalars(lambda at, n, d=data: d[at : at + n], 500))))
    assert counts == sorted(counts)
    assert set(counts) == set(range(32))


@given(st.integers(0, len(TORCH)), st.binary(min_size=1, max_size=20))
def test_any_damage_is_at_worst_reported(at, junk):
    data = TORCH[:at] + junk + TORCH[at + len(junk) :]
    file = files.EventFile(Path(NAME), len(data), lambda at, n: data[at : at + n], 100)
    found = scalars.read_all(files.Search([file]), "job", Findings())
    assert sum(map(len, found.values())) <= 32


def test_garbage_is_named_and_a_pipe_or_a_loop_is_passed_over(tmp_path):
    contents = {f"a/{NAME}": TORCH + bytes(64), f"b/{NAME}": b"not an event file", f"c/{NAME}": b""}
    read(tmp_path, contents)
    os.mkfifo(tmp_path / "jobs/job/logs" / NAME)
    (tmp_path / "jobs/job/logs/loop").symlink_to(".")
    curves, said = read(tmp_path)
    assert curves["train/loss"] == LOSS
    assert f"damaged or unreadable: logs/b/{NAME}, logs/a/{NAME}." in said


def test_images_are_passed_over_unread_and_each_limit_is_stated(tmp_path, monkeypatch):
    monkeypatch.setattr(scalars, "MOST_BYTES", 2**20)
    curves, said = read(tmp_path, {NAME: large_record(2**20) * 3 + TORCH})
    assert (curves["train/loss"], said) == (LOSS, "")

    curves, said = read(tmp_path, {f"long/{NAME}": TORCH + large_record(100_000) * 11 + TORCH})
    assert curves["train/loss"] == curves["long/train/loss"] == LOSS
    assert f"reads 1 MB of a job's event files, so the scalars of logs/long/{NAME} stop" in said

    monkeypatch.setattr(scalars, "MOST_FILES", 1)
    assert "Only 1 of its 2 event files" in read(tmp_path)[1]
    monkeypatch.setattr(files, "MOST_LISTED", 2)
    assert "files of logs were searched" in read(tmp_path)[1]


@pytest.mark.slow
def test_a_local_job_has_curves_while_it_runs_and_afterwards(project, tmp_path):
    project.write(f"runs/earlier/{NAME}", TORCH)
    project.write(
        "train.py",
        f"""
        import os, shutil, time
        shutil.copytree({str(WRITTEN / "torch")!r}, "runs/today")
        open({str(tmp_path / "wrote")!r}, "w").close()
        while not os.path.exists({str(tmp_path / "seen")!r}):
            time.sleep(0.05)
        """,
    )
    client = amlstack.Client()
    run = client.submit("train.py")
    eventually((tmp_path / "wrote").exists)
    running = client.metrics(run)
    assert list(running) == ["diverged", "exact", "lr", "train/loss"]
    (tmp_path / "seen").touch()
    assert client.wait(run).metrics == {}
    assert client.metrics(run, ["lr"]) == {"lr": running["lr"]}
    shown = project.cli("show", run.name).stdout
    assert "  train/loss  1 at step 9\n" in shown
    assert shown.count("step 0 ") == 3

    shutil.rmtree(Path(run.dir, "left-behind"))
    assert client.scalars(run) == {}


@pytest.mark.slow
def test_a_job_on_azure_has_curves_from_its_logs_and_its_named_outputs(azure):
    azure.project.job("command: ls ${{outputs.board}}\noutputs: {board: {}}")
    job = Job(azure, azure.submit())
    job.become("Running")
    assert "TensorBoard" not in azure.cli("show", job.name).stdout
    top = f"azureml://datastores/workspaceartifactstore/ExperimentRun/dcid.{job.name}"
    azure.storage.put(f"{top}/logs/{NAME}", TORCH[:-7])
    store = azure.service.library.default_datastore
    for path, data in of_writer("keras").items():
        uri = f"azureml://datastores/{store}/paths/azureml/{job.name}/board/{path}"
        azure.storage.put(uri, data)
    shown = azure.cli("show", job.name)
    assert ("validation/epoch_loss" in shown.stdout, shown.stderr) == (True, "")
    assert "1 at step 9" in shown.stdout
    assert azure.json("show", job.name, "--metric", "lr")["metrics"] == {}

    # What a job logged to MLflow comes first, and a scalar can still be asked for.
    azure.service.history.metrics[job.name] = {"accuracy": 0.5}
    assert "TensorBoard" not in azure.cli("show", job.name).stdout
    assert azure.cli("show", job.name, "--metric", "lr").stdout.count("step 0 ") == 1
    refused = azure.cli("show", job.name, "--metric", "train/los", status=2)
    assert ("train/loss" in refused.stderr, refused.stdout) == (True, "")


@pytest.mark.parametrize("names", [None, ["fit.lr"]])
def test_a_pipelines_scalars_are_its_steps(tmp_path, names):
    from amlstack._scalars import read_scalars

    read(tmp_path, of_writer("torch"))
    known = {"status": "Completed", "stack": "local", "created": 0}
    known["versions"] = {"code": None, "environment": None, "data": {}}
    step = amlstack.Run(name="job", dir=str(tmp_path / "jobs/job"), **known)
    children = {"fit": step, "logged": step.replace(metrics={"a": 1.0})}
    pipeline = amlstack.Run(name="all", type="pipeline", children=children, **known)
    found = read_scalars(None, pipeline, Findings(), names)
    assert ("fit.lr" in found, "logged.lr" in found) == (True, False)
