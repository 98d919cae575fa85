"""Type a document, and turn pydantic's errors into findings with a line and a remedy."""

import copy
import re
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from jobs.findings import Findings, suggest
from jobs.spec.document import Document, KeyPath, dotted
from jobs.spec.job import Job

# What stands in for a broken key, so that the checks which need a whole job can go on.
STAND_INS: dict[str, Any] = {
    "command": "true",
    "environment": {"image": "none"},
    "distribution": {"type": "pytorch"},
}
_EXAMPLES = {
    "command": "command: python train.py",
    "environment": "environment: {image: python:3.11}",
    "path": "path: ./data",
    "type": "type: pytorch",
}


def validate(document: Document, findings: Findings) -> Job:
    """The job. If any finding refuses it, it is good only for finding more."""
    data = copy.deepcopy(document.data)
    try:
        return Job.model_validate(data)
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False)
    for error in errors:
        path = _path(error)
        findings.refuse(document.where(*path), _message(error, path))
        _patch(data, path)
    try:
        return Job.model_validate(data)
    except ValidationError:  # one mistake hid another
        return Job.model_validate(STAND_INS)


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
    elif section in data:
        data[section].pop(path[1], None)


def _message(error: ErrorDetails, path: KeyPath) -> str:
    key, value, context = dotted(path), error["input"], error.get("ctx", {})
    shown = f"'{value}'" if len(str(value)) <= 60 else f"'{str(value)[:57]}...'"
    match error["type"]:
        case "missing":
            return f"{key} is missing. Add it, as in `{_EXAMPLES[str(path[-1])]}`."
        case "literal_error":
            choices = re.findall(r"'(\w+)'", context["expected"])
            return f"{key} can't be {shown}. " + suggest(
                str(value), choices, f"Use one of {', '.join(choices)}."
            )
        case "greater_than_equal":
            return f"{key} is {value}. Make it {context['ge']} or more."
        case kind if kind.startswith("int_"):
            unit = " of seconds" if path[-1] == "timeout" else ""
            return f"{key} is {shown}. Give a whole number{unit}."
        case "string_too_long" | "too_long":
            return (
                f"{key} is longer than the {context['max_length']} that Azure allows. Shorten it."
            )
        case "string_too_short":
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
