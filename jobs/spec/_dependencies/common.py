"""A dependency, and how the TOML files that list them are read."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import BaseModel, ConfigDict, ValidationError

from jobs.spec.requirements import name_of
from jobs.spec.text import decode

_MAX_MEGABYTES = 16
# A lock has a line like this for each wheel. They are most of it, and slow to parse.
_DOWNLOAD = re.compile(r"(?m)^ +\{ ?(url|file) = .*hash = .*\},?$")


class UnreadableError(Exception):
    """A file can't be read. The message is the clause after "It can't be read, as"."""


class Table(BaseModel):
    """A TOML table, of which only the keys that we use are kept."""

    model_config = ConfigDict(
        frozen=True, defer_build=True, alias_generator=lambda name: name.replace("_", "-")
    )


T = TypeVar("T", bound=Table)


@dataclass(frozen=True)
class Dependency:
    """A package that a project needs, and where it comes from."""

    requirement: Requirement
    index: str | None = None  # unless it is pip's default
    is_local: bool = False  # whether it is a file or a folder of this machine

    @property
    def name(self) -> str:
        return name_of(self.requirement)


def read_toml(file: Path, table: type[T]) -> T:
    """Return a file's keys, or raise an UnreadableError."""
    try:
        if file.stat().st_size > _MAX_MEGABYTES * 2**20:
            raise UnreadableError(f"it is larger than {_MAX_MEGABYTES} MiB")
        text = decode(file.read_bytes(), errors="replace")
        text = _DOWNLOAD.sub("", text) if file.suffix == ".lock" else text
        return table.model_validate(tomllib.loads(text))
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise UnreadableError(f"{key} is missing or has the wrong form") from None
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"it isn't valid TOML ({error})") from None
    except OSError as error:
        raise UnreadableError(str(error.strerror)) from None


def requirement(
    name: str, extras: list[str], version: str = "", markers: list[str] | None = None
) -> Requirement:
    """Put a requirement together. `version` is a specifier, or `@` and a URL."""
    marker = " and ".join(f"({each})" for each in markers or [] if each)
    return parse(f"{name}[{','.join(extras)}] {version} {'; ' * bool(marker)}{marker}")


def parse(text: str) -> Requirement:
    """Parse a requirement, or raise an UnreadableError that shows no login from its URL."""
    try:
        return Requirement(text.strip())
    except InvalidRequirement:
        name = re.split(r"[^\w.-]", text.strip(), maxsplit=1)[0]
        raise UnreadableError(f"the entry for '{name}' isn't a valid requirement") from None


def git_url(repository: str, revision: str | None, subdirectory: str | None) -> str:
    """Return the URL by which pip installs from a git repository."""
    if "://" not in repository:  # as in git@host:team/project
        repository = f"ssh://{repository.replace(':', '/', 1)}"
    url = f"git+{repository.removeprefix('git+')}" + (f"@{revision}" if revision else "")
    return in_subdirectory(url, subdirectory)


def in_subdirectory(url: str, subdirectory: str | None) -> str:
    return f"{url}#subdirectory={subdirectory}" if subdirectory else url
