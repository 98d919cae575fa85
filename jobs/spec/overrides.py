"""Apply `--set KEY=VALUE`, which is spelt as in `az ml`."""

import re
from collections.abc import Iterable
from typing import Any

from jobs.findings import Findings, RefusedError, refusal, suggest
from jobs.spec.document import NULLS, Document, KeyPath, Unquoted, dotted
from jobs.spec.known_keys import takes_collection
from jobs.spec.yaml_reader import MAX_DEPTH, read_value

# The names under these keys may have dots of their own.
_FREE_FORM = re.compile(
    r"((?:jobs\.\w+\.)?(?:trial\.)?(?:environment_variables|properties|tags))\.(.+)"
)
_SEGMENT = re.compile(r"([^.\[\]]+)((?:\[\d{1,6}\])*)")


def parse_override(pair: str) -> tuple[KeyPath, str]:
    """Split `KEY=VALUE` into the key's path and the value's text."""
    key, equals, text = pair.partition("=")
    if not equals:
        raise refusal("--set", f"'{pair}' has no value. Write KEY=VALUE, as in inputs.epochs=3.")
    free_form = _FREE_FORM.fullmatch(key.strip())
    if free_form:
        return (*free_form[1].split("."), free_form[2]), text
    path: list[str | int] = []
    for segment in key.strip().split("."):
        match = _SEGMENT.fullmatch(segment)
        if not match:
            raise refusal(
                "--set", f"'{key}' isn't a valid key. Join names with dots, as in inputs.epochs."
            )
        path += [match[1], *map(int, re.findall(r"\d+", match[2]))]
    if len(path) > MAX_DEPTH:
        raise refusal("--set", f"A key is nested over {MAX_DEPTH} levels deep. Check it.")
    return tuple(path), text


def apply_overrides(document: Document, pairs: Iterable[str], findings: Findings) -> None:
    """Set each `KEY=VALUE` in the document, and report those that can't be applied."""
    for pair in pairs:
        try:
            _apply(document, *parse_override(pair), findings)
        except RefusedError as refused:
            findings.extend(refused.findings)


def _apply(document: Document, path: KeyPath, text: str, findings: Findings) -> None:
    label = f"--set {dotted(path)}"
    try:
        text.encode()
    except UnicodeEncodeError:
        raise refusal(label, "The value isn't UTF-8. Check the terminal's encoding.") from None
    for depth, key in enumerate(path):
        parent = document.get(*path[:depth])
        if isinstance(key, int) and not (isinstance(parent, list) and key < len(parent)):
            raise refusal(label, f"{dotted(path[:depth])} has no item {key}. Set the whole list.")
    steps = document.names("jobs")
    if path[0] == "jobs" and len(path) > 2 and path[1] not in steps:
        remedy = suggest(str(path[1]), steps, f"It has: {', '.join(steps) or 'none'}.")
        raise refusal(label, f"The pipeline has no step '{path[1]}'. {remedy}")
    if _is_input(path) and "path" in document.names(*path) and text not in NULLS:
        path = (*path, "path")  # As a literal, the data would never be mounted.
    document.override(path, _value(path, text, label, findings), label)


def _value(path: KeyPath, text: str, label: str, findings: Findings) -> Any:
    """Read the text as YAML where the key takes a mapping or a list, and else keep it as typed."""
    if text.startswith(("{", "[")) and takes_collection(_in_job(path)) and not _is_input(path):
        return read_value(text, label, findings)
    return Unquoted(text)


def _in_job(path: KeyPath) -> KeyPath:
    """Return a path without the `jobs.STEP` that leads to a pipeline's step."""
    return path[2:] if path[0] == "jobs" and len(path) > 2 else path


def _is_input(path: KeyPath) -> bool:
    return _in_job(path)[:-1] == ("inputs",)
