"""Ask nvidia-smi about the node's GPUs: whether they are there, and how much they are used."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
import subprocess
import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from . import settings
from .reports import Gpu

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
# The message starts with this. The word "error" singles out the failed rank's log among them all.
LACKS_GPUS = "GPU error: This node should have"

_PROGRAM = "nvidia-smi"
_DEVICES = Path("/dev")
_MIB = 2**20
_CHECK_SECONDS = 120  # Eight GPUs that all ranks wake at once can take long to answer.
_SAMPLE_SECONDS = 2
_RESTART_SECONDS = 60
_LONGEST_LINE = 4096
# The name comes last, as nothing would quote a comma in it.
_FIELDS = "index,uuid,utilization.gpu,memory.used,memory.total,name"
# The shell kills the program once its own input closes, which it does however the monitor ends.
_UNTIL_INPUT_CLOSES = '"$@" </dev/null & exec >&-; read -r _; kill -9 $!'


def installed_gpus() -> list[str]:
    """Return the indices that nvidia-smi lists, which are none if it is missing or fails."""
    return _list_gpus(30).indices


def visible_among(installed: Collection[str]) -> list[str]:
    """Return the GPUs that CUDA would show of those with these indices, as the job names them."""
    chosen = os.environ.get(VISIBLE_DEVICES)
    if chosen is None or not installed:
        return list(installed)
    # Like CUDA, stop at the first entry that names no device, such as -1.
    entries = (entry.strip() for entry in chosen.split(","))
    return list(itertools.takewhile(lambda gpu: gpu in installed or _is_uuid(gpu), entries))


def hides_all_gpus(chosen: str | None) -> bool:
    """Return whether this value of CUDA_VISIBLE_DEVICES leaves no GPU on any node, as "" does."""
    if chosen is None:
        return False
    first = chosen.partition(",")[0].strip()
    return not first.isdecimal() and not _is_uuid(first)


def _is_uuid(entry: str) -> bool:
    return entry.startswith(("GPU-", "MIG-"))


def expected_gpus() -> int:
    """Return how many GPUs the plan says that this node has, or 0 if it doesn't say."""
    text = os.environ.get(settings.GPUS, "").strip()
    return int(text) if text.isdecimal() else 0


def why_gpus_are_missing(expected: int) -> str | None:
    """Return the cause and the remedy if the node has fewer working GPUs than it should.

    This judges the node, so it doesn't matter which of them CUDA_VISIBLE_DEVICES shows.
    """
    if expected <= 0:
        return None
    if shutil.which(_PROGRAM):
        indices, complaint = _list_gpus(_CHECK_SECONDS)
        found = len(indices)
        cause = f"nvidia-smi lists {found or 'none'}. {complaint}".strip()
    else:  # An image can ask for CUDA without NVIDIA's tools.
        found = len(list(_DEVICES.glob("nvidia[0-9]*")))
        cause = f"it has no nvidia-smi, and /dev has {found or 'none'}."
    if found >= expected:
        return None
    return (
        f"{LACKS_GPUS} {expected} GPU(s), but {cause} Submit the job again once the cluster has "
        "released the node. If that doesn't help, check that the image has no NVIDIA driver of its "
        f"own. To run without the GPUs, add --var {settings.GPUS}=0."
    )


class _Listing(NamedTuple):
    indices: list[str]
    complaint: str  # a sentence on what went wrong, if anything did


