"""The cores and GPUs that this process may use, found without loading a framework."""

from __future__ import annotations

import itertools
import os
import subprocess


def usable_cores() -> list[int]:
    """Return the numbers of the CPU cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def visible_gpus() -> list[str]:
    """Return the NVIDIA GPUs that CUDA would show, as CUDA_VISIBLE_DEVICES names them."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen == "":
        return []
    installed = _installed_gpus()
    if chosen is None or not installed:
        return installed
    # Like CUDA, stop at the first entry that names no device, such as -1.
    entries = (entry.strip() for entry in chosen.split(","))
    return list(
        itertools.takewhile(lambda gpu: gpu in installed or gpu[:4] in ("GPU-", "MIG-"), entries)
    )


def _installed_gpus() -> list[str]:
    """Return the indices that nvidia-smi lists, or none if it is missing or fails."""
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    try:
        return subprocess.run(
            query, capture_output=True, text=True, check=True, timeout=30
        ).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []
