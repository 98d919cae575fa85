"""The order of a training step, and what keeps a GPU busy as far as a CPU can show it."""

from unittest import mock

import pytest
import torch
from torch import nn

from amlstack_runtime import Topology
from tests.images import write_images
from training.data.folders import read_folders
from training.data.loading import ImageDataset
from training.data.transforms import make_transform
from training.errors import TrainingError
from training.tally import Tally
from training.trainer import ClassifierTrainer


@pytest.fixture
def images(tmp_path):
    write_images(tmp_path, 12)
    splits = read_folders(tmp_path)
    return ImageDataset(splits.train, splits.classes, make_transform(8, "crop-flip", train=True))


def make_trainer(**options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(144, 3))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    settings = {"strategy": "ddp", "precision": "no", "seed": 0, "workers": 0} | options
    return ClassifierTrainer(model, optimizer, Topology(0, 1), **settings)


def fit(trainer, images):
    trainer.fit(images, images, epochs=2, batch_size=4, peak_lr=0.01)
    return trainer.model.state_dict()


def test_each_step_finishes_after_the_update_and_the_schedule(images):
    trainer, calls = make_trainer(), mock.Mock()
    step = [
        "calculate_train_batch_loss",
        "backward_step",
        "optimizer_step",
        "scheduler_step",
        "finish_step",
    ]
    epoch = ["train_epoch_start", *step * 3, "training_run_epoch_end"]
    for name in {"training_run_start", *epoch}:
        getattr(calls, name).side_effect = getattr(trainer, name)
        setattr(trainer, name, getattr(calls, name))
    fit(trainer, images)
    assert [name for name, _, _ in calls.mock_calls] == ["training_run_start", *epoch * 2]


def test_an_fp16_step_reads_no_number_back():
    strategy = make_trainer(precision="fp16").strategy
    before = strategy.whole_model()[2].bias.clone()
    refusals = dict.fromkeys(["item", "__bool__", "tolist"], mock.Mock(side_effect=AssertionError))
    with mock.patch.multiple(torch.Tensor, **refusals):
        strategy.backward(strategy.module(torch.ones(2, 3, 8, 8)).mean() / 100)
        strategy.step()
    assert not strategy.whole_model()[2].bias.equal(before)


def test_a_bad_loss_is_reported_one_poll_late():
    tally = Tally(torch.device("cpu"), is_main=True)
    tally.add_step(7, torch.tensor(torch.nan), 1)
    assert [tally.poll_first_bad_step() for _ in range(2)] == [None, 7]


def test_a_compiled_model_trains_to_the_same_weights_under_the_same_names(images):
    trainer, compiled = make_trainer(compile_backend="eager"), []
    trainer.strategy.whole_model().register_forward_pre_hook(
        lambda *_: compiled.append(torch.compiler.is_compiling())
    )
    torch.testing.assert_close(fit(trainer, images), fit(make_trainer(), images))
    assert set(compiled) == {True, False}  # training is, and validation isn't


def test_an_unknown_compiler_is_a_message():
    with pytest.raises(TrainingError, match=r"no back end named 'yes'\. Try inductor"):
        make_trainer(compile_backend="yes")
