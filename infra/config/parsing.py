"""From plain values to a StackConfig, with every error at once under its key."""

import typing
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from infra.config.fields import did_you_mean
from infra.config.stack import StackConfig

_REMEDIES = {
    "missing": "This is required. Set it.",
    "dict_type": "Give a mapping of names to values.",
    "model_type": "Give a mapping of keys to values.",
    "list_type": "Give a list.",
    "too_short": "List at least one.",
}


class ConfigError(ValueError):
    def __init__(self, problems: Sequence[str]) -> None:
        self.problems = list(problems)
        lines = "".join(f"\n  {problem}" for problem in problems)
        super().__init__(f"The stack's configuration has {len(problems)} error(s):{lines}")


def parse_config(values: Mapping[str, Any]) -> StackConfig:
    clusters = values.get("clusters")
    context = {"clusters": list(clusters) if isinstance(clusters, dict) else []}
    try:
        return StackConfig.model_validate(dict(values), context=context)
    except ValidationError as invalid:
        errors = invalid.errors()
    problems = {_key(error["loc"]): _message(error) for error in errors}
    # A misspelt key is also a missing one, and one message serves for both.
    guessed = {
        _key((*error["loc"][:-1], _message(error).split("'")[1]))
        for error in errors
        if error["type"] == "extra_forbidden" and "'" in _message(error)
    }
    guessed &= {_key(error["loc"]) for error in errors if error["type"] == "missing"}
    raise ConfigError([f"{key}: {text}" for key, text in problems.items() if key not in guessed])


def _key(location: Sequence[str | int]) -> str:
    """As `pulumi config set --path` spells it."""
    parts = (part for part in location if part not in ("[key]", "int", "float"))
    text = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts)[1:]
    return text if text.isprintable() else repr(text)


def _message(error: ErrorDetails) -> str:
    if error["type"] == "extra_forbidden":
        *parents, key = error["loc"]
        return f"Unknown key. {did_you_mean(str(key), _keys_at(parents))}"
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    return _REMEDIES.get(error["type"]) or error["msg"].replace("Input should", "This must") + "."


def _keys_at(location: Sequence[str | int]) -> list[str]:
    model: type[BaseModel] = StackConfig
    parts = iter(location)
    for part in parts:
        annotation = model.model_fields[str(part)].annotation
        if typing.get_origin(annotation) in (dict, list):
            next(parts)  # the entry's own name or index
        (model,) = _models_in(annotation)
    return list(model.model_fields)


def _models_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for inner in typing.get_args(annotation) for model in _models_in(inner)]
