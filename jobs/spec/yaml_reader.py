"""Read YAML into a Document, in which each scalar stays the text that was typed.

ruamel parses and composes the file. We build the values ourselves, because its constructors turn
`010` into a number, forget the line numbers, and put no limit on what aliases expand to.
"""

import functools
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from jobs.findings import Findings, RefusedError, refusal
from jobs.spec._lookalikes import Lookalikes
from jobs.spec.document import Document, KeyPath, Literal, Place, Unquoted
from jobs.spec.text import decode

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 10_000
MAX_EXPANDED_CHARACTERS = 4 * MAX_BYTES
_STANDARD_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|map|seq)")

_Entries = dict[str, tuple[Node, Node]]  # a mapping's keys and values, by the text of each key


def read_document(
    file: Path, findings: Findings, label: str | None = None, *, example: str = "command"
) -> Document:
    """Read a YAML file that holds a mapping. Findings call it `label`, or else by its path.

    `example` is a key to suggest if the file has none.
    """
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
        line = error.object.count(b"\n", 0, error.start) + 1
        raise refusal(
            f"{label}:{line}", "This line is neither UTF-8 nor UTF-16. Save the file as UTF-8."
        ) from None
    reader = _Reader(text, label, file.absolute().parent, findings)
    value = reader.read()
    if not isinstance(value, dict):
        raise refusal(
            label, f"The file holds no keys. Write `key: value` lines, such as `{example}:`."
        )
    return Document(value, reader.places)


def read_value(text: str, label: str, findings: Findings) -> Any:
    """Read a mapping or a list that was typed on the command line."""
    return _Reader(text, label, Path(), findings, numbered=False).read()


class _Reader:
    """Reads one YAML text into plain values, and records the place of each key."""

    def __init__(
        self, text: str, label: str, folder: Path, findings: Findings, *, numbered: bool = True
    ) -> None:
        self.places: dict[KeyPath, Place] = {(): Place(label, folder)}
        self._text, self._label, self._folder, self._numbered = text, label, folder, numbered
        self._lines, self._findings = text.split("\n"), findings
        self._values = self._characters = 0  # so far, with the aliases expanded
        self.lookalikes = Lookalikes(text)

    def read(self) -> Any:
        """Return the value of the text's one document, or None if it is empty."""
        yaml = YAML(typ="safe", pure=True)
        yaml.Composer = functools.partial(_CheckingComposer, reader=self)  # type: ignore[assignment]
        try:
            documents = [node for node in yaml.compose_all(self._text) if node.value is not None]
        except YAMLError as error:
            raise self._syntax_error(error) from None
        except (ValueError, OverflowError, AssertionError) as error:  # a bad \U escape or %YAML
            raise refusal(self._label, f"This isn't valid YAML ({error}). Fix it.") from None
        self._refuse_lookalike()
        if len(documents) > 1:
            raise self.refusal_at(
                _line(documents[1]),
                "A second document starts here. A file may have only one, so remove the `---` "
                "or the second document.",
            )
        return self._expand(documents[0], (), _line(documents[0])) if documents else None

    def refuse_duplicate(self, key: Node, first: Node) -> None:
        self._findings.refuse(
            self._where(_line(key)),
            f"'{key.value}' is given twice, here and on line {_line(first)}. Keep one.",
        )

    def _where(self, line: int) -> str:
        return f"{self._label}:{line}" if self._numbered else self._label

    def refusal_at(self, line: int, message: str) -> RefusedError:
        return refusal(self._where(line), message)

    def _refuse_lookalike(self, error_line: int | None = None) -> None:
        """Raise a refusal if a character that only looks like a space stands in for one."""
        found = self.lookalikes.first_misplaced(error_line)
        if found:
            line, name = found
            raise self.refusal_at(
                line, f"This line has {name} where YAML needs a space. Retype its spaces."
            ) from None

    def _syntax_error(self, error: Any) -> RefusedError:
        """Return a refusal that names the likeliest cause of one of ruamel's errors."""
        if hasattr(error, "position"):  # This is a ReaderError, which is about one character.
            line = self._text.count("\n", 0, error.position) + 1
            return self.refusal_at(line, "This line has a control character. Remove it.")
        line = error.problem_mark.line + 1
        if error.context_mark and "while scanning" in error.context:
            line = error.context_mark.line + 1  # where the unclosed thing began
        self._refuse_lookalike(error_line=line)
        text = self._lines[min(line, len(self._lines)) - 1]
        if text.lstrip(" ").startswith("\t"):
            return self.refusal_at(line, "This line is indented with a tab. Use spaces.")
        if "'\\t'" in error.problem:
            return self.refusal_at(line, "This line has a tab where YAML needs a space. Retype it.")
        if text.startswith("```"):
            return self.refusal_at(line, "This line is a Markdown fence. Remove it.")
        return self.refusal_at(
            line,
            f"This isn't valid YAML: {error.problem}. Check the indentation, and quote values "
            "that hold `: `, ` #`, a backslash or a leading symbol in single quotes.",
        )

    def check_size(self, line: int, depth: int, values: int) -> None:
        """Raise a refusal if the nesting, the number of values or the text is past its limit."""
        if depth > MAX_DEPTH:
            raise self.refusal_at(line, f"This is nested over {MAX_DEPTH} levels deep. Flatten it.")
        if values > MAX_VALUES or self._characters > MAX_EXPANDED_CHARACTERS:
            raise self.refusal_at(
                line,
                f"With its aliases expanded, the file has over {MAX_VALUES:,} values or "
                f"{MAX_EXPANDED_CHARACTERS // 1024} KiB of text. Move data out of it.",
            )

    def _expand(self, node: Node, path: KeyPath, line: int) -> Any:
        """Return a node's value with a copy in place of each alias, and record its places."""
        self._values += 1
        self._characters += len(node.value) if isinstance(node.value, str) else 0
        self.check_size(line, len(path), self._values)
        is_literal = self._numbered and isinstance(node.value, Unquoted)
        literals = (Literal(str(node.value), path, self._where(line)),) if is_literal else ()
        place = Place(self._label, self._folder, line=line, lines=self._lines, literals=literals)
        self.places.setdefault(path, place)
        if isinstance(node, MappingNode):
            return {
                str(key.value): self._expand(value, (*path, str(key.value)), _line(key))
                for key, value in node.value
            }
        if isinstance(node, SequenceNode):
            return [
                self._expand(item, (*path, index), _line(item))
                for index, item in enumerate(node.value)
            ]
        return node.value


