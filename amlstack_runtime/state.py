"""Store nested training state as safetensors, so that loading it can never run code.

The file has a tensor for each block of bytes, and one more with the structure as JSON. There, None,
a number or a text stands for itself, and any other value is `{KIND: CONTENT}`. These are numbered
in the order in which they end, so that a value that is met again can be `{"same": NUMBER}`.
"""

from __future__ import annotations

import io
import json
import random
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from amlstack_runtime._blocks import HostMemory, file_header, read_blocks
from amlstack_runtime._kinds import BUILDERS, UnknownKindError, is_plain_tensor, take_apart
from amlstack_runtime.checkpoint_files import CheckpointError

# The key differs because the reader of format 1 would take each new kind for a tuple.
_STRUCTURE, _STRUCTURE_OF_FORMAT_1 = "structure-2", "structure"
_CURRENT_GPU = torch.device("cuda")
_MAX_DEPTH = 100
_MAX_BITS_IN_JSON = 1024  # Python refuses to write a very long integer in decimal


class _UnstorableError(CheckpointError, TypeError):
    """The state has a value that couldn't be restored as it is."""


class Snapshot:
    """A copy of nested state on the CPU, which can be written while training goes on.

    A value that wouldn't come back as it is raises CheckpointError, which names its place. The
    copy overwrites any earlier snapshot that was given the same `memory`.
    """

    def __init__(self, state: Any, memory: HostMemory | None = None) -> None:
        self._memory = memory or HostMemory()
        self._memory.clear()
        self._sizes: dict[str, int] = {}
        # Each value is held beside its number, so that no other can take its id.
        self._seen: dict[int, tuple[int, Any]] = {}
        self._structure = self._copy(state, (), 0)
        self._memory.wait()
        self._seen.clear()

    def to_bytes(self) -> bytes:
        """Return a safetensors file that has the tensors, and their nesting as one more tensor."""
        return b"".join(self.pieces())

    def pieces(self) -> list[bytes | memoryview]:
        """Return the same file in pieces, without copying the tensors again."""
        structure = json.dumps(self._structure, separators=(",", ":")).encode()
        header = file_header({**self._sizes, _STRUCTURE: len(structure)})
        return [header, *self._memory.pieces(), structure]

    def _copy(self, value: Any, keys: tuple[Any, ...], depth: int) -> Any:
        """Copy the bytes in `value`, and return a description of it that JSON can hold.

        `keys` lead from the whole state to the value.
        """
        if value is None or type(value) in (bool, float, str):
            return value
        if type(value) is int and value.bit_length() <= _MAX_BITS_IN_JSON:
            return value
        if id(value) in self._seen:
            return {"same": self._seen[id(value)][0]}
        if depth > _MAX_DEPTH:
            raise _refusal(keys, "nested too deeply, or contains itself")
        node = self._describe(value, keys, depth + 1)
        self._seen[id(value)] = len(self._seen), value
        return node

    def _describe(self, value: Any, keys: tuple[Any, ...], depth: int) -> dict[str, Any]:
        if is_plain_tensor(value):  # Nearly all are, and the general way is much slower.
            storage = self._copy(value.untyped_storage(), keys, depth)
            dtype = str(value.dtype).removeprefix("torch.")
            return {"dense": [storage, dtype, value.storage_offset(), value.shape, value.stride()]}
        if type(value) is torch.UntypedStorage:
            return {"storage": self._keep(value)}
        if type(value) is dict:  # stored as pairs, since an optimizer's keys are numbers
            pairs = [
                [self._copy(key, keys, depth), self._copy(item, (*keys, key), depth)]
                for key, item in value.items()
            ]
            return {"dict": pairs}
        if type(value) in (list, tuple):
            items = [self._copy(item, (*keys, index), depth) for index, item in enumerate(value)]
            return {type(value).__name__: items}
        if type(value) is bytes:
            return {"bytes": self._keep(_as_storage(value))}
        try:
            kind, parts = take_apart(value)
        except UnknownKindError as error:
            raise _refusal(keys, str(error)) from None
        return {kind: [self._copy(part, keys, depth) for part in parts]}

    def _keep(self, block: torch.UntypedStorage) -> str:
        """Add a copy of a block of bytes to the file, and return its key."""
        key = str(len(self._sizes))
        self._sizes[key] = block.nbytes()
        self._memory.append(block)
        return key


def _as_storage(data: bytes) -> torch.UntypedStorage:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy()).untyped_storage()


def _refusal(keys: tuple[Any, ...], what: str) -> CheckpointError:
    first, *rest = keys[:10] or ["The state"]
    texts = (repr(key) if isinstance(key, str) else reprlib.repr(key) for key in rest)
    return _UnstorableError(
        f"{first}{''.join(f'[{text}]' for text in texts)} is {what}, so a checkpoint couldn't "
        "restore it. Save it as tensors, arrays or plain values, in plain dicts and lists."
    )


class _BytesFile(io.BytesIO):
    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self.size = len(data)


def from_bytes(data: bytes) -> Any:
    """Rebuild the state that `Snapshot.to_bytes` stored, with its tensors on the CPU."""
    return from_blocks(read_blocks(_BytesFile(data)))


def from_blocks(tensors: dict[str, torch.Tensor]) -> Any:
    """Rebuild the state from a file's tensors. They are taken out of `tensors`, not copied."""
    built: list[Any] = []
    builders = BUILDERS | {
        "bytes": lambda key: tensors.pop(key).numpy().tobytes(),
        "storage": lambda key: tensors.pop(key).untyped_storage(),
        "tensor": tensors.pop,  # only format 1 has this
    }

    def build(node: Any) -> Any:
        if isinstance(node, list):
            return [*map(build, node)]
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind == "same":
            return built[content]
        arguments = build(content) if isinstance(content, list) else [content]
        built.append(builders[kind](*arguments))
        return built[-1]

    structure = tensors[_STRUCTURE if _STRUCTURE in tensors else _STRUCTURE_OF_FORMAT_1]
    try:
        return build(json.loads(structure.numpy().tobytes()))
    except KeyError as error:
        raise CheckpointError(
            f"The checkpoint holds {error}, which this release doesn't know. Upgrade amlstack."
        ) from None
    finally:
        built.clear()  # `build` refers to itself, and would keep them until a garbage collection.


def random_state(gpus: Sequence[torch.device] = ()) -> dict[str, Any]:
    """Return the state of Python's, NumPy's and torch's random generators.

    Each GPU has a generator of its own. Those of `gpus` are read, or else the current device's.
    """
    state = {
        "python": random.getstate(),
        "numpy": np.random.get_state(),
        "torch": torch.get_rng_state(),
    }
    if torch.cuda.is_initialized():
        state["cuda"], *state["other_gpus"] = map(torch.cuda.get_rng_state, gpus or [_CURRENT_GPU])
    return state


def set_random_state(state: Mapping[str, Any], gpus: Sequence[torch.device] = ()) -> None:
    """Restore the generators from the result of `random_state`.

    The saved GPUs' states go to `gpus` in order, since a rank may come back on another GPU.
    """
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if "cuda" in state and torch.cuda.is_available():
        saved = [state["cuda"], *state.get("other_gpus", ())]
        for each, gpu in zip(saved, gpus or [_CURRENT_GPU], strict=False):
            torch.cuda.set_rng_state(each, gpu)
