import errno
import json
import random
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

from amlstack_runtime import ShardedSampler, Topology, checkpoint_files
from amlstack_runtime.checkpoints import CheckpointError, Checkpoints


def train(folder, stop_after=None, identity=None, width=4, on_step=lambda checkpoints, model: None):
    """A user's own loop, which draws on every random generator. Returns its weights."""
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    layers = [torch.nn.Linear(2, width), torch.nn.BatchNorm1d(width), torch.nn.Dropout()]
    model = torch.nn.Sequential(*layers)
    optimizer, data = torch.optim.AdamW(model.parameters()), torch.randn(12, 2)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=6)
    sampler = ShardedSampler(12, 4, Topology())
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "sampler": sampler}
    with Checkpoints(folder, parts, identity=identity) as checkpoints:
        for epoch in range(sampler.epoch, 2):
            sampler.set_epoch(epoch)
            for batch in sampler:
                optimizer.zero_grad()
                (model(data[batch]) * random.random() - np.random.rand()).square().sum().backward()
                optimizer.step(), scheduler.step(), sampler.advance()
                on_step(checkpoints, model)
                checkpoints.save()
                if scheduler.last_epoch == stop_after:
                    return None
    return checkpoints.resumed_from, [value.tolist() for value in model.state_dict().values()]


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("stop_after", range(1, 7))
def test_a_loop_resumes_exactly_from_any_step(tmp_path, stop_after):
    train(tmp_path / "broken", stop_after)
    assert train(tmp_path / "broken") == (
        f"checkpoint-{stop_after:06d}",
        train(tmp_path / "whole")[1],
    )
    assert names(tmp_path / "broken") == ["checkpoint-000005", "checkpoint-000006"]


def flip_a_byte(path):
    data = bytearray((path / "state.safetensors").read_bytes())
    data[-100] ^= 1
    (path / "state.safetensors").write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "word"),
    [
        (lambda path: (path / "complete.json").unlink(), "torn"),
        (lambda path: (path / "state.safetensors").unlink(), "torn"),
        (lambda path: (path / "complete.json").write_text('{"format'), "corrupt"),
        (flip_a_byte, "corrupt"),
    ],
)
def test_a_damaged_checkpoint_falls_back_and_never_counts_among_the_kept(
    tmp_path, caplog, damage, word
):
    folder = tmp_path / "broken"
    train(folder, 4)
    damage(folder / "checkpoint-000004")
    train(folder, 4)
    assert f"checkpoint-000004 is {word}" in caplog.text
    assert "checkpoint-000003" in names(folder)
    assert train(folder)[1] == train(tmp_path / "whole")[1]


def test_one_of_another_run_or_a_later_format_is_refused_by_name(tmp_path):
    train(tmp_path, 1, {"model": "small", "data": "cats"})
    with pytest.raises(CheckpointError, match="it has data cats, not dogs"):
        train(tmp_path, None, {"model": "small", "data": "dogs"})
    with pytest.raises(CheckpointError, match="The model of checkpoint-000001 doesn't fit"):
        train(tmp_path, None, {"model": "small", "data": "cats"}, width=5)
    marker = tmp_path / "checkpoint-000001/complete.json"
    marker.write_text(json.dumps({"format_version": 2}))
    with pytest.raises(CheckpointError, match="has format 2"):
        train(tmp_path)


def test_a_checkpoint_of_format_1_opens(tmp_path):
    shutil.copytree(Path(__file__).with_name("checkpoints-v1"), tmp_path / "old")
    name, weights = train(tmp_path / "old")
    assert name == "checkpoint-000001"
    assert np.allclose(weights[0], train(tmp_path / "whole")[1][0], atol=1e-4)


def test_a_full_disk_is_an_error_and_the_last_checkpoint_is_intact(tmp_path, monkeypatch):
    train(tmp_path, 2)

    def fill_up(file, data):
        file.write_bytes(data[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint_files, "_write_through", fill_up)
        with pytest.raises(
            CheckpointError, match=r"No space left on device\). checkpoint-000002 is intact"
        ):
            train(tmp_path)
    assert train(tmp_path)[0] == "checkpoint-000002"


def test_weights_that_are_not_finite_never_replace_a_good_checkpoint(tmp_path):
    train(tmp_path, 2)
    with pytest.raises(CheckpointError, match="aren't finite"):
        train(tmp_path, on_step=lambda _, model: model[0].weight.data.fill_(float("nan")))
    assert names(tmp_path) == ["checkpoint-000001", "checkpoint-000002"]


def test_the_loop_goes_on_while_a_copy_is_written(tmp_path, monkeypatch):
    may_write, write = threading.Event(), checkpoint_files._write_through
    monkeypatch.setattr(
        checkpoint_files, "_write_through", lambda *args: may_write.wait() and write(*args)
    )
    model = torch.nn.Linear(1, 1, bias=False)
    saved = model.weight.item()
    with Checkpoints(tmp_path, {"model": model}, every_seconds=0) as checkpoints:
        assert checkpoints.due()
        checkpoints.save()
        model.weight.data += 1
        assert not checkpoints.due()  # the last is still being written
        may_write.set()
    with Checkpoints(tmp_path, {"model": model}, every_seconds=3600) as checkpoints:
        assert (model.weight.item(), checkpoints.due()) == (saved, False)
