"""Compile the torch extensions that ORTModule needs, unless this environment has them.

They ship as source, and a conda file can't run a build step, so the job does.
"""

from pathlib import Path

import torch
from filelock import FileLock
from onnxruntime.training import ortmodule
from onnxruntime.training.ortmodule import torch_cpp_extensions
from onnxruntime.training.ortmodule.torch_cpp_extensions.install import build_torch_cpp_extensions

folder = ortmodule.ORTMODULE_TORCH_CPP_DIR
with FileLock(Path(folder, "build.lock")):  # the processes of a node share its environment
    if not torch_cpp_extensions.is_installed(folder):
        if not torch.cuda.is_available():
            ortmodule.ONNXRUNTIME_CUDA_VERSION = None  # leaves out those that need nvcc
        build_torch_cpp_extensions()
