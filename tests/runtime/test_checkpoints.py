import errno
import json
import os
import random
import re
import shutil
import sys
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from amlstack_runtime import ShardedSampler, Topology, checkpoint_files
from amlstack_runtime.checkpoints import CheckpointError, Checkpoints
from tools.soak import Ranks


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


def flip_a_byte(path, position=-100):
    data = bytearray((path / "state.safetensors").read_bytes())
    data[position] ^= 1
    (path / "state.safetensors").write_bytes(data)


def resize(path, change):
    os.truncate(path / "state.safetensors", (path / "state.safetensors").stat().st_size + change)


@pytest.mark.parametrize(
    ("damage", "word"),
    [
        (lambda path: (path / "complete.json").unlink(), "torn"),
        (lambda path: (path / "state.safetensors").unlink(), "torn"),
        (lambda path: (path / "complete.json").write_text('{"format'), "corrupt"),
        (flip_a_byte, "corrupt"),
        (lambda path: resize(path, -1), "corrupt"),
        (lambda path: resize(path, 1), "corrupt"),
        (lambda path: (path / "state.safetensors").write_bytes(b""), "corrupt"),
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
    marker.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(CheckpointError, match="has format 99"):
        train(tmp_path)


@pytest.mark.parametrize("version", range(1, checkpoint_files.FORMAT_VERSION + 1))
def test_a_checkpoint_of_each_format_opens(tmp_path, version):
    shutil.copytree(Path(__file__).with_name(f"checkpoints-v{version}"), tmp_path / "old")
    name, weights = train(tmp_path / "old")
    assert name == "checkpoint-000001"
    assert np.allclose(weights[0], train(tmp_path / "whole")[1][0], atol=1e-4)


@pytest.mark.parametrize("version", range(1, checkpoint_files.FORMAT_VERSION + 1))
def test_a_flipped_bit_is_noticed_in_the_header_and_in_the_data(tmp_path, caplog, version):
    shutil.copytree(Path(__file__).with_name(f"checkpoints-v{version}"), tmp_path / "old")
    path = tmp_path / "old/checkpoint-000001"
    positions = [*range(120), *range(120, (path / "state.safetensors").stat().st_size, 499)]
    for position in positions:
        flip_a_byte(path, position)
        with Checkpoints(path.parent, {}) as checkpoints:
            assert checkpoints.resumed_from is None
        flip_a_byte(path, position)
    assert caplog.text.count("is corrupt") == len(positions)


def test_the_files_class_still_takes_and_returns_bytes(tmp_path):
    checkpoint_files.CheckpointFiles(tmp_path, {}, 2).write(b"state")
    assert checkpoint_files.CheckpointFiles(tmp_path, {}, 2).newest() == (
        "checkpoint-000001",
        b"state",
    )


def peak_memory_of(work):
    """Return by how many bytes the process's memory rose at most while it did the work."""

    def peak():
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    work()
    return peak() - before


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")
def test_saving_twice_and_loading_each_take_one_copy_of_the_state(tmp_path):
    # Each weight is over 32 MiB, from which malloc never reuses what earlier tests have freed.
    model = torch.nn.ParameterList(torch.ones(9_000_000) for _ in range(3))
    size = sum(weight.nbytes for weight in model)

    def open_and_save(times):
        with Checkpoints(tmp_path, {"model": model}) as checkpoints:
            for _ in range(times):
                model[2].data += 1
                checkpoints.save()

    assert peak_memory_of(lambda: open_and_save(2)) < 1.2 * size
    model[2].data.zero_()
    assert peak_memory_of(lambda: open_and_save(0)) < 1.2 * size
    assert [each.item() for each in model[2].aminmax()] == [3, 3]


def test_weights_whose_sum_overflows_are_still_finite(tmp_path):
    model = torch.nn.Linear(2, 2, dtype=torch.float16)
    model.phase = torch.nn.Parameter(torch.ones(2, dtype=torch.complex64))
    with Checkpoints(tmp_path, {"model": model}) as checkpoints:
        model.weight.data.fill_(60_000)
        checkpoints.save()
    assert names(tmp_path) == ["checkpoint-000001"]


def test_a_full_disk_is_an_error_and_the_last_checkpoint_is_intact(tmp_path, monkeypatch):
    train(tmp_path, 2)

    def fill_up(file, pieces):
        file.write_bytes(pieces[0][:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint_files, "_write_through", fill_up)
        with pytest.raises(
            CheckpointError, match=r"No space left on device\). checkpoint-000002 is intact"
        ):
            train(tmp_path)
    assert train(tmp_path)[0] == "checkpoint-000002"


@pytest.fixture
def break_mount(monkeypatch):
    """Makes the next calls of some file operations fail, as they do on a network mount."""
    monkeypatch.setattr(checkpoint_files, "_PAUSES_BETWEEN_TRIES", (0, 0))

    def break_(owner, names, code, times=1):
        left = [times]

        def failing(original):
            def call(*args, **kwargs):
                if left[0]:
                    left[0] -= 1
                    raise OSError(code, os.strerror(code))
                return original(*args, **kwargs)

            return call

        for name in names.split():
            monkeypatch.setattr(owner, name, failing(getattr(owner, name)))
        return left

    return break_


@pytest.mark.parametrize("code", [errno.EIO, errno.ESTALE, errno.EACCES])
@pytest.mark.parametrize(
    ("owner", "calls"),
    [
        (os, "listdir scandir"),
        (Path, "read_bytes"),
        (Path, "mkdir"),
        (os, "fsync"),
        (os, "unlink"),
        (os, "rmdir"),
    ],
)
def test_one_passing_error_of_a_mount_is_retried(tmp_path, break_mount, owner, calls, code):
    train(tmp_path, 5)
    left = break_mount(owner, calls, code)
    assert train(tmp_path)[0] == "checkpoint-000005"
    assert (left, names(tmp_path)) == ([0], ["checkpoint-000005", "checkpoint-000006"])


@pytest.mark.parametrize(
    ("owner", "calls", "message"),
    [
        (os, "listdir scandir", r"Can't read .* \(Input/output error\)"),
        (Path, "read_bytes", r"Can't read .* \(Input/output error\)"),
        (os, "fsync", r"Can't write .* \(Input/output error\). checkpoint-000002 is intact"),
    ],
)
def test_an_error_that_lasts_ends_the_job_and_loses_nothing(
    tmp_path, break_mount, owner, calls, message
):
    train(tmp_path, 2)
    left = break_mount(owner, calls, errno.EIO, times=99)
    with pytest.raises(CheckpointError, match=message):
        train(tmp_path)
    left[0] = 0
    assert train(tmp_path)[0] == "checkpoint-000002"


def test_a_checkpoint_that_can_not_be_deleted_is_only_a_warning(tmp_path, break_mount, caplog):
    break_mount(os, "unlink", errno.EIO, times=99)
    train(tmp_path, 2)
    assert train(tmp_path)[0] == "checkpoint-000002"
    assert "Can't delete" in caplog.text


TWO_RANKS = """
import sys, torch, torch.distributed as dist
from unittest import mock
from amlstack_runtime import wait_for_gloo
from amlstack_runtime._group import cpu_group
from amlstack_runtime.checkpoints import CheckpointError, Checkpoints

dist.init_process_group("gloo")
rank = dist.get_rank()
for resumed in (False, True):
    model = torch.nn.Linear(1, 1)
    model.register_buffer("seen", None)
    model.register_buffer("only_on_0", None)
    with Checkpoints(sys.argv[1], {"model": model}) as checkpoints:
        if not resumed:
            model.seen = torch.ones(rank + 1)
            model.only_on_0 = None if rank else torch.ones(1)
        checkpoints.save()
# The ranks share an unbuffered log, in which the words of one `print` would mix.
print(f"restored {rank} {len(model.seen)} {model.only_on_0 is None}")

# With no gloo group of their own the ranks get the same, and so they do from format 1.
for folder, group in ((sys.argv[1], lambda: None), (sys.argv[2], cpu_group)):
    received = mock.Mock()
    with mock.patch("amlstack_runtime.checkpoints.cpu_group", group):
        Checkpoints(folder, {"model": received}).__enter__()
    (state,) = received.load_state_dict.call_args.args
    print(f"received {[value.tolist() for value in state.values()][:2]}")

class Tracker:
    def state_dict(self):
        return {"best": object()}

model.seen = torch.empty(1, device="meta" if rank else "cpu")
for parts in ({"tracker": Tracker()}, {"model": model}):
    try:
        Checkpoints(sys.argv[1], parts).save()
    except CheckpointError as error:
        print(error)
wait_for_gloo()
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_each_rank_gets_its_own_buffers_and_all_hear_of_a_refusal(tmp_path):
    (tmp_path / "ranks.py").write_text(TWO_RANKS)
    old = Path(__file__).with_name("checkpoints-v1")
    with Ranks([tmp_path / "ranks.py", tmp_path / "saved", old], tmp_path, 2, {}) as ranks:
        assert ranks.wait() == [0, 0], ranks.log
    received = Counter(re.findall(r"received \[\[\[.*?\]\], \[.*?\]\]", ranks.log))
    assert list(received.values()) == [2, 2]
    assert "restored 0 1 False" in ranks.log
    assert "restored 1 2 True" in ranks.log
    assert (ranks.log.count("['best']"), ranks.log.count("'seen'")) == (2, 2)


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
