"""Store nested training state as safetensors, so that loading it can never run code."""

from __future__ import annotations

import json
import random
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.torch
import torch

_STRUCTURE = "structure"


class Snapshot:
    """A copy of nested state on the CPU, which can be written while training goes on."""

    def __init__(self, state: Any) -> None:
        self._tensors: dict[str, torch.Tensor] = {}
        self._structure = self._copy(state)

    def to_bytes(self) -> bytes:
        """Return a safetensors file that has the tensors, and their nesting as one more tensor."""
        structure = torch.frombuffer(
            bytearray(json.dumps(self._structure).encode()), dtype=torch.uint8
        )
        return safetensors.torch.save({**self._tensors, _STRUCTURE: structure})

    def _copy(self, value: Any) -> Any:
        """Copy the tensors in `value`, and return a description of it that JSON can hold."""
        if isinstance(value, torch.Tensor):
            key = str(len(self._tensors))
            self._tensors[key] = value.detach().to("cpu", copy=True).contiguous()
            return {"tensor": key}
        if isinstance(value, np.ndarray | np.generic):
            return {"array": [value.tolist(), str(value.dtype)]}
        if isinstance(value, Mapping):  # stored as pairs, since an optimizer's keys are numbers
            return {"dict": [[self._copy(key), self._copy(item)] for key, item in value.items()]}
        if isinstance(value, list | tuple):
            return {"list" if isinstance(value, list) else "tuple": [*map(self._copy, value)]}
        if value is None or isinstance(value, str | int | float):
            return value
        raise TypeError(f"A checkpoint holds tensors and plain values, not {type(value).__name__}.")


def from_bytes(data: bytes) -> Any:
    """Rebuild the state that `Snapshot.to_bytes` stored."""
    tensors = safetensors.torch.load(data)

    def build(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind == "tensor":
            return tensors[content].clone()  # the loaded one shares memory with `data`
        if kind == "array":
            return np.array(content[0], dtype=content[1])[()]
        if kind == "dict":
            return {build(key): build(item) for key, item in content}
        return (list if kind == "list" else tuple)(map(build, content))

    return build(json.loads(tensors[_STRUCTURE].numpy().tobytes()))


def random_state() -> dict[str, Any]:
    """Return the state of Python's, NumPy's and torch's random generators."""
    state = {
        "python": random.getstate(),
        "numpy": np.random.get_state(),
        "torch": torch.get_rng_state(),
    }
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    return state


def set_random_state(state: Mapping[str, Any]) -> None:
    """Restore the generators from the result of `random_state`."""
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if "cuda" in state and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"])
