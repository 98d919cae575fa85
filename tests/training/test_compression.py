"""Compressed gradients, on two real ranks that share one start."""

import json
import logging
import math
from pathlib import Path

import pytest
import torch

from tests.images import write_images
from tools.soak import Ranks
from training.errors import TrainingError
from training.options import parse_options
from training.strategies import _powersgd, apply_strategy

SCRIPT = Path(__file__).with_name("every_compression.py")
OPTIONS = ["--model=test_resnet", "--image-size=16", "--augment=none", "--epochs=2", "--lr=0.01"]
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """Return what each rank saw, and their log. A run has eight steps."""
    folder = tmp_path_factory.mktemp("compression")
    write_images(folder / "data", 60)
    arguments = [SCRIPT, *OPTIONS, "--batch-size=6", f"--data={folder}/data"]
    with Ranks(arguments, folder, 2, {"MLFLOW_RUN_ID": ""}) as started:
        assert started.wait() == [0, 0], started.log
    seen = [json.loads((folder / f"node{rank}/observed.json").read_text()) for rank in (0, 1)]
    return seen, started.log


@pytest.fixture
def runs(ranks):
    return ranks[0][0]


@pytest.mark.parametrize(("name", "share"), [("fp16", 0.5), ("powersgd", 0.06)])
@pytest.mark.slow
def test_a_compression_sends_less_and_all_ranks_learn_the_same_model(ranks, name, share):
    first, second = (seen[name] for seen in ranks[0])
    assert first["share_sent"] == pytest.approx(share, abs=0.02)
    assert first["losses"][1] < first["losses"][0]
    assert first["weights"] == second["weights"] != ranks[0][0]["none"]["weights"]


@pytest.mark.parametrize("name", ["fp16", "powersgd", "overflow"])
@pytest.mark.slow
def test_an_evicted_run_ends_with_the_same_bytes(runs, name):
    assert (runs[name]["steps_run"], runs[f"{name}-resumed"]["steps_run"]) == (8, 5)
    assert runs[f"{name}-resumed"]["model"] == runs[name]["model"]


@pytest.mark.slow
def test_powersgd_needs_its_saved_errors_and_takes_more_buckets_than_gloo_has_threads(runs):
    assert runs["without-errors"]["model"] != runs["powersgd"]["model"]
    assert runs["powersgd"]["buckets"] > 2


@pytest.mark.slow
def test_an_overflow_costs_powersgd_only_its_own_step(runs):
    assert runs["overflow"]["updates"] == 8 - 2
    assert all(map(math.isfinite, runs["overflow"]["losses"]))


@pytest.mark.slow
def test_powersgd_s_state_is_free_of_the_loss_scale(runs):
    """A scale that is a power of two changes no bit, so the run may gain one on resuming."""
    assert runs["scaled-from-the-checkpoint"]["model"] == runs["powersgd"]["model"]


@pytest.mark.slow
def test_state_that_does_not_fit_starts_anew_with_a_warning(ranks, runs):
    assert "differs from the checkpoint's, so it starts anew" in ranks[1]
    assert "The checkpoint has powersgd_rank 4, so PowerSGD starts anew" in ranks[1]
    assert runs["other-buckets"]["updates"] == runs["other-rank"]["updates"] == 8
    assert runs["other-rank"]["share_sent"] > runs["powersgd"]["share_sent"]


def test_another_number_of_ranks_takes_the_mean_of_the_errors(monkeypatch):
    monkeypatch.setattr("torch.distributed.get_world_size", lambda: 3)
    errors = [torch.tensor([1.0, 4.0]), torch.tensor([3.0, 0.0])]
    assert _powersgd._own_error(errors).tolist() == [2, 2]


def test_powersgd_refuses_a_scalar_parameter():
    model = torch.nn.ParameterDict({"gain": torch.tensor(1.0)})
    with pytest.raises(TrainingError, match="can't take the scalar parameter gain"):
        _powersgd.PowerSgd(model, 4, torch.amp.GradScaler("cpu"), CPU)


def test_one_process_has_nothing_to_compress(caplog):
    model = torch.nn.Linear(2, 2)
    strategy = apply_strategy("ddp", model, torch.optim.AdamW(model.parameters()), CPU, "no")
    with caplog.at_level(logging.INFO, "training"):
        strategy.compress_gradients("powersgd", 4)
    assert "none are compressed" in caplog.text
    assert set(strategy.checkpoint_parts()) == {"model", "optimizer"}


def test_another_strategy_is_refused_before_anything_is_loaded(capsys):
    with pytest.raises(SystemExit):
        parse_options(["--data=.", "--strategy=zero2", "--compress-gradients=fp16"])
    assert "The strategy zero2 can't compress gradients" in capsys.readouterr().err
