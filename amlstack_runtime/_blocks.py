"""Blocks of bytes on their way between tensors and a safetensors file, with one copy in memory.

The safetensors library turns a whole file into bytes or back, which takes two more copies. Its
format is only a JSON header and then the blocks end to end, so we stream that ourselves.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_ubyte, memmove
from typing import NamedTuple, Protocol

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, UntypedStorage

from amlstack_runtime.hardware import usable_cores

_CHUNK_BYTES = 2**24  # a power of two, since torch rounds pinned memory up to one
_SMALL_BYTES = 2**16  # Less than this is copied sooner than another thread wakes.
_MOST_COPYING_THREADS = 4  # About so many use up the memory's bandwidth.
_LENGTH_BYTES = 8  # The file starts with the length of its header.


class Source(Protocol):
    """A file that is read once, from its start."""

    size: int

    def readinto(self, buffer: memoryview, /) -> int: ...


class _Move(NamedTuple):
    """A copy within main memory that is still to be made."""

    target: int
    source: int
    size: int
    owner: UntypedStorage  # This keeps the source's address valid.


class HostMemory:
    """Holds copies of tensors end to end, in memory that serves one checkpoint after another.

    The page faults of fresh memory would take longer than the copy. A GPU's tensors go to pinned
    memory, so that their copies can be queued at the bus's full speed and waited for once. Those in
    main memory are copied by several threads, as a launcher often leaves torch itself only one.
    """

    def __init__(self) -> None:
        self._chunks: list[Tensor] = []
        self._used = 0
        self._moves: list[_Move] = []
        self._busy_gpus: set[torch.device] = set()

    def clear(self) -> None:
        """Forget the copies, and keep their memory for the next ones."""
        self._moves.clear()  # A refused state leaves some, and their sources may have changed.
        self.wait()
        self._used = 0

    def append(self, block: UntypedStorage) -> None:
        """Start to copy a tensor's storage, which must not change until `wait` has returned."""
        device, size, done = block.device, block.nbytes(), 0
        while done < size:
            number, start = divmod(self._used, _CHUNK_BYTES)
            if number == len(self._chunks):
                self._chunks.append(_new_chunk(device))
            chunk, count = self._chunks[number], min(size - done, _CHUNK_BYTES - start)
            if device.type != "cpu":
                self._copy_from_device(chunk[start : start + count], block, done)
            elif count < _SMALL_BYTES:
                memmove(chunk.data_ptr() + start, block.data_ptr() + done, count)
            else:
                move = _Move(chunk.data_ptr() + start, block.data_ptr() + done, count, block)
                self._moves.append(move)
            self._used, done = self._used + count, done + count

    def wait(self) -> None:
        """Finish all the copies."""
        moves, self._moves = self._moves, []
        if moves:
            threads = min(len(usable_cores()), _MOST_COPYING_THREADS, len(moves))
            left = iter(moves)  # Each thread takes the next one that no other has taken.
            with ThreadPoolExecutor(threads) as pool:
                helpers = [pool.submit(_move_all, left) for _ in range(threads - 1)]
                _move_all(left)
            for helper in helpers:
                helper.result()
        while self._busy_gpus:
            torch.cuda.current_stream(self._busy_gpus.pop()).synchronize()

    def pieces(self) -> list[memoryview]:
        """Return all that has been appended, as views that last until `clear`."""
        starts = range(0, self._used, _CHUNK_BYTES)
        return [
            chunk.numpy().data[: self._used - start]
            for start, chunk in zip(starts, self._chunks, strict=False)
        ]

    def _copy_from_device(self, target: Tensor, block: UntypedStorage, offset: int) -> None:
        """Fill `target` from a storage on an accelerator. Only on CUDA is the copy queued."""
        is_queued = block.device.type == "cuda"
        if is_queued:
            self._busy_gpus.add(block.device)
        source = torch.empty(0, dtype=torch.uint8, device=block.device)
        target.copy_(source.set_(block, offset, target.shape, (1,)), non_blocking=is_queued)


def _move_all(moves: Iterator[_Move]) -> None:
    for move in moves:
        memmove(move.target, move.source, move.size)  # This releases the GIL.


def _new_chunk(source: torch.device) -> Tensor:
    if source.type == "cuda":
        try:
            with torch.cuda.device(source):  # Pinning would otherwise open a context on GPU 0.
                return torch.empty(_CHUNK_BYTES, dtype=torch.uint8, device="cpu", pin_memory=True)
        except RuntimeError:  # The host limits pinned memory. Plain memory is only slower.
            pass
    return torch.from_numpy(np.empty(_CHUNK_BYTES, np.uint8))  # NumPy asks for huge pages.


def file_header(sizes: Mapping[str, int]) -> bytes:
    """Return the start of a safetensors file that has blocks of these sizes, in this order."""
    entries, end = {}, 0
    for key, size in sizes.items():
        entries[key] = {"dtype": "U8", "shape": [size], "data_offsets": [end, end + size]}
        end += size
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


def read_blocks(file: Source) -> dict[str, Tensor]:
    """Read each tensor of a safetensors file straight into memory of its own.

    The file's checksum is only known afterwards, so no size in it is trusted. A file that doesn't
    add up raises ValueError.
    """
    start = _read(file, _LENGTH_BYTES).numpy().tobytes()
    start += _read(file, int.from_bytes(start, "little")).numpy().tobytes()
    try:
        entries = json.loads(start[_LENGTH_BYTES:])
        offsets = sorted((entry["data_offsets"], key) for key, entry in entries.items())
        sizes = {key: int(end - begin) for (begin, end), key in offsets}
        is_flat = all((e["dtype"], e["shape"]) == ("U8", [sizes[k]]) for k, e in entries.items())
        if len(start) + sum(sizes.values()) != file.size:
            raise ValueError("The file's size isn't the one in its header.")
        if is_flat:
            return {key: _read(file, size) for key, size in sizes.items()}
        # Format 1 has tensors of any type and shape, which are the library's to read.
        whole = start + _read(file, file.size - len(start)).numpy().data
        return {key: tensor.clone() for key, tensor in safetensors.torch.load(whole).items()}
    except (AttributeError, KeyError, TypeError, OverflowError, safetensors.SafetensorError):
        raise ValueError("The file's header is damaged.") from None


def _read(file: Source, size: int) -> Tensor:
    if not 0 <= size <= file.size:
        raise ValueError("The file's header is damaged.")
    block = torch.empty(size, dtype=torch.uint8, device="cpu")
    # A view through `numpy()` would keep the tensor from ever being resized.
    if size and file.readinto(memoryview((c_ubyte * size).from_address(block.data_ptr()))) != size:
        raise ValueError("The file ends too soon.")
    return block
