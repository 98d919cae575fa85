"""Translate pydantic's errors into problems that each have a key, a cause and a remedy."""

import re
import typing
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from infra._wording import KeyPath, did_you_mean, nearest, suggest

# The tags of a union's members. Pydantic puts them in an error's location, among the keys.
MAPPING_TAG, TEXT_TAG = "<mapping>", "<text>"
_NAME_TAG = "[key]"  # ends the location when the mistake is in an entry's name
_LONGEST_SHOWN = 60

# By the error's type: what is wrong with the value's form, and the remedy.
_WRONG_FORMS = {
    "missing": ("is required", "Set it."),
    "dict_type": ("isn't a mapping", "Give a mapping of names to values."),
    "model_type": ("isn't a mapping", "Give a mapping of keys to values."),
    "list_type": ("isn't a list", "Give a list."),
    "string_type": ("must be a single value", "Quote it if it is text."),
    "string_too_short": ("is empty", "Give it a value, or remove it."),
    "too_short": ("is empty", "List at least one."),
    "string_too_long": ("is longer than the {max_length} that Azure allows", "Shorten it."),
    "too_long": ("is longer than the {max_length} that Azure allows", "Shorten it."),
}
# By the error's type: the remedy for a number that is out of range.
_BOUNDS = {
    "greater_than": "Make it greater than {gt:g}.",
    "greater_than_equal": "Make it {ge} or more.",
    "less_than_equal": "Make it {le} or less.",
}


@dataclass(frozen=True)
class Problem:
    """One mistake in the data that a model was given."""

    path: KeyPath
    type: str  # pydantic's name for the error, such as "missing"
    cause: str  # it continues a sentence that starts with the key, as "is empty" does
    remedy: str  # whole sentences
    quotes_value: bool = True  # whether `cause` repeats the value, which may be a secret
    value: Any = None
    is_in_name: bool = False  # whether the last key of `path` is wrong, rather than its value


def translate(invalid: ValidationError, model: type[BaseModel]) -> list[Problem]:
    """Return the problems for which `model` refused its data.

    A misspelt key is reported once, as unknown, and not again as missing under its right name.
    """
    problems = [_translate(error, model) for error in invalid.errors(include_url=False)]
    unknown = [problem.path for problem in problems if problem.type == "extra_forbidden"]
    meant = {(*path[:-1], nearest(str(path[-1]), _keys_beside(path, model))) for path in unknown}
    return [each for each in problems if not (each.type == "missing" and each.path in meant)]


def quoted(value: object) -> str:
    """Return a value in quotes, shortened if it is long."""
    text = str(value)
    return f"'{text}'" if len(text) <= _LONGEST_SHOWN else f"'{text[: _LONGEST_SHOWN - 3]}...'"


def _translate(error: ErrorDetails, model: type[BaseModel]) -> Problem:
    error_type = error["type"]
    if error_type == "extra_forbidden":
        path = error["loc"]
        remedy = did_you_mean(str(path[-1]), _keys_beside(path, model))
        return Problem(path, error_type, "is an unknown key", remedy, quotes_value=False)
    path = _path(error)
    if error_type in _WRONG_FORMS:
        cause, remedy = _WRONG_FORMS[error_type]
        cause = cause.format_map(error.get("ctx", {}))
        return Problem(path, error_type, cause, remedy, quotes_value=False)
    cause, remedy = _wrong_value(error)
    is_in_name = error["loc"][-1:] == (_NAME_TAG,)
    return Problem(path, error_type, cause, remedy, value=error["input"], is_in_name=is_in_name)


def _wrong_value(error: ErrorDetails) -> tuple[str, str]:
    """Return the cause and the remedy for a value that has the right form but isn't allowed."""
    value, context = error["input"], error.get("ctx", {})
    match error["type"]:
        case bound if bound in _BOUNDS:
            return f"is {value}", _BOUNDS[bound].format_map(context)
        case "float_parsing" | "float_type" | "finite_number":
            return f"is {quoted(value)}", "Give a number."
        case "bool_parsing" | "bool_type":
            return f"is {quoted(value)}", "Give true or false."
        case error_type if error_type.startswith("int_"):
            return f"is {quoted(value)}", "Give a whole number."
        case "literal_error":
            choices = re.findall(r"'(\w+)'", context["expected"])
            remedy = suggest(str(value), choices, f"Use one of {', '.join(choices)}.")
        case "value_error":  # one of our validators raised it, with the remedy as its message
            remedy = str(context["error"])
        case _:
            remedy = f"{error['msg']}."
    return f"can't be {quoted(value)}", remedy


def _path(error: ErrorDetails) -> KeyPath:
    """Return the error's location without the labels that pydantic adds to the keys."""
    path = tuple(key for key in error["loc"] if key not in (MAPPING_TAG, TEXT_TAG, _NAME_TAG))
    # An `int | float` fails once under each type's name. But a tag may also be called "int".
    is_about_number = error["type"].startswith(("int_", "float_", "finite_"))
    return path[:-1] if is_about_number and path[-1:] in (("int",), ("float",)) else path


def _keys_beside(path: KeyPath, model: type[BaseModel]) -> list[str]:
    """Return the keys that the mapping which holds the last key of `path` may have."""
    parents = iter(path[:-1])
    for parent in parents:
        annotation = model.model_fields[str(parent)].annotation
        if typing.get_origin(annotation) in (dict, list):
            next(parents)  # This skips the entry's own name or index.
        (model,) = _models_in(annotation)
    return list(model.model_fields)


def _models_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for inner in typing.get_args(annotation) for model in _models_in(inner)]
