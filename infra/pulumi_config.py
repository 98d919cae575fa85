"""Read the running stack's configuration."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import pulumi

# pulumi.Config can't list its keys, and a misspelt key must not pass in silence.
from pulumi.runtime import config as runtime_config

from infra.config import ConfigError, StackConfig, parse_config
from infra.config.parsing import in_wrong_namespace


def read_config() -> StackConfig:
    """Return the stack's configuration and log its warnings, or fail with all its errors."""
    values: dict[str, Any] = {
        "name": pulumi.get_stack(),
        "location": pulumi.Config("azure-native").get("location"),
    }
    strays = [f"amlstack:{key}" for key, _, _ in _settings("amlstack")]
    problems = list(in_wrong_namespace(strays, pulumi.get_project()).values())
    for key, text, is_secret in _settings(pulumi.get_project()):
        if is_secret:
            problems.append(
                f"{key}: This can't be a secret, as it goes into resources and outputs in plain "
                "text. Set it without --secret."
            )
        else:
            values[key] = _decode(text)
    try:
        config = parse_config(values)
    except ConfigError as error:
        problems += error.problems
    if problems:
        # Pulumi prints a RunError with no traceback.
        raise pulumi.RunError(str(ConfigError(problems)))
    for warning in config.warnings():
        pulumi.log.warn(warning)
    return config


def provider_settings(package: str) -> dict[str, pulumi.Input[str]]:
    """Return what the stack's configuration sets for a provider, with its secrets kept secret."""
    return {
        key: pulumi.Output.secret(text) if is_secret else text
        for key, text, is_secret in _settings(package)
    }


def _settings(namespace: str) -> Iterator[tuple[str, str, bool]]:
    """Yield each key of a namespace that has a value, its text, and whether that is a secret."""
    given = runtime_config.get_config_env() | runtime_config.CONFIG.get()
    for full_key, text in given.items():
        key = full_key.removeprefix(f"{namespace}:")
        if key != full_key and text:
            yield key, text, runtime_config.is_config_secret(full_key)


def _decode(text: str) -> Any:
    """Parse a mapping or a list, which Pulumi hands over as JSON. Any other value stays text."""
    if text.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return text