def _list_gpus(most_seconds: float) -> _Listing:
    """Ask for the GPUs' indices. Where one GPU is lost, nvidia-smi may still list the others."""
    try:
        process = subprocess.Popen(
            [_PROGRAM, "--query-gpu=index", "--format=csv,noheader"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        return _Listing([], f"It can't be started ({error.strerror}).")
    try:
        output = process.communicate(timeout=most_seconds)[0]
    except subprocess.TimeoutExpired:
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # One stuck in the driver never dies.
            process.wait(1)
        if process.stdout:
            process.stdout.close()
        return _Listing([], f"It didn't answer in {most_seconds:g} seconds.")
    lines = [line.strip() for line in output.decode(errors="replace").splitlines()]
    said = " ".join(line.rstrip(".") + "." for line in lines if line and not line.isdecimal())
    complaint = f"It ended with status {process.returncode}." if process.returncode else ""
    indices = [line for line in lines if line.isdecimal()]
    return _Listing(indices, f'It says: "{said[:500]}"' if said else complaint)


class GpuMeter:
    """Measures the GPUs that this rank's node shows it.

    Starting nvidia-smi costs far more than a sample, so the first `read` starts one that goes on
    reporting. A GPU whose use it doesn't know, as under MIG, is left out rather than called idle.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._next_start: float | None = time.monotonic()  # None for never
        if hides_all_gpus(os.environ.get(VISIBLE_DEVICES)) or not shutil.which(_PROGRAM):
            self._next_start = None
        self._unfinished_line = b""
        self._uuids: dict[str, str] = {}  # of all that were listed, by index
        self._gpus: dict[str, Gpu] = {}
        self._sample_counts: dict[str, int] = {}

    def read(self) -> list[Gpu]:
        """Return the GPUs' use so far. The monitor calls this twice a second, and mustn't wait."""
        is_due = self._next_start is not None and time.monotonic() >= self._next_start
        if is_due and not self._process:
            self._start()
        for line in self._new_lines():
            self._add_sample(line.decode(errors="replace"))
        chosen = visible_among(self._uuids)
        return [
            gpu
            for index, gpu in self._gpus.items()
            if index in chosen or self._uuids[index].startswith(tuple(chosen))
        ]

    def close(self) -> None:
        """Stop measuring."""
        self._next_start = None
        self._stop()

    def _start(self) -> None:
        self._next_start = time.monotonic() + _RESTART_SECONDS
        query = [f"--query-gpu={_FIELDS}", "--format=csv,noheader,nounits"]
        program = [_PROGRAM, *query, f"--loop={_SAMPLE_SECONDS}"]
        with contextlib.suppress(OSError):
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _UNTIL_INPUT_CLOSES, "sh", *program],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            assert self._process.stdout
            os.set_blocking(self._process.stdout.fileno(), False)

    def _stop(self) -> None:
        process, self._process, self._unfinished_line = self._process, None, b""
        if not process:
            return
        for pipe in filter(None, [process.stdin, process.stdout]):
            pipe.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.1)  # for the shell alone, which doesn't wait for nvidia-smi

    def _new_lines(self) -> list[bytes]:
        """Return the whole lines that have come since the last call."""
        if not self._process or not self._process.stdout:
            return []
        try:
            data = os.read(self._process.stdout.fileno(), 2**16)
        except BlockingIOError:
            return []
        if not data:
            self._stop()
            return []
        *lines, rest = (self._unfinished_line + data).split(b"\n")
        self._unfinished_line = rest[:_LONGEST_LINE]
        return lines

    def _add_sample(self, line: str) -> None:
        """Count a GPU's row, and pass over any other line, such as an error."""
        cells = [cell.strip() for cell in line.split(",", 5)]
        if len(cells) < 6 or not cells[0].isdecimal():
            return
        index, uuid, name = cells[0], cells[1], cells[5]
        percent, used, total = map(_number, cells[2:5])
        self._uuids[index] = uuid
        if percent is None:
            return
        count = self._sample_counts[index] = self._sample_counts.get(index, 0) + 1
        earlier = self._gpus.get(index)
        mean, peak = (earlier["mean_percent"], earlier["peak_memory_bytes"]) if earlier else (0, 0)
        memory = int((used or 0) * _MIB)
        self._gpus[index] = Gpu(
            index=int(index),
            name=name,
            percent=percent,
            mean_percent=mean + (percent - mean) / count,
            memory_bytes=memory,
            peak_memory_bytes=max(peak, memory),
            total_memory_bytes=int((total or 0) * _MIB),
        )


def _number(cell: str) -> float | None:
    """Return a cell's number, or None for the likes of `[N/A]` and `[Insufficient Permissions]`."""
    return float(cell) if re.fullmatch(r"\d+(\.\d+)?", cell) else None
