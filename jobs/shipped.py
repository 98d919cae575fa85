"""Where the files are that come with amlstack, in a checkout and in a wheel."""

from amlstack._packages import PACKAGES_FOLDER as PACKAGES_FOLDER
from amlstack._packages import check_imports
from jobs.findings import refusal

BUILTIN_FOLDER = PACKAGES_FOLDER / "jobs" / "builtin"
STARTER_FOLDER = PACKAGES_FOLDER / "amlstack" / "starter"

# The Pulumi program and docker/ are at the top of a checkout. pyproject.toml copies them here.
_IN_A_WHEEL = PACKAGES_FOLDER / "amlstack" / "project"
PROJECT_FOLDER = _IN_A_WHEEL if _IN_A_WHEEL.is_dir() else PACKAGES_FOLDER
IMAGE_FOLDER = PROJECT_FOLDER / "docker"


def builtin_names() -> list[str]:
    """Return the names of the built-in jobs."""
    return sorted(file.stem for file in BUILTIN_FOLDER.glob("*.yml"))


def require_own(package: str) -> None:
    """Refuse to go on if a user's package of this name hides the one that comes with amlstack."""
    try:
        check_imports(package)
    except ImportError as hidden:
        raise refusal("", str(hidden)) from None
