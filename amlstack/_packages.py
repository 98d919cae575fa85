"""Tell amlstack's top-level packages from a user's own of the same names."""

import importlib
import importlib.util
import sys
from pathlib import Path

PACKAGES_FOLDER = Path(__file__).resolve().parents[1]
_ALWAYS_NEEDED = ("amlstack_runtime", "infra", "jobs")  # `training` is needed only to pack data


def check_imports(*packages: str) -> None:
    """Raise ImportError if another package or folder hides one of amlstack's own.

    amlstack installs the top-level packages `jobs`, `infra` and `training`, and a project may have
    its own of those names. With no arguments, this checks those that `Client` always needs.
    """
    hiding = {name: _hiding_path(name) for name in packages or _ALWAYS_NEEDED}
    clashes = [
        f"{path} hides amlstack's `{name}` package." for name, path in hiding.items() if path
    ]
    if clashes:
        remedy = "Rename yours, or work in a folder from which Python doesn't find it."
        raise ImportError(" ".join([*clashes, remedy])) from None


def import_own_packages() -> None:
    """Import our packages ahead of any others of their names, in a process that is ours alone."""
    sys.path.insert(0, str(PACKAGES_FOLDER))
    for package in (*_ALWAYS_NEEDED, "training"):
        importlib.import_module(package)
    del sys.path[0]


def _hiding_path(package: str) -> Path | None:
    """Return the file or folder that `import package` would find, unless it is ours."""
    spec = importlib.util.find_spec(package)
    if spec is None:
        return None
    found = Path(next(iter(spec.submodule_search_locations or [spec.origin or package]))).resolve()
    return None if found == (PACKAGES_FOLDER / package).resolve() else found
