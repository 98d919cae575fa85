"""Serve the old names in the table of moved names, through Python's import system.

Every process of ours imports this, each rank's runner included, so it imports little itself.
"""

import functools
import importlib
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from jobs._released.names import MOVED

# The values that were assigned over through an old path, by their module and name.
_replaced: dict[tuple[str, str], list[Any]] = defaultdict(list)


def install() -> None:
    """Make the old names importable. Nothing is imported until a program asks for it."""
    sys.meta_path.insert(0, _Finder())


def current_address(module: str, name: str) -> tuple[str, str]:
    """Return the module and the name that a top-level name of a release has today."""
    address = MOVED.get(f"{module}:{name}") or f"{MOVED.get(module, module)}:{name}"
    new_module, _, new_name = address.partition(":")
    return new_module, new_name


def _load(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _old_names_in(module: str) -> list[str]:
    names = (key.partition(":")[2] for key in MOVED if key.startswith(f"{module}:"))
    return [name for name in names if name.isidentifier()]


class _Finder:
    """Finds the modules that are gone, and completes those that have lost a name."""

    def __init__(self) -> None:
        self._with_old_names: set[str] = set()
        # For each module of today, the table's entries for the members of its classes.
        self._members: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
        for key, target in MOVED.items():
            module, _, name = key.partition(":")
            owner = name.partition("(")[0].partition(".")[0]
            if owner != name:
                new_module, new_owner = current_address(module, owner)
                self._members[new_module].append((new_owner, name.removeprefix(owner), target))
            elif name:
                self._with_old_names.add(module)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in MOVED:
            is_package = any(key.startswith(f"{name}.") for key in MOVED)
            loader: Any = _MovedModuleLoader()
            return ModuleSpec(name, loader, is_package=is_package)
        if name not in self._with_old_names and name not in self._members:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = _CompletingLoader(name, spec.origin, self._members.get(name, []))
        return spec


class _MovedModule(ModuleType):
    """Stands at a module's old path, and reads and writes each name where it is now."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [each for each in dir(self) if not each.startswith("_")]
        if name.startswith("__") or f"{self.__name__}.{name}" in MOVED:  # the latter is imported
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return _load(*current_address(self.__name__, name))

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__") or isinstance(value, _MovedModule):
            super().__setattr__(name, value)
            return
        module, new_name = current_address(self.__name__, name)
        names = vars(importlib.import_module(module))
        if new_name in names:
            _replaced[module, new_name].append(names[new_name])
        names[new_name] = value

    def __delattr__(self, name: str) -> None:
        """Undo the last assignment. Patching tools delete a name that wasn't in our `__dict__`."""
        module, new_name = current_address(self.__name__, name)
        if _replaced[module, new_name]:
            setattr(importlib.import_module(module), new_name, _replaced[module, new_name].pop())
        else:
            delattr(importlib.import_module(module), new_name)

    def __dir__(self) -> list[str]:
        successor = importlib.import_module(MOVED[self.__name__])
        return [*dir(successor), *_old_names_in(self.__name__)]


class _MovedModuleLoader:
    """Makes the stand-in for a module that is gone."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _MovedModule(spec.name, f"This module is now {MOVED[spec.name]}.")

    def exec_module(self, module: ModuleType) -> None:
        pass

    def get_code(self, name: str) -> CodeType:
        """Return what `python -m` runs for the module's old path."""
        source = f"import runpy; runpy.run_module({MOVED[name]!r}, run_name='__main__')"
        return compile(source, name, "exec")


class _CompletingLoader(SourceFileLoader):
    """Loads one of today's modules, and then adds the old names to it and to its classes."""

    def __init__(self, name: str, path: str, members: list[tuple[str, str, str]]) -> None:
        super().__init__(name, path)
        self._members = members

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = functools.partial(_old_name_of, self.name)
        for owner, member, target in self._members:
            _restore_member(getattr(module, owner), member, target)


def _old_name_of(module: str, name: str) -> Any:
    if name == "__all__":
        names = [*vars(sys.modules[module]), *_old_names_in(module)]
        return [each for each in names if not each.startswith("_")]
    if f"{module}:{name}" not in MOVED:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return _load(*current_address(module, name))


def _restore_member(owner: Any, member: str, target: str) -> None:
    """Apply to a class an entry of the table whose key ends in `.attribute` or `(argument)`."""
    if member.startswith("("):
        owner.__init__ = _taking_old_argument(owner.__init__, member.strip("()"), target)
    else:
        setattr(owner, member[1:], _Adapted(target) if ":" in target else _Renamed(target))


class _Renamed:
    """A class's attribute under its old name."""

    def __init__(self, new_name: str) -> None:
        self._new_name = new_name

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return getattr(owner, self._new_name, self)
        return getattr(instance, self._new_name)

    def __set__(self, instance: object, value: Any) -> None:
        setattr(instance, self._new_name, value)


class _Adapted:
    """A member that a class has lost, and that a module beside this one has."""

    def __init__(self, address: str) -> None:
        self._address = address

    def __get__(self, instance: object, owner: type) -> Any:
        member = _load(*self._address.split(":"))
        return member.__get__(instance, owner) if hasattr(member, "__get__") else member


def _taking_old_argument(function: Callable[..., Any], old: str, new: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if old in keywords:
            keywords[new] = keywords.pop(old)
        return function(*args, **keywords)

    return call
