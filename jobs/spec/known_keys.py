"""Check a document against the keys that Azure ML knows, without importing its SDK.

`tools/generate_known_keys.py` writes the table of keys from the SDK's schemas.
"""

import contextlib
import functools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jobs.findings import Findings, nearest
from jobs.spec.document import NULLS, Document, KeyPath, Unquoted, dotted

TABLE_FILE = Path(__file__).with_suffix(".json")
AZURE_ONLY_SHAPE = "passed"  # the table's entry for the jobs that only Azure runs

# The forms that a value may take: fixed `keys`, a mapping of `values`, a list of `items`, `text`,
# a `typed` number or boolean, or `any`. A `read_only` key is one that only the service writes.
# A step or a component is checked `later`, as a document of its own.
Shape = dict[str, Any]
_VERBATIM = (("inputs",), ("environment_variables",), ("trial", "environment_variables"))
_FORMS = {"keys": "a mapping", "values": "a mapping", "items": "a list"}
_FORMS |= {"text": "a single value", "typed": "a single value"}
_COMPONENT_KEYS = ("optional", "default")
_JOB_SHAPES = ("command", "sweep", "pipeline", "command_step", "sweep_step")
# Azure has these somewhere, but they are too common as words to say that one belongs there.
_NO_HINT = (
    "address",
    "auto_delete_setting",
    "datastore",
    "id",
    "inference_config",
    "path",
    "port",
    "value",
    "version",
)
# These replace a refused key's value, so that the checks which need a whole job can go on.
PLACEHOLDERS: dict[str, Any] = {
    "command": "true",
    "environment": {"image": "none"},
    "distribution": {"type": "pytorch"},
    "sampling_algorithm": "random",
    "search_space": {"none": {"type": "choice", "values": ["0"]}},
    "objective": {"goal": "minimize", "primary_metric": "none"},
    "limits": {"max_total_trials": 1},
}


@functools.cache
def _table() -> dict[str, Shape]:
    table: dict[str, Shape] = json.loads(TABLE_FILE.read_bytes())
    return table


def takes_collection(path: KeyPath) -> bool:
    """Return whether this key of some kind of job may be a mapping or a list."""
    shapes = _shapes_at(path, _table().values())
    return any(shape.keys() & {"keys", "values", "items", "later"} for shape in shapes)


def is_job_key(path: KeyPath) -> bool:
    """Return whether Azure knows this key in some kind of job."""
    return bool(_shapes_at(path, (_table()[kind] for kind in _JOB_SHAPES)))


def _shapes_at(path: KeyPath, tops: Iterable[Shape]) -> list[Shape]:
    """Return the shapes that a key has in each of these kinds of document."""
    shapes = list(tops)
    for key in path:
        children = [_child(shape, key) for shape in shapes]
        shapes = [child for child in children if child]
    return shapes


def conform(document: Document, findings: Findings, kind: str) -> None:
    """Report a document's unknown keys and wrongly formed values, and remove them from it.

    `kind` is an entry in the table, such as "command" or "sweep_step".
    """
    # The SDK accepts any key in a component, and in a step that has one.
    has_component = any(document.get(key) is not None for key in ("component", "trial"))
    is_open = kind.endswith("_component") or (kind.endswith("_step") and has_component)
    _Conformer(document, _table()[kind], findings, is_open).conform((), _table()[kind])


def _child(shape: Shape, key: str | int) -> Shape | None:
    """Return the shape of a key or an item inside `shape`, or None if it can't have that."""
    if "any" in shape:
        return shape
    child: Shape | None
    if isinstance(key, int):
        child = shape.get("items")
    else:
        child = shape.get("values") or shape.get("keys", {}).get(key)
    return child


