"""What a checkpoint needs of a module beyond its `state_dict`: all buffers, and sound weights."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy


class ModuleState:
    """Saves and restores one module's buffers, and checks its weights.

    Make it while the module is as the script built it. A buffer counts as replaced once it has
    another shape, type or layout than it had then, as a cache that grows or starts as None does.
    One that isn't persistent also counts once it is another tensor.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self._first_buffers = self._named_buffers()
        self._first_forms = self._forms()
        self._first_attributes = {each: _plain_attributes(each) for each in module.modules()}
        self._made_like_rank_0: list[str] = []
        weights = {
            name: weight
            for name, weight in module.named_parameters()
            # A subclass is lazy or sharded, and can't be read here.
            if type(weight) is nn.Parameter and weight.requires_grad and not weight.is_meta
        }
        self._masks = set(_not_finite(weights))

    def diverged_weight(self, state: Mapping[str, Any]) -> str | None:
        """Return the name of a weight that training has made NaN or infinite, or None.

        The weights are read from `state`, which is whole even where the parameters are sharded.
        One that is frozen, or had infinities from the start, may be a mask.
        """
        trained = {
            name: state[name]
            for name, weight in self.module.named_parameters()
            if weight.requires_grad and name in state and not is_lazy(weight)
        }
        for name in _not_finite(trained):
            if name not in self._masks or _values(trained[name]).isnan().any():
                return name
        return None

    def buffers(self) -> dict[str, Tensor]:
        """Return each buffer that isn't None, persistent or not."""
        return {
            name: buffer if is_lazy(buffer) else buffer.detach()
            for name, buffer in self._named_buffers().items()
        }

    def replaced(self) -> dict[str, dict[str, Any]]:
        """Return what is needed to register each replaced buffer again.

        That includes those of its owner's plain attributes that have changed, since a cache is
        only right together with the length or the shape that its owner has noted for it.
        """
        buffers, forms, found = self._named_buffers(), self._forms(), {}
        for name in forms | self._first_forms:
            try:
                owner, key = self._owner(name)
            except AttributeError:  # The script has taken the submodule out.
                continue
            persistent = _is_persistent(owner, key)
            is_swapped = not persistent and buffers.get(name) is not self._first_buffers.get(name)
            if is_swapped or forms.get(name) != self._first_forms.get(name):
                found[name] = {"persistent": persistent, "attributes": self._changed_in(owner)}
        return found

    def _changed_in(self, owner: nn.Module) -> dict[str, Any]:
        """Return a submodule's plain attributes that aren't as the script built them."""
        first = self._first_attributes.get(owner, {})
        return {
            key: value
            for key, value in _plain_attributes(owner).items()
            if key not in first or not _is_same(value, first[key])
        }

    def make_room(self, buffers: Mapping[str, Tensor], replaced: Mapping[str, Any]) -> None:
        """Give each persistent buffer a form that `load_state_dict` can copy rank 0's to."""
        for name, buffer in self._named_buffers().items():
            owner, key = self._owner(name)
            if _repeated_dimensions(buffer) and _is_persistent(owner, key):
                setattr(owner, key, buffer.contiguous())
        self._made_like_rank_0 = [name for name, facts in replaced.items() if facts["persistent"]]
        for name in self._made_like_rank_0:
            saved = buffers.get(name)
            self._register(name, None if saved is None else saved.clone(), persistent=True)

    @torch.no_grad()
    def restore(self, buffers: Mapping[str, Tensor], replaced: Mapping[str, Any]) -> None:
        """Set the buffers to the saved ones, in place where their form is unchanged.

        One that the script now builds in another shape stays as it is built.
        """
        for name in self._made_like_rank_0:
            self._register(name, buffers.get(name), persistent=True)
        for name, facts in replaced.items():
            self._register(name, buffers.get(name), persistent=facts["persistent"])
            for key, value in facts["attributes"].items():
                vars(self._owner(name)[0])[key] = self._on_device_of(name, value)
        for name, buffer in self._named_buffers().items():
            saved = buffers.get(name)
            if name in replaced or is_lazy(buffer):
                continue
            if saved is not None and not is_lazy(saved) and saved.shape == buffer.shape:
                for dimension in _repeated_dimensions(buffer):
                    buffer, saved = buffer.narrow(dimension, 0, 1), saved.narrow(dimension, 0, 1)
                buffer.copy_(saved)

    def _register(self, name: str, value: Tensor | None, *, persistent: bool) -> None:
        owner, key = self._owner(name)
        owner.register_buffer(key, self._on_device_of(name, value), persistent)

    def _on_device_of(self, name: str, value: Any) -> Any:
        """Return a value, and if it is a tensor, on the buffer's device or else the weights'."""
        if not isinstance(value, Tensor):
            return value
        owner, key = self._owner(name)
        nearby = (getattr(owner, key, None), *owner.parameters(), *self.module.parameters())
        devices = (tensor.device for tensor in nearby if isinstance(tensor, Tensor))
        return value.to(next(devices, value.device))

    def _owner(self, name: str) -> tuple[nn.Module, str]:
        """Return the submodule that has the buffer, and the buffer's name in it."""
        path, _, key = name.rpartition(".")
        # A scripted module has no `get_submodule`.
        return functools.reduce(getattr, path.split(".") if path else (), self.module), key

    def _named_buffers(self) -> dict[str, Tensor]:
        return dict(self.module.named_buffers(remove_duplicate=False))

    def _forms(self) -> dict[str, tuple[object, ...]]:
        return {name: _form(buffer) for name, buffer in self._named_buffers().items()}


