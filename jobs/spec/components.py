"""Join a step to its component: inherit the component's keys, and check the step against it.

A port is an input or an output as the component declares it, with a type and perhaps a default.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from jobs.findings import Findings, nearest, suggest
from jobs.spec._sdk_reading import read_as_sdk
from jobs.spec.document import NULLS, Document, KeyPath, Unquoted
from jobs.spec.job import UNBOUND, is_remote
from jobs.spec.known_keys import conform
from jobs.spec.paths import label_of, locate
from jobs.spec.yaml_reader import read_document

_LITERAL_TYPES = ("string", "integer", "number", "boolean")
_INHERITED_KEYS = ("command", "code", "environment", "environment_variables", "queue_settings")
_MERGED_KEYS = ("resources", "distribution")
_FLAG = TypeAdapter(bool)
_EXAMPLES = {"integer": "a whole number", "number": "a number", "boolean": "true or false"}


class ComponentFiles:
    """Reads components' files, each of them once however many steps use it."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._read: dict[Path, Document] = {}

    def component_of(self, node: Document, key: str) -> Document | None:
        """Return the component that a key holds or names, or report it and return None."""
        given = node.get(key)
        if isinstance(given, dict):
            return node.below(key)
        if not isinstance(given, str):
            self._findings.refuse(
                node.where(key), f"{key} is missing. Name a file, as in `{key}: ./train.yml`."
            )
            return None
        file = locate(node, (key,), given, self._findings)
        return self.read(file) if file else None

    def read(self, file: Path) -> Document:
        """Return a copy of what a component's file holds."""
        if file not in self._read:
            self._read[file] = read_document(file, self._findings, label_of(file))
        return self._read[file].below()

    def join(self, node: Document, written: Document, key: str, shape: str) -> Document | None:
        """Read a step's component, check its keys, and connect the step's inputs and outputs."""
        component = self.component_of(node, key)
        if component:
            del node.data[key]
            conform(component, self._findings, shape)
            connect_ports(node, written, component, self._findings)
        return component


def is_registered(component: object) -> bool:
    """Return whether a step's `component` names one in Azure, rather than a local file."""
    return isinstance(component, str) and is_remote(component)


def read_flag(document: Document, key: str, findings: Findings, *, default: bool) -> bool:
    """Return a key's value as a boolean. If it isn't one, report it and return the default."""
    given = document.get(key)
    if given is None:
        return default
    try:
        return _FLAG.validate_python(given)
    except ValidationError:
        findings.refuse(document.where(key), f"{key} is '{given}'. Give true or false.")
        return default


def inherit_keys(node: Document, component: Document) -> None:
    """Copy to a step the keys that its component has and that it doesn't set itself."""
    for key in (*_INHERITED_KEYS, "additional_includes"):
        if node.get(key) is None and component.get(key) is not None:
            node.graft((key,), component, (key,))
    for key in _MERGED_KEYS:
        types = (each.get(key, "type") for each in (node, component))
        if len({str(each).lower() for each in types if each}) > 1:
            continue  # The step has another type of distribution, which takes other keys.
        for name in component.names(key):
            if node.get(key, name) is None:
                node.graft((key, name), component, (key, name))


def connect_ports(
    node: Document, written: Document, component: Document, findings: Findings
) -> None:
    """Check a step's inputs and outputs against its component's, and fill in the defaults.

    `written` is the step before its bindings were filled in. It still knows the line of each one.
    The SDK checks only that required inputs are there, so any other misfit is a warning.
    """
    for section in ("inputs", "outputs"):
        declared = component.names(section)
        for name in node.names(section):
            if name not in declared:
                _report_undeclared(written, section, name, declared, findings)
                del node.data[section][name]
    swept = node.names("search_space")
    for name in component.names("inputs"):
        connect = _connect_swept if name in swept else _connect_input
        connect(node, name, component.below("inputs", name), findings)
    for name in component.names("outputs"):
        if node.get("outputs", name) is None:
            node.put(("outputs", name), {}, component.place("outputs", name))
        _inherit_settings(node, ("outputs", name), component.below("outputs", name))


def _report_undeclared(
    step: Document, section: str, name: str, declared: list[str], findings: Findings
) -> None:
    """Report an input or an output that the component lacks, which the SDK drops in silence."""
    place, cause = step.place(section, name), f"The component has no {section[:-1]} '{name}'"
    remedy = suggest(name, declared, f"It has: {', '.join(declared) or 'none'}.")
    if place.overridden and place.replaced is None and nearest(name, declared):  # a flag's typo
        findings.refuse(place.label, f"{cause}. {remedy}")
    else:
        findings.warn(place.label, f"{cause}, so it is left out. {remedy}")


