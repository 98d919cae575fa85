"""The Dockerfile with its whole lock, on a base with the real torch, and training inside it."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import torch


@pytest.mark.timeout(3600)
def test_the_quickstart_trains_in_the_image(local, base):
    pins = [f"{name}=={version(name)}" for name in ("torch", "torchvision")]
    uv = Path(sys.executable).with_name("uv")
    subprocess.run(
        [
            uv,
            "pip",
            "install",
            "--quiet",
            "--python",
            sys.executable,
            "--target",
            base.packages,
            *pins,
        ],
        check=True,
    )
    base.commit("localhost/torch-base")
    base.context(
        local.folder / "image", BASE_IMAGE="localhost/torch-base", EXPECTED_CUDA=torch.version.cuda
    )
    run = local.json("submit", "--env", "container", "--set", "environment.build.path=image")
    assert run["metrics"]["val_accuracy"] >= 0.83
    assert Path(run["dir"], "outputs/model.safetensors").exists()
