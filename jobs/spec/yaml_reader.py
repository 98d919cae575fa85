"""YAML to a Document, built from the parser's events.

A ready-made loader would turn `010` into 8 and `no` into False, let the last of two equal keys
win, and expand aliases without limit. Here every scalar stays the text that was typed.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from jobs.findings import Findings, RefusedError, refusal
from jobs.spec.document import Document, KeyPath, Place, Unquoted
from jobs.spec.text import FALSE_SPACES, decode

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 10_000
MAX_EXPANDED_CHARACTERS = 4 * MAX_BYTES
_STANDARD_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|map|seq)")
# Text copied from a web page has these where YAML needs a space: in an indent, or after a key.
_FALSE_SPACE = re.compile(rf"^ *(- |[\w$]+:)?{FALSE_SPACES}", re.MULTILINE)


@dataclass(frozen=True)
class _Node:
    line: int
    value: "str | list[_Node] | dict[str, _Node] | None"


def read_document(file: Path, findings: Findings, label: str | None = None) -> Document:
    label = label or str(file)
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise refusal(label, f"Can't read this file ({error.strerror}). Check the path.") from None
    if len(data) > MAX_BYTES:
        raise refusal(
            label, f"The file is over {MAX_BYTES // 1024} KiB. Move data and scripts out of it."
        )
    try:
        text = decode(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise refusal(
            f"{label}:{line}", "This line is neither UTF-8 nor UTF-16. Save the file as UTF-8."
        ) from None
    reader = _Reader(text, label, file.absolute().parent, findings)
    value = reader.read()
    if not isinstance(value, dict):
        raise refusal(
            label, "The file holds no keys. Write `key: value` lines, such as `command:`."
        )
    return Document(value, reader.places)


def read_value(text: str, label: str, findings: Findings) -> Any:
    """A mapping or a list typed on the command line."""
    return _Reader(text, label, Path(), findings, numbered=False).read()


class _Reader:
    def __init__(
        self, text: str, label: str, folder: Path, findings: Findings, *, numbered: bool = True
    ) -> None:
        self.places: dict[KeyPath, Place] = {(): Place(label, folder)}
        self._text, self._label, self._folder, self._numbered = text, label, folder, numbered
        self._lines, self._findings = text.split("\n"), findings
        self._anchors: dict[str, _Node] = {}
        self._parsed = self._expanded = self._characters = 0

    def read(self) -> Any:
        if found := _FALSE_SPACE.search(self._text):
            line = self._text.count("\n", 0, found.start()) + 1
            raise self._refusal(line, "This line has a no-break space. Retype its spaces.")
        self._events: Iterator[Any] = YAML(typ="safe", pure=True).parse(self._text)
        try:
            starts = (e for e in self._events if isinstance(e, events.DocumentStartEvent))
            nodes = (self._compose(next(self._events), 0) for _ in starts)
            documents = [node for node in nodes if node.value is not None]
        except YAMLError as error:
            raise self._syntax_error(error) from None
        except (ValueError, OverflowError, AssertionError) as error:  # a bad \U escape or %YAML
            raise refusal(self._label, f"This isn't valid YAML ({error}).") from None
        if len(documents) > 1:
            raise self._refusal(documents[1].line, "A second document starts here. Keep to one.")
        return self._expand(documents[0], ()) if documents else None

    def _where(self, line: int) -> str:
        return f"{self._label}:{line}" if self._numbered else self._label

    def _refusal(self, line: int, message: str) -> RefusedError:
        return refusal(self._where(line), message)

    def _syntax_error(self, error: Any) -> RefusedError:
        if hasattr(error, "position"):  # the reader's, about one character
            line = self._text.count("\n", 0, error.position) + 1
            return self._refusal(line, "This line has a control character. Remove it.")
        line = error.problem_mark.line + 1
        if error.context_mark and "while scanning" in error.context:
            line = error.context_mark.line + 1  # where the unclosed thing began
        text = self._lines[min(line, len(self._lines)) - 1]
        if text.lstrip(" ").startswith("\t"):
            return self._refusal(line, "This line is indented with a tab. Use spaces.")
        if text.startswith("```"):
            return self._refusal(line, "This line is a Markdown fence. Remove it.")
        return self._refusal(
            line,
            f"This isn't valid YAML: {error.problem}. Check the indentation, and quote values "
            "that hold `: `, ` #`, a backslash or a leading symbol in single quotes.",
        )

    def _check_size(self, line: int, depth: int, values: int) -> None:
        if depth > MAX_DEPTH:
            raise self._refusal(line, f"This is nested over {MAX_DEPTH} levels deep. Flatten it.")
        if values > MAX_VALUES or self._characters > MAX_EXPANDED_CHARACTERS:
            raise self._refusal(
                line,
                f"With its aliases expanded, the file has over {MAX_VALUES:,} values or "
                f"{MAX_EXPANDED_CHARACTERS // 1024} KiB of text. Move data out of it.",
            )

    def _compose(self, event: Any, depth: int) -> _Node:
        line = event.start_mark.line + 1
        self._parsed += 1
        self._check_size(line, depth, self._parsed)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refusal(
                    line, f"No anchor before *{event.anchor} is complete. Quote it if it is text."
                )
            return self._anchors[event.anchor]
        if event.tag and not _STANDARD_TAG.fullmatch(str(event.tag)):
            raise self._refusal(line, f"{event.tag} is read as a YAML tag. Quote it if it is text.")
        if isinstance(event, events.ScalarEvent):
            node = _Node(line, self._scalar(event, line))
        elif isinstance(event, events.SequenceStartEvent):
            node = _Node(line, list(self._children(depth)))
        else:
            node = _Node(line, self._mapping(depth))
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: Any, line: int) -> str | None:
        try:
            # JSON writes a character outside the first plane as two escapes.
            text: str = event.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise self._refusal(line, "This value has an escape that is no character. Remove it.")
        if event.style or str(event.tag).endswith(":str"):
            return text
        return Unquoted(text) if text else None

    def _children(self, depth: int) -> Iterator[_Node]:
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            yield self._compose(event, depth + 1)

    def _mapping(self, depth: int) -> dict[str, _Node]:
        own: dict[str, _Node] = {}
        merged: dict[str, _Node] = {}
        children = self._children(depth)
        for key, child in zip(children, children, strict=False):
            if not isinstance(key.value, str):
                raise self._refusal(
                    key.line, "A key must be text. Quote a value that starts with {."
                )
            if key.value == "<<":
                merged = self._merge_sources(child, key.line) | merged
            elif key.value in own:
                self._findings.refuse(
                    self._where(key.line),
                    f"'{key.value}' is given twice, here and on line {own[key.value].line}. "
                    "Keep one.",
                )
            else:
                own[str(key.value)] = _Node(key.line, child.value)
        return merged | own

    def _merge_sources(self, node: _Node, line: int) -> dict[str, _Node]:
        merged: dict[str, _Node] = {}
        for source in node.value if isinstance(node.value, list) else [node]:
            if not isinstance(source.value, dict):
                raise self._refusal(line, "`<<` merges mappings only. Point it at one.")
            self._parsed += len(source.value)
            self._check_size(line, 0, self._parsed)
            merged = source.value | merged
        return merged

    def _expand(self, node: _Node, path: KeyPath) -> Any:
        self._expanded += 1
        self._characters += len(node.value) if isinstance(node.value, str) else 0
        self._check_size(node.line, len(path), self._expanded)
        place = Place(self._label, self._folder, line=node.line, lines=self._lines)
        self.places.setdefault(path, place)
        if isinstance(node.value, dict):
            return {key: self._expand(child, (*path, key)) for key, child in node.value.items()}
        if isinstance(node.value, list):
            return [self._expand(child, (*path, index)) for index, child in enumerate(node.value)]
        return node.value
