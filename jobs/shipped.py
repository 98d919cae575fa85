"""Where the files are that come with amlstack, in a checkout and in a wheel."""

from pathlib import Path

PACKAGES_FOLDER = Path(__file__).resolve().parents[1]
BUILTIN_FOLDER = PACKAGES_FOLDER / "jobs" / "builtin"
STARTER_FOLDER = PACKAGES_FOLDER / "amlstack" / "starter"

# The Pulumi program and docker/ are at the top of a checkout. pyproject.toml copies them here.
_IN_A_WHEEL = PACKAGES_FOLDER / "amlstack" / "project"
PROJECT_FOLDER = _IN_A_WHEEL if _IN_A_WHEEL.is_dir() else PACKAGES_FOLDER
IMAGE_FOLDER = PROJECT_FOLDER / "docker"


def builtin_names() -> list[str]:
    return sorted(file.stem for file in BUILTIN_FOLDER.glob("*.yml"))
