"""The export's refusals. test_strategies.py exports a trained model in a job."""

import sys

import pytest
import torch

from training.errors import TrainingError
from training.export import export_onnx, require_onnx


class Treacherous(torch.nn.Module):
    def forward(self, images):
        return images.flatten(1) + (0.01 if torch.onnx.is_in_onnx_export() else 0)


class Unexportable(torch.nn.Module):
    def forward(self, images):
        return images if images.sum() > 0 else images[:, :1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "message"),
    [(Treacherous(), "differ from PyTorch's by 0.01"), (Unexportable(), "can't export this model")],
)
def test_a_model_that_onnx_does_not_reproduce_leaves_no_file(model, message, tmp_path):
    with pytest.raises(TrainingError, match=message):
        export_onnx(model, torch.zeros(2, 3, 1, 1), {}, tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []


def test_a_missing_package_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(TrainingError, match=r"needs the package onnx\..* extra `onnx`"):
        require_onnx()
