"""The kinds of value that a checkpoint holds: how each is taken apart, and put together again.

A file can only choose among the functions in `BUILDERS`. It also names the class of a named tuple
or an enum, which is looked up among those that the program has already, and is never called.
"""

from __future__ import annotations

import io
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from torch import Tensor, nn
from torch.torch_version import TorchVersion

from amlstack_runtime.checkpoint_files import CheckpointError

T = TypeVar("T")
Parts = tuple[str, list[Any]]  # a key of BUILDERS, and the arguments for that function

_FACTORIES = {
    kind.__name__: kind
    for kind in (bool, int, float, str, tuple, list, set, dict, deque, Counter, OrderedDict)
}
_LAZY: dict[str, Any] = {
    kind.__name__: kind for kind in (nn.UninitializedParameter, nn.UninitializedBuffer)
}
_BY_ROW = (torch.sparse_csr, torch.sparse_bsr)
_BY_COLUMN = (torch.sparse_csc, torch.sparse_bsc)


class UnknownKindError(Exception):
    """A value can't be taken apart. The message says what it is, as in "a function"."""


def is_plain_tensor(value: Any) -> bool:
    """Return whether a value is a tensor of which its storage, type and view say everything."""
    return (
        type(value) is Tensor
        and value.layout is torch.strided
        and not (value.requires_grad or value.is_meta or value.is_nested or value.is_quantized)
        and not (value.is_conj() or value.is_neg() or vars(value))
    )


def take_apart(value: Any) -> Parts:
    """Return the kind of `value`, and the simpler values from which it can be built again.

    Types must match exactly, since a subclass would come back as its base.
    """
    kind = type(value)
    if kind in (Tensor, nn.Parameter):
        data = _tensor_parts(value.detach())
        return "torch", [kind is nn.Parameter, value.requires_grad, vars(value), *data]
    if kind in _LAZY.values():
        return "lazy", [kind.__name__, value.requires_grad, value.dtype]
    if kind is np.ndarray:
        return _array_parts(value)
    if isinstance(value, np.generic) and kind is value.dtype.type:
        if value.dtype.kind in "biufc":  # A list may have thousands, and a .npy file is slow.
            return "numpy number", [value.dtype.char, value.tobytes().hex()]
        return "numpy scalar", [np.asarray(value)]
    if isinstance(value, np.dtype):
        return "numpy dtype", [np.empty(0, value)]
    if isinstance(value, Enum) and kind.__members__.get(value.name) is value:
        return "enum", [*_class_name(kind, Enum), value.name]
    if isinstance(value, tuple) and hasattr(kind, "_fields") and not getattr(value, "__dict__", {}):
        return "named tuple", [*_class_name(kind, tuple), list(kind._fields), list(value)]
    if kind is defaultdict:
        return "defaultdict", [_factory_name(value.default_factory), dict(value)]
    if kind in _SIMPLE_KINDS:
        return _SIMPLE_KINDS[kind](value)
    raise UnknownKindError(f"a {kind.__qualname__}")


_SIMPLE_KINDS: dict[type, Callable[[Any], Parts]] = {
    # A module's state keeps the versions of its layers in an attribute.
    OrderedDict: lambda value: ("OrderedDict", [vars(value), dict(value)]),
    Counter: lambda value: ("Counter", [dict(value)]),
    deque: lambda value: ("deque", [value.maxlen, list(value)]),
    set: lambda value: ("set", [list(value)]),
    frozenset: lambda value: ("frozenset", [list(value)]),
    bytearray: lambda value: ("bytearray", [bytes(value)]),
    int: lambda value: ("int", [hex(value)]),
    complex: lambda value: ("complex", [value.real, value.imag]),
    range: lambda value: ("range", [value.start, value.stop, value.step]),
    slice: lambda value: ("slice", [value.start, value.stop, value.step]),
    type(Path()): lambda value: ("path", [str(value)]),
    torch.Size: lambda value: ("size", [list(value)]),
    torch.device: lambda value: ("device", [str(value)]),
    TorchVersion: lambda value: ("torch version", [str(value)]),
    torch.dtype: lambda value: ("constant", [str(value).removeprefix("torch.")]),
    torch.layout: lambda value: ("constant", [str(value).removeprefix("torch.")]),
}


