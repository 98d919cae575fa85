"""The quickstart under each strategy, with a real eviction. Too slow for `make test`."""

from pathlib import Path

import pytest

from tests.evictions import EVICT_THE_QUICKSTART
from tests.project import read


def model_of(run):
    return Path(run["dir"], "outputs/model.safetensors").read_bytes()


@pytest.mark.timeout(1800)  # FSDP waits for its peer in every block, which is slow on busy cores
@pytest.mark.parametrize("strategy", ["zero1", "zero2", "fsdp", "oss"])
def test_an_eviction_changes_no_bit(local, strategy):
    chosen = ("--set", f"inputs.strategy={strategy}", "inputs.export=onnx")
    run = local.json("submit", *chosen)
    assert run["metrics"]["val_accuracy"] >= 0.83
    assert Path(run["dir"], "outputs/model.onnx").exists()

    evicted = local.json("submit", *EVICT_THE_QUICKSTART, *chosen)
    log = read(evicted, "user_logs/std_log_process_0.txt")
    assert (evicted["attempts"], "resumed from checkpoint-" in log) == (2, True)
    assert f"{strategy}: this rank held" in log
    assert model_of(evicted) == model_of(run)
