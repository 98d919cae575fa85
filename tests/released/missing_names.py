"""Print each name of a release that is gone or takes other arguments: `missing_names.py FOLDER`.

It runs in a process of its own, since it imports every module of ours.
"""

import ast
import dataclasses
import importlib
import inspect
import sys
from pathlib import Path

PACKAGES = ("amlstack_runtime", "infra", "jobs", "training")
# These run when they are imported, or need the policy pack's own environment.
NOT_IMPORTABLE = ("__main__", "sitecustomize", "policy.pack")


def defined_in(body):
    """Yield each public name that these statements define, with its statement."""
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names = [node.name]
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            found = (each for target in targets for each in ast.walk(target))
            names = [
                n.id
                for n in found
                if isinstance(getattr(n, "ctx", 0), ast.Store) and hasattr(n, "id")
            ]
            names = [name for name in names if len(name) > 1]  # not type variables
        else:
            names = []
        yield from ((n, node) for n in names if not n.startswith("_") or n == "__init__")


def has(owner, name):
    fields = [*getattr(owner, "model_fields", ())] if inspect.isclass(owner) else []
    fields += [f.name for f in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []
    declared = (vars(base).get("__annotations__", {}) for base in getattr(owner, "__mro__", ()))
    return hasattr(owner, name) or name in fields or any(name in each for each in declared)


def takes_the_old_calls(node, function):
    """Try the fullest and the barest call of the old signature, by position and by keyword."""
    if not (inspect.isfunction(function) or inspect.ismethod(function)) or node.args.vararg:
        return True
    signature, args = inspect.signature(function), node.args
    positional = [each.arg for each in args.args if each.arg not in ("self", "cls")]
    own = [None] if next(iter(signature.parameters), "") in ("self", "cls") else []
    own += [None for each in args.posonlyargs if each.arg != "self"]
    keywords = [each.arg for each in args.kwonlyargs]
    required = positional[: len(positional) - len(args.defaults)]
    required += [n for n, default in zip(keywords, args.kw_defaults, strict=True) if not default]
    try:
        by_position = signature.bind(*own, *positional, **dict.fromkeys(keywords))
        signature.bind(*own, **dict.fromkeys(required))
        signature.bind(*own, **dict.fromkeys([*positional, *keywords]))
    except TypeError:
        return False
    return all(by_position.arguments.get(name, name) == name for name in positional)


def problems(body, owner, path):
    for name, node in defined_in(body):
        if not has(owner, name):
            yield f"{path}.{name} is gone"
        elif isinstance(node, ast.ClassDef):
            yield from problems(node.body, getattr(owner, name), f"{path}.{name}")
        elif isinstance(node, ast.FunctionDef) and not takes_the_old_calls(
            node, getattr(owner, name, None)
        ):
            yield f"{path}.{name} takes other arguments"


def main(release):
    for file in sorted(file for package in PACKAGES for file in (release / package).rglob("*.py")):
        path = ".".join(file.relative_to(release).with_suffix("").parts).removesuffix(".__init__")
        if not path.endswith(NOT_IMPORTABLE):
            body = ast.parse(file.read_text()).body
            for problem in problems(body, importlib.import_module(path), path):
                print("broken:", problem)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
