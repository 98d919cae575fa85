"""The build's last step: fail here rather than on a paid node."""

import importlib
import shutil
import sys

import torch

expected_cuda, modules = sys.argv[1], sys.argv[2].split()
if torch.version.cuda != expected_cuda:
    sys.exit(
        f"torch is built for CUDA {torch.version.cuda}, not {expected_cuda}. Check BASE_IMAGE."
    )
for module in modules:
    importlib.import_module(module)
for program in ("mpirun", "ssh", "/usr/sbin/sshd"):
    if not shutil.which(program):
        sys.exit(f"{program} is missing, and Azure's MPI launch needs it.")