def gpus_of(parts: Iterable[object]) -> list[torch.device]:
    """Return the GPUs that hold the modules among `parts`, or the weights of their optimizers."""
    tensors: list[Tensor] = []
    for part in parts:
        if isinstance(part, nn.Module):
            tensors += [*part.parameters(), *part.buffers()]
        elif isinstance(part, torch.optim.Optimizer):
            tensors += [weight for group in part.param_groups for weight in group["params"]]
    return list(dict.fromkeys(each.device for each in tensors if each.device.type == "cuda"))


def _form(buffer: Tensor) -> tuple[object, ...]:
    """Return what two tensors must have in common for one to be copied into the other."""
    if is_lazy(buffer):
        return ("lazy",)
    if buffer.layout != torch.strided:
        return buffer.layout, buffer.dtype, buffer.shape, _values(buffer).shape
    return buffer.dtype, buffer.shape, _repeated_dimensions(buffer)


def _repeated_dimensions(tensor: Tensor) -> list[int]:
    """Return the dimensions along which an expanded tensor repeats the same memory."""
    if is_lazy(tensor) or tensor.layout != torch.strided:
        return []
    return [n for n, size in enumerate(tensor.shape) if size > 1 and tensor.stride(n) == 0]


def _not_finite(tensors: Mapping[str, Tensor]) -> list[str]:
    """Return the names of the tensors that hold a NaN or an infinity.

    A finite sum rules both out, ten times as fast as `isfinite` does. All the sums are queued
    before any is read, so that a GPU doesn't idle between them.
    """
    sums = {name: _values(tensor).sum() for name, tensor in tensors.items()}
    suspects = [name for name, total in sums.items() if not math.isfinite(total.item())]
    return [name for name in suspects if not _values(tensors[name]).isfinite().all()]


def _values(tensor: Tensor) -> Tensor:
    """Return the values that a tensor stores, in a layout and a type that `sum` takes."""
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor._values() if tensor.is_sparse else tensor.values()
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    return tensor.float() if tensor.element_size() == 1 else tensor


def _plain_attributes(module: nn.Module) -> dict[str, Any]:
    """Return the attributes that may describe a cache. The module's mode is left to the script."""
    return {k: v for k, v in vars(module).items() if _is_plain(v) and k != "training"}


def _is_plain(value: Any) -> bool:
    """Return whether a value is a number or the like, a tensor outside the graph, or a tuple."""
    if type(value) in (tuple, torch.Size):
        return all(map(_is_plain, value))
    if type(value) is Tensor:
        return not (value.requires_grad or value.is_meta or value.is_quantized or value.is_nested)
    return value is None or type(value) in (bool, int, float, str, torch.dtype)


def _is_same(first: Any, second: Any) -> bool:
    """Return whether two plain values are equal. A tensor is only the same as itself."""
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_is_same, first, second))
    if isinstance(first, Tensor) or isinstance(second, Tensor):
        return first is second
    return bool(first == second)


def _is_persistent(owner: nn.Module, key: str) -> bool:
    return key not in owner._non_persistent_buffers_set  # torch has no public way to ask
