"""Refuse precisions and builds of PyTorch that can't run, as far as the job's text shows them."""

import itertools
import re

from infra.catalogue import Hardware
from jobs.findings import Findings
from jobs.plan._command.shell import simple_commands
from jobs.plan._packages.image import Image
from jobs.plan.planner import Draft

Version = tuple[int, int]
_BF16 = re.compile(r"(?i)(--(use[-_])?)?b(f|float)16(-mixed|-true)?")
_CUDA = re.compile(r"(?i)cuda[-_:]?(\d\d)\.(\d)|\bcu(1\d)(\d)\b")
# The oldest GPU that PyTorch's builds have code for, from a CUDA release on.
_OLDEST_GPU: dict[Version, Version] = {(13, 0): (7, 5), (12, 8): (7, 0), (12, 0): (5, 0)}
# The first CUDA release that knows a GPU.
_OLDEST_CUDA: dict[Version, Version] = {(10, 0): (12, 8), (9, 0): (11, 8), (8, 0): (11, 0)}


def check_gpu_support(draft: Draft, command: str, size: Hardware, findings: Findings) -> None:
    """Refuse a precision or a CUDA release that the cluster's GPU doesn't support."""
    if not size.compute_capability:
        return
    major, minor = map(int, size.compute_capability.split("."))
    capability, gpu = (major, minor), f"{size.name} (compute capability {major}.{minor})"
    if major < 8 and _asks_for_bf16(command):
        findings.refuse_unless_forced(
            draft.document.where("command"),
            f"The job asks for bf16, which {gpu} lacks. Use fp16, or a newer GPU.",
        )
    match = _CUDA.search(Image.of(draft.job.environment).base)
    if not match:
        return
    cuda = (int(match[1] or match[3]), int(match[2] or match[4]))
    where, built = draft.document.where("environment"), "The image is for CUDA {}.{}".format(*cuda)
    if any(cuda >= release and capability < oldest for release, oldest in _OLDEST_GPU.items()):
        findings.refuse_unless_forced(
            where, f"{built}, which has dropped {gpu}. Use a CUDA 12.6 build."
        )
    elif any(capability >= kind and cuda < oldest for kind, oldest in _OLDEST_CUDA.items()):
        findings.refuse_unless_forced(
            where, f"{built}, which is older than {gpu}. Use a newer build."
        )
    elif cuda >= (13, 0):
        findings.warn(
            where, f"{built}, which needs driver 580. Check a node's driver with nvidia-smi."
        )


def _asks_for_bf16(command: str) -> bool:
    """Return whether the command has bf16 as a flag or a value, and doesn't switch it off."""
    parts = [
        part for words in simple_commands(command) for word in words for part in word.split("=")
    ]
    pairs = itertools.pairwise([*parts, ""])
    return any(
        _BF16.fullmatch(part) and after.lower() not in ("0", "false", "no") for part, after in pairs
    )
