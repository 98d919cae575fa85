from pathlib import Path

import pytest
import torch

from tests.project import REPOSITORY

EXAMPLE = REPOSITORY / "examples" / "horovod"


@pytest.mark.timeout(1800)  # the first run compiles Horovod
def test_two_ranks_train_one_model(rehearse, assert_trained_together):
    run = rehearse(EXAMPLE / "conda.yml", EXAMPLE / "job.yml")
    assert_trained_together(run, images=6000)
    assert torch.load(Path(run["dir"], "outputs/model.pt"))["5.bias"].shape == (10,)
