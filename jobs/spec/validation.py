"""Type a document, and turn pydantic's errors into findings with a line and a remedy."""

import copy
import re
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from jobs.findings import Findings, suggest
from jobs.spec.document import Document, KeyPath, dotted
from jobs.spec.job import Model
from jobs.spec.known_keys import STAND_INS

P = TypeVar("P", bound=Model)

_EXAMPLES = {
    "command": "command: python train.py",
    "environment": "environment: {image: python:3.11}",
    "path": "path: ./data",
    "distribution": "distribution: {type: pytorch}",
    "sampling_algorithm": "sampling_algorithm: random",
    "search_space": "search_space: {lr: {type: uniform, min_value: 0.01, max_value: 0.1}}",
    "objective": "objective: {goal: minimize, primary_metric: loss}",
    "early_termination": "early_termination: {type: median_stopping}",
    "limits": "limits: {max_total_trials: 20}",
}


def validate(model: type[P], document: Document, findings: Findings) -> P:
    """The job. If any finding refuses it, it is good only for finding more."""
    data = copy.deepcopy(document.data)
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False)
    for error in errors:
        path = _path(error)
        findings.refuse(document.where(*path), _message(error, path))
        _patch(data, path)
    try:
        return model.model_validate(data)
    except ValidationError:  # one mistake hid another
        return model.model_validate(STAND_INS | {"rest": {}})


def _path(error: ErrorDetails) -> KeyPath:
    return tuple(key for key in error["loc"] if key not in ("<mapping>", "<text>", "[key]"))


def _patch(data: dict[str, Any], path: KeyPath) -> None:
    section = str(path[0])
    if section in STAND_INS:
        data[section] = STAND_INS[section]
    elif len(path) == 1:
        data.pop(section, None)
    elif section in ("inputs", "outputs") and re.fullmatch(r"[a-zA-Z_]\w*", str(path[1]), re.ASCII):
        data[section][path[1]] = "0" if section == "inputs" else None
    elif isinstance(data.get(section), dict):
        data[section].pop(path[1], None)


def _message(error: ErrorDetails, path: KeyPath) -> str:
    key, value, context = dotted(path), error["input"], error.get("ctx", {})
    shown = f"'{value}'" if len(str(value)) <= 60 else f"'{str(value)[:57]}...'"
    match error["type"]:
        case "missing":
            example = _EXAMPLES.get(str(path[-1])) or _EXAMPLES[str(path[0])]
            return f"{key} is missing. Add it, as in `{example}`."
        case "literal_error":
            choices = re.findall(r"'(\w+)'", context["expected"])
            return f"{key} can't be {shown}. " + suggest(
                str(value), choices, f"Use one of {', '.join(choices)}."
            )
        case "greater_than_equal":
            return f"{key} is {value}. Make it {context['ge']} or more."
        case "greater_than":
            return f"{key} is {value}. Make it more than {context['gt']:g}."
        case "less_than_equal":
            return f"{key} is {value}. Make it {context['le']} or less."
        case "float_parsing" | "finite_number":
            return f"{key} is {shown}. Give a number."
        case "bool_parsing":
            return f"{key} is {shown}. Give true or false."
        case kind if kind.startswith("int_"):
            unit = " of seconds" if path[-1] == "timeout" else ""
            return f"{key} is {shown}. Give a whole number{unit}."
        case "string_too_long" | "too_long":
            return (
                f"{key} is longer than the {context['max_length']} that Azure allows. Shorten it."
            )
        case "string_too_short" | "too_short":
            return f"{key} is empty. Give it a value, or remove it."
        case "value_error" if isinstance(value, dict):
            return f"{key}: {context['error']}"
        case "value_error" if error["loc"][-1] == "[key]":
            return f"{shown} is no valid name under {path[0]}. {context['error']}"
        case "value_error":
            return f"{key} can't be {shown}. {context['error']}"
        case "string_type":
            return f"{key} must be a single value. Quote it if it is text."
        case _:
            return f"{key} can't be {shown}. {error['msg']}."
