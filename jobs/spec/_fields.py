"""The types of a job's fields, and the models of its sections, such as `resources`."""

import re
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from infra._problems import MAPPING_TAG, TEXT_TAG
from jobs.findings import suggest
from jobs.spec.document import KeyPath
from jobs.spec.known_keys import is_job_key

_DISTRIBUTION_KEYS = {
    "pytorch": {"process_count_per_instance"},
    "mpi": {"process_count_per_instance"},
    "tensorflow": {"worker_count", "parameter_server_count"},
}


def _matching(pattern: str, rule: str) -> AfterValidator:
    """Return a validator that wants the whole text to match. `rule` says the pattern in words."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"Use {rule}.")
        return text

    return AfterValidator(check)


def _for_text(change: Callable[[str], Any]) -> BeforeValidator:
    """Return a validator that applies `change` to text, and leaves other values alone."""
    return BeforeValidator(lambda value: change(value) if isinstance(value, str) else value)


def _whole_number(value: Any) -> Any:
    """Refuse a boolean, since pydantic would take `true` for 1."""
    if isinstance(value, bool):
        raise ValueError("Give a whole number.")
    return value


AnyCase = _for_text(lambda text: text.strip().lower())
Count = Annotated[int, BeforeValidator(_whole_number), Field(ge=1, lt=2**31)]
Key = Annotated[
    str, _matching(r"[a-zA-Z_][a-zA-Z0-9_]*", "letters, digits and _, and don't start with a digit")
]
VariableName = Annotated[str, _matching(r"[^=\s]+", "a name without spaces or =")]
Name = Annotated[
    str,
    _matching(
        r"[a-zA-Z0-9][\-_a-zA-Z0-9]{0,254}",
        "letters, digits, - and _, and start with a letter or a digit",
    ),
]
Command = Annotated[str, _matching(r"(?s).*\S.*", "a shell command")]
PathText = Annotated[str, Field(min_length=1)]
Tags = dict[Annotated[str, Field(max_length=100)], Annotated[str, Field(max_length=1000)] | None]
AssetType = Annotated[
    Literal["uri_folder", "uri_file", "mltable", "custom_model", "mlflow_model", "triton_model"],
    AnyCase,
]


class Model(BaseModel):
    """A frozen part of a job. Those of Azure's keys that aren't fields are kept as extras."""

    model_config = ConfigDict(frozen=True, extra="allow")
    PATH: ClassVar[KeyPath | None] = None  # where it stands in a job file, if it takes extras

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_keys(cls, data: Any) -> Any:
        """Ignore a key with nothing after it, as when its lines are commented out."""
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these keys changed. A key that it can't have is a TypeError."""
        own = [*type(self).model_fields, *(self.model_extra or {})]
        for key in changes:
            if key not in own and (self.PATH is None or not is_job_key((*self.PATH, key))):
                remedy = suggest(key, own, f"It has: {', '.join(own)}.")
                raise TypeError(f"{type(self).__name__} has no key '{key}'. {remedy}")
        return self.model_copy(update=changes)

    def to_data(self) -> dict[str, Any]:
        """Return the keys and values that differ from their defaults."""
        return self.model_dump(exclude_defaults=True)


class DataInput(Model):
    """An input that is a file or a folder, on this machine, in Azure or on the web."""

    PATH = ("inputs", "NAME")

    type: AssetType | None = None
    path: PathText
    mode: (
        Annotated[Literal["ro_mount", "download", "direct", "eval_mount", "eval_download"], AnyCase]
        | None
    ) = None


class Output(Model):
    """A named output of a job. Azure chooses its path unless one is given."""

    PATH = ("outputs", "NAME")

    type: AssetType | None = None
    mode: Annotated[Literal["rw_mount", "mount", "upload", "direct"], AnyCase] | None = None
    path: str | None = None

    @property
    def is_mounted(self) -> bool:
        """Whether it is mounted, so that what is written there outlives an eviction."""
        return self.mode in (None, "rw_mount", "mount")


class Build(Model):
    """A Docker build context."""

    path: PathText
    dockerfile_path: PathText = "Dockerfile"


class Environment(Model):
    """An environment written in place: an image, with or without a conda file, or a build."""

    PATH = ("environment",)

    image: str | None = None
    build: Build | None = None
    conda_file: Any = None  # a path, or the file's own keys

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.build and (self.image or self.conda_file):
            raise ValueError("`build` can't be combined with `image` or `conda_file`. Keep one.")
        if not self.build and not self.image:
            raise ValueError("Give it an `image` or a `build`.")
        return self


class Distribution(Model):
    """The framework for which Azure starts a job's processes, and their number."""

    PATH = ("distribution",)

    type: Annotated[Literal["pytorch", "mpi", "tensorflow", "ray"], AnyCase]
    process_count_per_instance: Count | None = None
    worker_count: Count | None = None

    @model_validator(mode="after")
    def _has_its_own_keys(self) -> Self:
        given = self.model_fields_set - {"type"}
        if self.type == "ray":
            foreign = given & set().union(*_DISTRIBUTION_KEYS.values())
        else:
            foreign = given - _DISTRIBUTION_KEYS[self.type]
        if foreign:
            raise ValueError(f"{self.type} takes no {', '.join(sorted(foreign))}. Remove it.")
        return self

    @property
    def parameter_servers(self) -> int | None:
        """TensorFlow's `parameter_server_count`, or None if that isn't a whole number."""
        try:
            return int(str((self.model_extra or {}).get("parameter_server_count", 0)))
        except ValueError:
            return None


class Resources(Model):
    """The number of nodes, and the settings of the container on each."""

    PATH = ("resources",)

    instance_count: Count = 1
    shm_size: (
        Annotated[str, _matching(r"[1-9]\d*[bkmgBKMG]", "digits and b, k, m or g, as in 8g")] | None
    ) = None


class Limits(Model):
    """The limits after which Azure cancels a job."""

    timeout: Count | None = None  # seconds


def _form(value: Any) -> str:
    """Return the tag of the member of a union that this value is meant to be."""
    return MAPPING_TAG if isinstance(value, dict | Model) else TEXT_TAG


def _unwrap_literal(value: Any) -> Any:
    """Read `{value: X}`, which is the long form of a literal input, as X."""
    return value["value"] if isinstance(value, dict) and value.keys() == {"value"} else value


Input = Annotated[
    Annotated[DataInput, Tag(MAPPING_TAG)] | Annotated[str | None, Tag(TEXT_TAG)],
    Discriminator(_form),
    BeforeValidator(_unwrap_literal),
]
EnvironmentOrName = Annotated[
    Annotated[Environment, Tag(MAPPING_TAG)]
    | Annotated[
        str,
        _matching(r"azureml:\S+", "azureml:NAME:VERSION, or put an image's name under `image:`"),
        Tag(TEXT_TAG),
    ],
    Discriminator(_form),
]
