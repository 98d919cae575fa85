"""The fields of a command job that we act on. Azure's other keys pass through as extras."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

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

# Azure's limits on a run.
MAX_TAGS = 50
BINDING_START = "${{parent."
UNBOUND = "${{parent.unbound}}"  # stands for a refused binding, so that it is reported once
_REMOTE = re.compile(r"(azureml|runs|models):|[a-z][a-z0-9+]+://|git\+", re.IGNORECASE)
_DISTRIBUTION_KEYS = {
    "pytorch": {"process_count_per_instance"},
    "mpi": {"process_count_per_instance"},
    "tensorflow": {"worker_count", "parameter_server_count"},
}


def is_remote(path: str) -> bool:
    """Whether a path names something in Azure, on the web or of another step, not a local file."""
    is_uri = bool(_REMOTE.match(path)) and not path.lower().startswith("file:")
    return is_uri or path.startswith(BINDING_START)


def experiment_named_after(folder: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", folder.name).strip("-_")[:100] or "project"


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"Use {rule}.")
        return text

    return AfterValidator(check)


def _for_text(change: Callable[[str], Any]) -> BeforeValidator:
    return BeforeValidator(lambda value: change(value) if isinstance(value, str) else value)


def _whole_number(value: Any) -> Any:
    # pydantic would take `true` for 1, and YAML 1.1 reads `010` as 8.
    if isinstance(value, bool):
        raise ValueError("Give a whole number.")
    return value


AnyCase = _for_text(lambda text: text.strip().lower())
Count = Annotated[int, BeforeValidator(_whole_number), Field(ge=1, lt=2**31)]
Key = Annotated[
    str, _matching(r"[a-zA-Z_][a-zA-Z0-9_]*", "letters, digits and _, and no digit first")
]
VariableName = Annotated[str, _matching(r"[^=\s]+", "a name without spaces or =")]
Name = Annotated[
    str,
    _matching(
        r"[a-zA-Z0-9][\-_a-zA-Z0-9]{0,254}", "letters, digits, - and _, and neither sign first"
    ),
]
PathText = Annotated[str, Field(min_length=1)]
Tags = dict[Annotated[str, Field(max_length=100)], Annotated[str, Field(max_length=1000)] | None]
AssetType = Annotated[
    Literal["uri_folder", "uri_file", "mltable", "custom_model", "mlflow_model", "triton_model"],
    AnyCase,
]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_keys(cls, data: Any) -> Any:
        """A key with nothing after it, as when its lines are commented out, isn't there."""
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def to_data(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)


class DataInput(Part):
    type: AssetType | None = None
    path: PathText
    mode: (
        Annotated[Literal["ro_mount", "download", "direct", "eval_mount", "eval_download"], AnyCase]
        | None
    ) = None


class Output(Part):
    type: AssetType | None = None
    mode: Annotated[Literal["rw_mount", "mount", "upload", "direct"], AnyCase] | None = None
    path: str | None = None

    @property
    def is_mounted(self) -> bool:
        """Only then does what is written there outlive an eviction."""
        return self.mode in (None, "rw_mount", "mount")


class Build(Part):
    path: PathText
    dockerfile_path: PathText = "Dockerfile"


class Environment(Part):
    image: str | None = None
    build: Build | None = None
    conda_file: Any = None  # a path, or the file's own keys

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.build and (self.image or self.conda_file):
            raise ValueError("`build` goes with neither `image` nor `conda_file`. Keep one.")
        if not self.build and not self.image:
            raise ValueError("Give it an `image` or a `build`.")
        return self


class Distribution(Part):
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


class Resources(Part):
    instance_count: Count = 1
    shm_size: (
        Annotated[str, _matching(r"[1-9]\d*[bkmgBKMG]", "digits and b, k, m or g, as in 8g")] | None
    ) = None


class Limits(Part):
    timeout: Count | None = None  # seconds


def _form(value: Any) -> str:
    return "<mapping>" if isinstance(value, dict | Part) else "<text>"


def _unwrap_literal(value: Any) -> Any:
    return value["value"] if isinstance(value, dict) and value.keys() == {"value"} else value


Input = Annotated[
    Annotated[DataInput, Tag("<mapping>")] | Annotated[str | None, Tag("<text>")],
    Discriminator(_form),
    BeforeValidator(_unwrap_literal),
]
EnvironmentOrName = Annotated[
    Annotated[Environment, Tag("<mapping>")]
    | Annotated[
        str,
        _matching(r"azureml:\S+", "azureml:NAME:VERSION, or put an image's name under `image:`"),
        Tag("<text>"),
    ],
    Discriminator(_form),
]


class Labelled(Part):
    name: Name | None = None
    display_name: Annotated[str, Field(max_length=256)] | None = None
    experiment_name: Name | None = None
    description: Annotated[str, Field(max_length=5000)] | None = None
    tags: Annotated[Tags, Field(max_length=MAX_TAGS)] = {}


class Job(Labelled):
    command: Annotated[str, _matching(r"(?s).*\S.*", "a shell command")]
    code: PathText | None = None
    environment: EnvironmentOrName
    environment_variables: dict[
        VariableName, Annotated[str, BeforeValidator(lambda v: "" if v is None else v)]
    ] = {}
    inputs: dict[Key, Input] = {}  # a literal is its text as typed, or None while it is unset
    outputs: dict[Key, Annotated[Output, BeforeValidator(lambda v: v or {})]] = {}
    compute: str | None = None
    distribution: Distribution | None = None
    resources: Resources = Resources()
    limits: Limits = Limits()
    additional_includes: list[PathText] = []  # a component's; they become part of the code

    @property
    def data_inputs(self) -> dict[str, DataInput]:
        return {key: value for key, value in self.inputs.items() if isinstance(value, DataInput)}

    @property
    def nodes(self) -> int:
        return self.resources.instance_count

    @property
    def processes_per_node(self) -> int:
        """How many times the command is started on each node."""
        return (self.distribution and self.distribution.process_count_per_instance) or 1
