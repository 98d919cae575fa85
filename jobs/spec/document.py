"""A job's keys and values before they are typed, and where each came from."""

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infra._wording import KeyPath as KeyPath
from infra._wording import dotted as dotted

NULLS = ("", "~", "null", "Null", "NULL")


class Unquoted(str):
    """A scalar typed without quotes. It stays text unless its key wants a number or a boolean."""

    __slots__ = ()


@dataclass(frozen=True)
class Literal:
    """A value that a file has without quotes, which another YAML reader may take differently."""

    text: str
    path: KeyPath  # in its own file
    where: str  # the label of its place
    port_type: str | None = None  # the type of the component's input that gets it, if any
    default_of: str | None = None  # the type of the input whose default it is, if it is one


@dataclass(frozen=True)
class Place:
    """Where a key was written: on a line of a file, or in a flag of the command line."""

    source: str  # the file, or the flag
    folder: Path  # where a relative path that is typed here starts from
    overridden: bool = False  # whether a flag set it
    line: int | None = None
    lines: Sequence[str] = field(default=(), compare=False, repr=False)  # the whole file's text
    replaced: Any = field(default=None, compare=False)  # the file's value, if a flag replaced it
    literals: tuple[Literal, ...] = field(default=(), compare=False)  # the parts of its value

    @property
    def label(self) -> str:
        """The place as a finding shows it, such as `job.yml:3`."""
        return f"{self.source}:{self.line}" if self.line else self.source


@dataclass
class Document:
    """Untyped keys and values, with the place where each key was written.

    A step's document is put together from several files, and each key keeps its own place.
    """

    data: dict[str, Any]
    places: dict[KeyPath, Place] = field(default_factory=dict)  # () is the document as a whole

    def place(self, *path: str | int) -> Place:
        """Return a key's place, or that of its nearest parent if it isn't written down."""
        while path not in self.places:
            path = path[:-1]
        return self.places[path]

    def where(self, *path: str | int) -> str:
        """Return the label of a key's place, for a finding."""
        return self.place(*path).label

    def where_in_text(self, path: KeyPath, piece: str) -> str:
        """Return the label of the line that has `piece`, in a value of several lines."""
        place = self.place(*path)
        pattern = re.compile(re.escape(piece) + (r"\b" if piece[-1].isalnum() else ""))
        if not place.line:
            return place.label
        for index in range(place.line - 1, len(place.lines)):
            if pattern.search(place.lines[index]):
                return f"{place.source}:{index + 1}"
        return place.label

    def get(self, *path: str | int) -> Any:
        """Return the value at a path, or None if there is none."""
        value: Any = self.data
        for key in path:
            try:
                value = None if isinstance(value, str) else value[key]
            except (LookupError, TypeError):
                return None
        return value

    def names(self, *path: str | int) -> list[str]:
        """Return the keys of the mapping at a path, or an empty list for any other value."""
        value = self.get(*path)
        return list(value) if isinstance(value, dict) else []

    def texts(self, *path: str | int) -> Iterator[tuple[KeyPath, str]]:
        """Yield each text value at or below a key, with its path."""
        value = self.get(*path)
        if isinstance(value, str):
            yield path, value
        elif isinstance(value, dict | list):
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                yield from self.texts(*path, key)

    def put(self, path: KeyPath, value: Any, place: Place) -> None:
        """Set a key, and make any mappings that are missing on the way to it."""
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

    def override(self, path: KeyPath, value: Any, flag: str) -> None:
        """Set a key from a flag of the command line, and remember the value that the file gave."""
        place = self.place(*path)
        is_set_again = place.overridden and path in self.places
        replaced = place.replaced if is_set_again else self.get(*path)
        self.put(path, value, Place(flag, Path.cwd(), overridden=True, replaced=replaced))

    def graft(self, path: KeyPath, source: "Document", at: KeyPath = ()) -> None:
        """Copy the value at `at` in another document to `path` in this one, with its places."""
        value, places = copy.deepcopy(source.get(*at)), source._places_below(at)
        self.put(path, value, places[()])
        self.places |= {(*path, *below): place for below, place in places.items()}

    def below(self, *path: str | int) -> "Document":
        """Return a copy of the mapping at a path, as a document of its own."""
        value = self.get(*path)
        data = copy.deepcopy(value) if isinstance(value, dict) else {}
        return Document(data, self._places_below(path))

    def rename(self, parent: KeyPath, old: str, new: str) -> None:
        """Rename a key of the mapping at `parent`, and keep its places."""
        mapping = self.get(*parent)
        mapping[new] = mapping.pop(old)
        moved = self._places_below((*parent, old))
        self.places |= {(*parent, new, *below): place for below, place in moved.items()}

    def _places_below(self, path: KeyPath) -> dict[KeyPath, Place]:
        """Return the place of each key at or below `path`, by its path from there."""
        places: dict[KeyPath, Place] = {(): self.place(*path)}
        value = self.get(*path)
        if isinstance(value, dict | list):
            for key in value if isinstance(value, dict) else range(len(value)):
                inner = self._places_below((*path, key))
                places |= {(key, *below): place for below, place in inner.items()}
        return places
