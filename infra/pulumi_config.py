"""Read the running stack's configuration."""

import contextlib
import json
from typing import Any

import pulumi

# pulumi.Config can't list its keys, and a misspelt key must not pass in silence.
from pulumi.runtime import config as runtime_config

from infra.config import ConfigError, StackConfig, parse_config


def read_config() -> StackConfig:
    """Return the stack's configuration and log its warnings, or fail with all its errors."""
    namespace = f"{pulumi.get_project()}:"
    given = runtime_config.get_config_env() | runtime_config.CONFIG.get()
    values: dict[str, Any] = {
        "name": pulumi.get_stack(),
        "location": pulumi.Config("azure-native").get("location"),
    }
    problems = []
    for full_key, text in given.items():
        key = full_key.removeprefix(namespace)
        if key == full_key or not text:
            continue
        if runtime_config.is_config_secret(full_key):
            problems.append(f"{key}: This would be kept in plain text. Set it without --secret.")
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


def _decode(text: str) -> Any:
    """Parse a mapping or a list, which Pulumi hands over as JSON. Any other value stays text."""
    if text.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return text