class _CheckingComposer(Composer):
    """ruamel's composer, with our limits applied while it reads, and with `<<` keys merged."""

    def __init__(self, loader: YAML, reader: _Reader) -> None:
        super().__init__(loader)
        self._reader = reader
        self._nesting = self._values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Check the next event, and compose its node. ruamel calls this for every node."""
        event = self.parser.peek_event()
        self._values += 1
        self._reader.check_size(_line(event), self._nesting, self._values)
        if isinstance(event, AliasEvent):
            self._check_alias(event)
            return super().compose_node(parent, index)
        if event.tag and not _STANDARD_TAG.fullmatch(str(event.tag)):
            raise self._reader.refusal_at(
                _line(event), f"{event.tag} is read as a YAML tag. Quote it if it is text."
            )
        self.anchors.pop(event.anchor, None)  # YAML lets a name be reused, but ruamel would warn.
        self._nesting += 1
        node = super().compose_node(parent, index)
        self._nesting -= 1
        if isinstance(node, ScalarNode):
            node.value = self._text_as_typed(event)
            is_key = isinstance(parent, MappingNode) and index is None
            if not is_key:
                self._reader.lookalikes.allow_in(event)
        elif isinstance(node, MappingNode):
            node.value = list(self._merged_entries(node).values())
        return node

    def _check_alias(self, event: Any) -> None:
        """Refuse an alias that has no anchor, or that stands inside its own anchor."""
        anchored = self.anchors.get(event.anchor)
        if anchored is None or anchored.end_mark is None:
            raise self._reader.refusal_at(
                _line(event),
                f"*{event.anchor} is read as a YAML alias, but no complete anchor &{event.anchor} "
                "comes before it. Quote it if it is text.",
            )

    def _text_as_typed(self, event: Any) -> str | None:
        """Return a scalar's text, which is `Unquoted` if it had no quotes and None if blank."""
        try:
            # JSON writes a character outside the first plane as two escapes.
            text: str = event.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise self._reader.refusal_at(
                _line(event), "This value has an escape that isn't a valid character. Remove it."
            )
        if event.style or str(event.tag).endswith(":str"):
            return text
        return Unquoted(text) if text else None

    def _merged_entries(self, mapping: MappingNode) -> _Entries:
        """Return a mapping's entries, with those that `<<` brings in and with no key twice."""
        own: _Entries = {}
        merged: _Entries = {}
        for key, value in mapping.value:
            if not isinstance(key.value, str):
                raise self._reader.refusal_at(
                    _line(key), "A key must be text. Quote a value that starts with {."
                )
            if key.value == "<<":
                merged = self._entries_to_merge(value, _line(key)) | merged
            elif key.value in own:
                self._reader.refuse_duplicate(key, first=own[key.value][0])
            else:
                own[key.value] = key, value
        return merged | own

    def _entries_to_merge(self, node: Node, line: int) -> _Entries:
        """Return the entries of a mapping, or of a list of them, in which the first one wins."""
        merged: _Entries = {}
        for source in node.value if isinstance(node, SequenceNode) else [node]:
            if not isinstance(source, MappingNode):
                raise self._reader.refusal_at(line, "`<<` merges mappings only. Point it at one.")
            self._values += len(source.value)
            self._reader.check_size(line, 0, self._values)
            merged = {key.value: (key, value) for key, value in source.value} | merged
        return merged


def _line(node_or_event: Any) -> int:
    return int(node_or_event.start_mark.line) + 1
