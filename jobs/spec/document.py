"""A job's keys and values before they are typed, and where each came from."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

KeyPath = tuple[str | int, ...]
NULLS = ("", "~", "null", "Null", "NULL")


class Unquoted(str):
    """A scalar typed without quotes. It stays text unless its key wants a number or a boolean."""

    __slots__ = ()


@dataclass(frozen=True)
class Place:
    source: str  # the file, or the flag
    folder: Path  # what a relative path typed here is relative to
    overridden: bool = False
    line: int | None = None

    @property
    def label(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


@dataclass
class Document:
    data: dict[str, Any]
    places: dict[KeyPath, Place] = field(default_factory=dict)  # () is the file as a whole
    lines: list[str] = field(default_factory=list)

    def place(self, *path: str | int) -> Place:
        """That of the key, or of the nearest parent that is written down."""
        while path not in self.places:
            path = path[:-1]
        return self.places[path]

    def where(self, *path: str | int) -> str:
        return self.place(*path).label

    def where_in_text(self, path: KeyPath, piece: str) -> str:
        """The line of a piece of a value that runs over several lines."""
        place = self.place(*path)
        pattern = re.compile(re.escape(piece) + (r"\b" if piece[-1].isalnum() else ""))
        for index in range((place.line or len(self.lines) + 1) - 1, len(self.lines)):
            if pattern.search(self.lines[index]):
                return f"{place.source}:{index + 1}"
        return place.label

    def get(self, *path: str | int) -> Any:
        value: Any = self.data
        for key in path:
            try:
                value = None if isinstance(value, str) else value[key]
            except (LookupError, TypeError):
                return None
        return value

    def put(self, path: KeyPath, value: Any, place: Place) -> None:
        """Set a key, making mappings on the way where there are none."""
        parent: Any = self.data
        for depth, key in enumerate(path[:-1], start=1):
            wanted = list if isinstance(path[depth], int) else dict
            if not isinstance(self.get(*path[:depth]), wanted):
                parent[key] = {}
                self.places[path[:depth]] = place
            parent = parent[key]
        parent[path[-1]] = value
        self.places = {at: old for at, old in self.places.items() if at[: len(path)] != path}
        self.places[path] = place

    def rename(self, parent: KeyPath, old: str, new: str) -> None:
        mapping = self.get(*parent)
        mapping[new] = mapping.pop(old)
        depth = len(parent) + 1
        for at, place in list(self.places.items()):
            if at[:depth] == (*parent, old):
                self.places[(*parent, new, *at[depth:])] = place


def dotted(path: KeyPath) -> str:
    """A key as `--set` spells it."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)[1:]