def _connect_swept(node: Document, name: str, port: Document, findings: Findings) -> None:
    """Check that the values which a sweep draws for an input fit its port."""
    at, kind = ("search_space", name), str(port.get("type")).lower()
    for path, value in node.texts(*at, "values"):
        problem = _problem_with(value, kind, port)
        is_nested = len(path) != len(at) + 2  # A choice may be a search space of its own.
        _note_on_literals(node, path, port_type=kind)
        if problem and not is_nested:
            findings.warn(node.where(*path), f"Input '{name}' {problem} ({port.where()}).")
    drawn = str(node.get(*at, "type")).lower()
    if kind == "integer" and drawn in ("uniform", "loguniform", "normal", "lognormal"):
        findings.warn(
            node.where(*at),
            f"Input '{name}' is an integer ({port.where()}), but {drawn} draws fractions. Use "
            f"q{drawn} instead.",
        )
    if node.get("inputs", name) is not None:
        findings.warn(
            node.where("inputs", name),
            f"'{name}' is both an input and in the search space, so the input's value is ignored. "
            "Keep one.",
        )
        del node.data["inputs"][name]


def _connect_input(node: Document, name: str, port: Document, findings: Findings) -> None:
    """Give an input its port's default if it has no value, and check that the value fits."""
    at, kind = ("inputs", name), str(port.get("type")).lower()
    value = node.get(*at)
    if isinstance(value, dict) and value.keys() == {"value"}:
        value = value["value"]
    if value is None or (isinstance(value, Unquoted) and value in NULLS and kind != "string"):
        value = port.get("default")
        place = node.place(*at) if value is None else port.place("default")
        if value is None and not read_flag(port, "optional", findings, default=False):
            findings.refuse(
                place.label,
                f"The component needs the input '{name}' ({port.where()}). Give it a value.",
            )
            value = UNBOUND
        node.put(at, value, place)
        _note_on_literals(node, at, default_of=kind)
    if value in (None, UNBOUND):
        return
    if kind in _LITERAL_TYPES:
        _note_on_literals(node, at, port_type=kind)
        problem = _problem_with(value, kind, port)
        if problem:
            findings.warn(node.where(*at), f"Input '{name}' {problem} ({port.where()}).")
        return
    if isinstance(value, str):  # A port's default or a --set may give data as a bare path.
        node.put((*at, "path"), value, node.place(*at))
    _inherit_settings(node, at, port)


def _note_on_literals(node: Document, at: KeyPath, **facts: Any) -> None:
    """Record a port's type with the literals of a value, since it decides what the SDK sends."""
    place = node.place(*at)
    literals = tuple(replace(each, **facts) for each in place.literals)
    node.places[at] = replace(place, literals=literals)


def _inherit_settings(node: Document, at: tuple[str, str], port: Document) -> None:
    """Copy a port's `type` and `mode` to a step's input or output that doesn't set them."""
    for key in ("type", "mode"):
        # The legacy type `path` is a file or a folder.
        is_given = port.get(key) not in (None, "path", *_LITERAL_TYPES)
        if is_given and isinstance(node.get(*at), dict) and node.get(*at, key) is None:
            node.graft((*at, key), port, (key,))


def _problem_with(value: object, kind: str, port: Document) -> str | None:
    """Return what is wrong with a literal's value, as the end of a sentence, or None."""
    if not isinstance(value, str):
        return f"is data, but the component takes a {kind}. Give it a value"
    choices = port.get("enum")
    number = _number(value) if kind in ("integer", "number") else None
    if choices and value not in choices and (number is None or number not in map(_number, choices)):
        listed = ", ".join(map(str, choices))
        return f"is '{value[:60]}', which the component doesn't list. Use one of {listed}"
    is_boolean = value.lower() in ("true", "false") or isinstance(read_as_sdk(value), bool)
    if kind not in _EXAMPLES or (kind == "boolean" and is_boolean):
        return None
    if number is None or (kind == "integer" and not value.lstrip("+-").isdecimal()):
        return f"is '{value[:60]}', which isn't a valid {kind}. Give {_EXAMPLES[kind]}"
    least, most = _number(port.get("min")), _number(port.get("max"))
    if least is not None and number < least:
        return f"is {value}. Make it {port.get('min')} or more"
    if most is not None and number > most:
        return f"is {value}. Make it {port.get('max')} or less"
    return None


def _number(text: object) -> float | None:
    try:
        number = float(str(text))
    except ValueError:
        return None
    return None if math.isnan(number) else number