def _tensor_parts(tensor: Tensor) -> list[Any]:
    """Return a tensor's layout, its shape, and what holds its numbers in that layout.

    A dense one is kept as a view of its storage, as torch.save keeps it. So tied tensors stay
    tied, and a fused optimizer finds its state in the same order in memory as its weights.
    """
    for quality in ("meta", "nested", "quantized", "mkldnn"):
        if getattr(tensor, f"is_{quality}"):
            raise UnknownKindError(f"a {quality} tensor")
    if tensor.layout == torch.sparse_coo:
        # The public methods refuse repeated indices, and summing those would change the rounding.
        content = [tensor._indices(), tensor._values(), tensor.is_coalesced()]
    elif tensor.layout in _BY_ROW:
        content = [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    elif tensor.layout in _BY_COLUMN:
        content = [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    else:
        tensor = tensor.resolve_conj().resolve_neg()
        content = [tensor.untyped_storage(), tensor.dtype, tensor.storage_offset(), tensor.stride()]
    return [tensor.layout, tuple(tensor.shape), *content]


def _build_tensor(
    is_parameter: bool,
    requires_grad: bool,
    attributes: dict[str, Any],
    layout: torch.layout,
    shape: tuple[int, ...],
    *content: Any,
) -> Tensor:
    checked: dict[str, Any] = {"size": shape, "device": "cpu", "check_invariants": True}
    if layout == torch.strided:
        storage, dtype, offset, stride = content
        tensor = torch.empty(0, dtype=dtype, device="cpu").set_(storage, offset, shape, stride)
    elif layout == torch.sparse_coo:
        indices, values, is_coalesced = content
        tensor = torch.sparse_coo_tensor(indices, values, is_coalesced=is_coalesced, **checked)
    else:
        tensor = torch.sparse_compressed_tensor(*content, layout=layout, **checked)
    if is_parameter:
        tensor = nn.Parameter(tensor, requires_grad)
    return _with_attributes(tensor.requires_grad_(requires_grad), attributes)


def _build_dense(
    storage: torch.UntypedStorage, dtype: str, offset: int, shape: list[int], stride: list[int]
) -> Tensor:
    content = storage, _build_constant(dtype), offset, stride
    return _build_tensor(False, False, {}, torch.strided, tuple(shape), *content)


def _array_parts(array: np.ndarray[Any, Any]) -> Parts:
    """Return an array as a .npy file, or item by item where that file would hold a pickle."""
    dtype = array.dtype
    if str(dtype) in ("object", "StringDType()"):
        order = "F" if array.flags.f_contiguous else "C"
        return "objects", [dtype.char, array.shape, order, array.ravel().tolist()]
    if dtype.hasobject or descr_to_dtype(dtype_to_descr(dtype)) != dtype:
        raise UnknownKindError(f"an array of {dtype}")
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return "npy", [file.getvalue()]


def _build_npy(data: bytes) -> Any:
    return np.load(io.BytesIO(data), allow_pickle=False, max_header_size=len(data))


def _build_objects(dtype: str, shape: tuple[int, ...], order: Any, items: list[Any]) -> Any:
    array = np.empty(shape, dtype, order)
    for index, item in zip(np.ndindex(shape), items, strict=True):
        array[index] = item
    return array


def _factory_name(factory: object) -> str | None:
    if factory is None:
        return None
    for name, known in _FACTORIES.items():
        if factory is known:
            return name
    raise UnknownKindError(f"a defaultdict whose factory isn't one of {', '.join(_FACTORIES)}")


def _class_name(kind: type, base: type) -> list[str]:
    """Return the module and the name under which a resumed run will find the class."""
    if _loaded_class(kind.__module__, kind.__qualname__, base) is not kind:
        raise UnknownKindError(
            f"a {kind.__qualname__}, whose class isn't at the top level of its module by that name"
        )
    return [kind.__module__, kind.__qualname__]


def _loaded_class(module: str, name: str, base: type) -> Any:
    """Return a subclass of `base` from a module that has been imported, or None."""
    found: object = sys.modules.get(module)
    for word in name.split("."):
        found = getattr(found, "__dict__", {}).get(word)  # getattr could start a lazy import
    return found if isinstance(found, type) and issubclass(found, base) else None


def _build_named_tuple(module: str, name: str, fields: list[str], items: list[Any]) -> Any:
    kind = _loaded_class(module, name, tuple)
    if getattr(kind, "_fields", None) != tuple(fields):
        raise _missing(f"the named tuple {module}.{name}({', '.join(fields)})")
    return tuple.__new__(kind, items)


def _build_enum(module: str, name: str, member: str) -> Any:
    members = getattr(_loaded_class(module, name, Enum), "__members__", {})
    if member not in members:
        raise _missing(f"{module}.{name}.{member}")
    return members[member]


def _build_constant(name: str) -> torch.dtype | torch.layout:
    constant = vars(torch).get(name)
    if not isinstance(constant, torch.dtype | torch.layout):
        raise _missing(f"torch.{name}")
    return constant


def _missing(what: str) -> CheckpointError:
    return CheckpointError(
        f"The checkpoint holds {what}, which this program doesn't have. Define or import it "
        "before the checkpoint is restored."
    )


def _with_attributes(value: T, attributes: dict[str, Any]) -> T:
    vars(value).update(attributes)
    return value


BUILDERS: dict[str, Callable[..., Any]] = {
    "torch": _build_tensor,
    "dense": _build_dense,
    "lazy": lambda name, requires_grad, dtype: _LAZY[name](requires_grad, "cpu", dtype),
    "npy": _build_npy,
    "objects": _build_objects,
    "numpy number": lambda dtype, digits: np.frombuffer(bytes.fromhex(digits), dtype)[0],
    "numpy scalar": lambda array: array[()],
    "numpy dtype": lambda array: array.dtype,
    "enum": _build_enum,
    "named tuple": _build_named_tuple,
    "defaultdict": lambda factory, items: defaultdict(factory and _FACTORIES[factory], items),
    "OrderedDict": lambda attributes, items: _with_attributes(OrderedDict(items), attributes),
    "Counter": Counter,
    "deque": lambda maxlen, items: deque(items, maxlen),
    "set": set,
    "frozenset": frozenset,
    "bytearray": bytearray,
    "int": lambda digits: int(digits, 16),
    "complex": complex,
    "range": range,
    "slice": slice,
    "path": Path,
    "size": torch.Size,
    "device": torch.device,
    "torch version": TorchVersion,
    "constant": _build_constant,
    "dict": lambda *pairs: dict(pairs),
    "list": lambda *items: list(items),
    "tuple": lambda *items: items,
    "array": lambda items, dtype: np.array(items, dtype)[()],  # only format 1 has this
}