class _Conformer:
    """Walks a document and its shape together."""

    def __init__(self, document: Document, top: Shape, findings: Findings, is_open: bool) -> None:
        self._document, self._top, self._findings = document, top, findings
        self._is_open = is_open  # whether an unknown key at the top is only a warning

    def conform(self, path: KeyPath, shape: Shape) -> Any:
        """Check the value at a path, and return what should stand there."""
        document = self._document
        value = document.get(*path)
        # The job's own program gets these, so they stay as typed whatever they look like.
        verbatim = path[:-1] in _VERBATIM
        if value is None or (isinstance(value, Unquoted) and value in NULLS and not verbatim):
            return None
        if "later" in shape:
            return value
        form = _FORMS[{"dict": "keys", "list": "items"}.get(type(value).__name__, "text")]
        allowed = sorted({_FORMS[name] for name in shape if name in _FORMS})
        if form not in allowed and "any" not in shape:
            remedy = "Quote it if it is text."
            if "values" in shape:
                remedy = "Write a `name: value` line for each entry."
            elif "keys" in shape and "text" not in shape:
                remedy = f"Its keys are {', '.join(_writable(shape))}."
            self._findings.refuse(
                document.where(*path),
                f"{dotted(path)} is {form}, but must be {' or '.join(allowed)}. {remedy}",
            )
            return PLACEHOLDERS.get(dotted(path))
        if isinstance(value, list):
            for index in range(len(value)):
                value[index] = self.conform((*path, index), _child(shape, index) or {})
        elif isinstance(value, dict):
            for key in [key for key in value if _child(shape, key) is None]:
                self._report_unknown(path, key, shape)
            for key in list(value):
                child = _child(shape, key) or {"any": True}
                if child.keys() == {"read_only"}:  # `az ml job show` prints such keys.
                    del value[key]
                else:
                    value[key] = self.conform((*path, key), child)
        elif isinstance(value, str) and not verbatim:
            # A conda file's `True` must not become `true`.
            is_text = "text" in shape or ("conda_file" in path and value != value.lower())
            return str(value) if is_text else as_typed(value)
        return value

    def _report_unknown(self, path: KeyPath, key: str, shape: Shape) -> None:
        """Report an unknown key, then rename or drop it, so that a typo is reported once."""
        document = self._document
        mapping, where = document.get(*path), document.where(*path, key)
        # A key that is allowed in just one other place is misplaced, rather than misspelt.
        paths = list(_paths_to(key, self._top)) if len(path) <= 1 else []
        match = None if len(paths) == 1 else nearest(key, _writable(shape))
        if not path and key in document.names("inputs"):
            match, remedy = None, f"Did you mean 'inputs.{key}'?"
        elif match:
            remedy = f"Did you mean '{match}'?"
        elif len(paths) == 1:
            parent = dotted(paths[0][:-1])
            place = f"under {parent}" if parent else f"beside {dotted(path)}, not under it"
            remedy = f"It belongs {place}."
        elif key == "is_deterministic":
            remedy = (
                "Only a component has this key. Put it in the step's component, beside the command."
            )
        elif path[:1] == ("inputs",) and key in _COMPONENT_KEYS:
            remedy = (
                "Only a component's inputs have this key. In a job, give the input its value, or "
                "omit the input and wrap its part of the command in $[[...]]."
            )
        else:
            remedy = f"The keys here are {', '.join(_writable(shape))}."
        message = f"Unknown key '{dotted((*path, key))}'. {remedy}"
        if path == ("settings",):  # Azure has undocumented settings, and ignores unknown ones.
            self._findings.warn(where, message)
            return
        if self._is_open and not path and not document.place(key).overridden:
            self._findings.warn(where, f"Unknown key '{key}', which is left out. {remedy}")
            del mapping[key]
            return
        self._findings.refuse(where, message)
        if match and match not in mapping:
            document.rename(path, key, match)
        else:
            del mapping[key]


def as_typed(text: str) -> str | int | float | bool:
    """Return unquoted text as a boolean, or as a number if that prints as the same text."""
    if isinstance(text, Unquoted):
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                number = kind(text)
                if repr(number) == text and text[-1].isdigit():
                    return number
    return str(text)


def _writable(shape: Shape) -> list[str]:
    """Return the keys of a shape that a user may write."""
    keys = shape.get("keys", {})
    return [
        key for key, child in keys.items() if child.keys() != {"read_only"} and key != "$schema"
    ]


def _paths_to(key: str, shape: Shape, path: KeyPath = ()) -> Iterator[KeyPath]:
    """Yield each path in a shape at which a key of this name is allowed."""
    if key in _NO_HINT or (path and path[-1] in _NO_HINT):
        return
    if key in _writable(shape):
        yield (*path, key)
    for name, child in shape.get("keys", {}).items():
        yield from _paths_to(key, child, (*path, name))
