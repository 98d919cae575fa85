"""Turn plain values into a StackConfig, or report all their mistakes at once."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from infra._problems import Problem, translate
from infra._wording import KeyPath, dotted
from infra.config.stack import StackConfig

_LANDING_ZONE_KEYS = (
    "existing",
    "names",
    "private_access",
    "cluster_network",
    "datastores",
    "diagnostics",
)


class ConfigError(ValueError):
    """A stack's configuration has mistakes.

    `problems` has a message for each mistake. `keys` has, in the same order, the path to its key,
    such as `("clusters", "gpu", "size")`. A path is empty where the key isn't known.
    """

    def __init__(self, problems: Sequence[str], keys: Sequence[KeyPath] = ()) -> None:
        self.problems = list(problems)
        self.keys = list(keys) or [() for _ in problems]
        lines = "".join(f"\n  {problem}" for problem in problems)
        super().__init__(f"The stack's configuration has {len(problems)} error(s):{lines}")


def parse_config(values: Mapping[str, Any]) -> StackConfig:
    """Return the checked configuration, or raise a ConfigError with one message for each key."""
    clusters = values.get("clusters")
    context = {"clusters": list(clusters) if isinstance(clusters, dict) else []}
    try:
        return StackConfig.model_validate(dict(values), context=context)
    except ValidationError as invalid:
        problems = translate(invalid, StackConfig)
    messages = {problem.path: _message(problem) for problem in problems}
    raise ConfigError(list(messages.values()), list(messages))


def in_wrong_namespace(full_keys: Iterable[str], project: str) -> dict[str, str]:
    """Return a message for each landing-zone key that starts with `amlstack:` in another project.

    The manual's examples have that prefix. If such keys were ignored, the stack would be public.
    """
    return {
        full_key: (
            f"{full_key}: This project is called {project}, so it wouldn't see this key. In this "
            f"file, change each `amlstack:` to `{project}:`."
        )
        for full_key in full_keys
        if project != "amlstack" and full_key in {f"amlstack:{key}" for key in _LANDING_ZONE_KEYS}
    }


def _message(problem: Problem) -> str:
    """Return a problem's message, which never adds the value, since that may hold a token."""
    key = dotted(problem.path)
    if not key.isprintable():
        key = repr(key)
    if problem.type == "extra_forbidden":
        return f"{key}: Unknown key. {problem.remedy}"
    if problem.quotes_value:
        return f"{key}: {problem.remedy}"
    return f"{key}: This {problem.cause}. {problem.remedy}"
