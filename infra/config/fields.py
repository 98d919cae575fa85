"""What the sections of the configuration share."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from infra._wording import did_you_mean, normalise


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", str_strip_whitespace=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_keys(cls, data: Any) -> Any:
        """Pulumi hands over a key with nothing after it as an empty string."""
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value not in (None, "")}
        return data


def one_of(*choices: str, **synonyms: str) -> BeforeValidator:
    """A word in any letter case, with or without its underscores."""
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
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"Use {rule}.")
        return text

    return AfterValidator(check)


def _as_text(value: Any) -> Any:
    if isinstance(value, float):
        raise ValueError(f"YAML read this as the number {value}, which may drop digits. Quote it.")
    return str(value).lower() if isinstance(value, int) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Give a number.")
    return value


Text = Annotated[str, BeforeValidator(_as_text)]
Whole = Annotated[int, BeforeValidator(_not_boolean)]
