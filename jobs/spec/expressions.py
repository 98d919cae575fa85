"""`${{inputs.x}}` and `$[[optional pieces]]` in a command."""

import re
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass

_SLOT = re.compile(r"\$\{\{\s*(\w+)\.([^\s{}]+)\s*\}\}")
_OPTIONAL = re.compile(r"\$\[\[((?:(?!\$\[\[).)*?)\]\](?!\])", re.DOTALL)
_TOO_FEW_BRACES = re.compile(r"(?:\$\{|(?<!\$)\{\{) *(?:inputs|outputs)\.\w+ *\}+")


@dataclass(frozen=True)
class Slot:
    section: str  # inputs or outputs, in a valid command
    name: str

    def __str__(self) -> str:
        return f"${{{{{self.section}.{self.name}}}}}"


def slots(text: str) -> list[Slot]:
    return [Slot(*match.groups()) for match in _SLOT.finditer(text)]


def pieces(text: str) -> Iterator[Slot | str]:
    """The slots and the text between them, in order."""
    start = 0
    for match in _SLOT.finditer(text):
        yield from filter(None, [text[start : match.start()], Slot(*match.groups())])
        start = match.end()
    yield from filter(None, [text[start:]])


def substitute(text: str, fill: Callable[[Slot], str]) -> str:
    """Fill the slots in one pass, so that a value which looks like a slot stays as it is."""
    return _SLOT.sub(lambda match: fill(Slot(*match.groups())), text)


def resolve_optional(command: str, set_inputs: Container[str]) -> str:
    """Keep each `$[[...]]` piece whose inputs all have values, and drop the others."""

    def resolve(match: re.Match[str]) -> str:
        needed = [slot.name for slot in slots(match[1]) if slot.section == "inputs"]
        return match[1] if all(name in set_inputs for name in needed) else ""

    return _OPTIONAL.sub(resolve, command)


def malformed(command: str) -> Iterator[str]:
    """The pieces that open like an expression but aren't one."""
    for rest, opener in ((_SLOT.sub("", command), "${{"), (_OPTIONAL.sub("", command), "$[[")):
        for match in re.finditer(re.escape(opener) + r" *[^\s]{0,40}", rest):
            yield match[0]
    yield from _TOO_FEW_BRACES.findall(_SLOT.sub("", command))
