"""The base class and the field types that the sections of the configuration share."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from infra._wording import did_you_mean, normalise


class Section(BaseModel):
    """A frozen part of the configuration, which refuses unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", str_strip_whitespace=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_keys(cls, data: Any) -> Any:
        """Ignore a key with nothing after it, which Pulumi hands over as an empty string."""
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value not in (None, "")}
        return data


def one_of(*choices: str, **synonyms: str) -> BeforeValidator:
    """Return a validator that takes a choice or a synonym, in any case, with or without `_`."""
    known = {normalise(word): word for word in choices}
    known |= {normalise(synonym): word for synonym, word in synonyms.items()}

    def choose(value: Any) -> str:
        if normalise(str(value)) not in known:
            raise ValueError(
                f"{str(value)[:60]!r} isn't known. {did_you_mean(str(value), choices)}"
            )
        return known[normalise(str(value))]

    return BeforeValidator(choose)


def matching(pattern: str, rule: str) -> AfterValidator:
    """Return a validator that wants the whole text to match. `rule` says the pattern in words."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"Use {rule}.")
        return text

    return AfterValidator(check)


def _as_text(value: Any) -> Any:
    """Turn a whole number or a boolean that YAML has read back into text."""
    if isinstance(value, float):
        raise ValueError(f"YAML read this as the number {value}, which may drop digits. Quote it.")
    return str(value).lower() if isinstance(value, int) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Give a number.")
    return value


Text = Annotated[str, BeforeValidator(_as_text)]
Whole = Annotated[int, BeforeValidator(_not_boolean)]
