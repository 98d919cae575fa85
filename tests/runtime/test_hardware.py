import pytest

from amlstack_runtime.hardware import visible_gpus
from tests.gpus import pretend_gpus


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        (None, ["0", "1", "2"]),
        ("", []),
        ("-1", []),
        ("2, 0", ["2", "0"]),
        ("1,7,2", ["1"]),
        ("GPU-8932f937", ["GPU-8932f937"]),
    ],
)
def test_gpus_are_those_that_cuda_would_show(monkeypatch, tmp_path, chosen, expected):
    pretend_gpus(monkeypatch, tmp_path, 3)
    if chosen is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
    assert visible_gpus() == expected


def test_no_driver_means_no_gpus(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    assert visible_gpus() == []
