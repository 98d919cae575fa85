"""The keys of a job that we act on, and the command job. Azure's other keys pass through.

Each kind of job is a class that owns its behaviour: `CommandJob` here, `SweepJob`, `AzureOnlyJob`
and `Pipeline`.
"""

import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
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

from jobs.findings import suggest
from jobs.spec._layout import MACHINES, PROCESSES, Layout
from jobs.spec.document import KeyPath
from jobs.spec.known_keys import is_job_key

Data = dict[str, Any]  # the keys and values of a job file

# Azure's limits on a run.
MAX_TAGS = 50
BINDING_START = "${{parent."
UNBOUND = "${{parent.unbound}}"  # stands for a refused binding, so that it is reported once
COMPONENT_KEYS = ("command", "code", "environment")
_SCHEMA_URL = "https://azuremlschemas.azureedge.net/latest/{}Job.schema.json"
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


class Model(BaseModel):
    """A frozen part of a job. Those of Azure's keys that aren't fields are kept as extras."""

    model_config = ConfigDict(frozen=True, extra="allow")
    PATH: ClassVar[KeyPath | None] = None  # where it stands in a job file, if it takes extras

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_keys(cls, data: Any) -> Any:
        """A key with nothing after it, as when its lines are commented out, isn't there."""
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
        return self.model_dump(exclude_defaults=True)


class DataInput(Model):
    PATH = ("inputs", "NAME")

    type: AssetType | None = None
    path: PathText
    mode: (
        Annotated[Literal["ro_mount", "download", "direct", "eval_mount", "eval_download"], AnyCase]
        | None
    ) = None


class Output(Model):
    PATH = ("outputs", "NAME")

    type: AssetType | None = None
    mode: Annotated[Literal["rw_mount", "mount", "upload", "direct"], AnyCase] | None = None
    path: str | None = None

    @property
    def is_mounted(self) -> bool:
        """Only then does what is written there outlive an eviction."""
        return self.mode in (None, "rw_mount", "mount")


class Build(Model):
    path: PathText
    dockerfile_path: PathText = "Dockerfile"


class Environment(Model):
    PATH = ("environment",)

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


class Distribution(Model):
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
    PATH = ("resources",)

    instance_count: Count = 1
    shm_size: (
        Annotated[str, _matching(r"[1-9]\d*[bkmgBKMG]", "digits and b, k, m or g, as in 8g")] | None
    ) = None


class Limits(Model):
    timeout: Count | None = None  # seconds


def _form(value: Any) -> str:
    return "<mapping>" if isinstance(value, dict | Model) else "<text>"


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


class Labelled(Model):
    """What every kind of job has, a pipeline included."""

    PATH = ()

    name: Name | None = None
    display_name: Annotated[str, Field(max_length=256)] | None = None
    experiment_name: Name | None = None
    description: Annotated[str, Field(max_length=5000)] | None = None
    tags: Annotated[Tags, Field(max_length=MAX_TAGS)] = {}

    @property
    def has_children(self) -> bool:
        """Whether it runs other jobs, as steps or as trials, rather than a command of its own."""
        return False

    @property
    def primary_metric(self) -> str | None:
        """The metric by which its trials are ranked, if it is a sweep."""
        return None


class BaseJob(Labelled):
    """A job that isn't a pipeline: it has code, an environment and data, and runs on nodes."""

    code: PathText | None = None
    environment: EnvironmentOrName | None = None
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
    @abstractmethod
    def kind(self) -> str:
        """The job's `type` in a job file."""

    @abstractmethod
    def to_job_file(self) -> Data:
        """Return the keys of a job file that `az ml job create` accepts."""

    @abstractmethod
    def to_step(self, bind: Callable[[Data], Data], *, is_deterministic: bool) -> Data:
        """Return the job as a step in a pipeline's file. `bind` rewrites its `inputs`."""

    @property
    def data_inputs(self) -> dict[str, DataInput]:
        """The inputs that are files or folders, rather than literal values."""
        return {key: value for key, value in self.inputs.items() if isinstance(value, DataInput)}

    @property
    def nodes(self) -> int:
        return self.resources.instance_count

    @property
    def processes_per_node(self) -> int:
        """The distribution's `process_count_per_instance`, which is 1 by default."""
        return (self.distribution and self.distribution.process_count_per_instance) or 1

    @property
    def layout(self) -> Layout:
        """The job's processes, and the node of each."""
        launched = self.count_input(PROCESSES) if self.count_input(MACHINES) else None
        if not self.distribution:
            return Layout(self.nodes, launched_processes=launched)
        return Layout(
            self.nodes,
            self.distribution.type,
            self.processes_per_node,
            self.distribution.worker_count,
            self.distribution.parameter_servers or 0,
            launched,
        )

    def count_input(self, name: str) -> int | None:
        """Return an input's value if it is a whole number."""
        text = self.inputs.get(name)
        if isinstance(text, str) and text.removeprefix("-").isdecimal() and len(text) < 20:
            return int(text)
        return None

    @property
    def swept_inputs(self) -> Collection[str]:
        """The inputs that take another value in each trial."""
        return ()

    @property
    def concurrent_runs(self) -> int:
        """The most runs of it that go on at once, each on its own nodes."""
        return 1

    def longest_seconds(self, runs_at_once: int) -> int | None:
        """Return how long its limits let it take, or None if it has no such limit."""
        return self.limits.timeout

    @property
    def registered_component(self) -> str | None:
        """The registered component that it runs, if any."""
        return None

    def _file_keys(self) -> Data:
        """Return the keys that are the same in a job file and in a pipeline's step."""
        data = self.to_data()
        if self.outputs:  # a blank output is written as it is typed, not as {}
            data["outputs"] = {key: output or None for key, output in data["outputs"].items()}
        return data


class _WithCommand(Labelled):
    """A class of its own, so that `command` comes before `code` in files and in findings."""

    command: Annotated[str, _matching(r"(?s).*\S.*", "a shell command")]


class CommandJob(BaseJob, _WithCommand):
    """A job that runs a shell command on each of its nodes."""

    environment: EnvironmentOrName

    @property
    def kind(self) -> str:
        return "command"

    def to_job_file(self) -> Data:
        return as_job_file(self.kind, self._file_keys())

    def to_step(self, bind: Callable[[Data], Data], *, is_deterministic: bool) -> Data:
        data = self._file_keys()
        for section in data.keys() & {"inputs", "outputs"}:
            data[section] = {key: _without_port_type(each) for key, each in data[section].items()}
        if "inputs" in data:
            data["inputs"] = bind(data["inputs"])
        data.pop("description", None)  # Azure would count it among the step's settings
        # The command goes in a component, as only that can say whether the step may be reused.
        component = {"type": "command", **take(data, COMPONENT_KEYS), **self._ports()}
        component["is_deterministic"] = is_deterministic
        return {"type": "command", "component": component, **data}

    def _file_keys(self) -> Data:
        resources = {"instance_count": self.nodes, **self.resources.to_data()}
        return super()._file_keys() | {"resources": resources}

    def _ports(self) -> Data:
        """Return the `inputs` and `outputs` that a component declares for this job."""
        inputs = {key: {"type": self._input_type(key)} for key in self.inputs}
        outputs = {key: {"type": each.type or "uri_folder"} for key, each in self.outputs.items()}
        return {key: ports for key, ports in (("inputs", inputs), ("outputs", outputs)) if ports}

    def _input_type(self, key: str) -> str:
        data = self.data_inputs.get(key)
        return (data.type or "uri_folder") if data else "string"


def as_job_file(kind: str, data: Data) -> Data:
    """Return the keys after the `$schema` and the `type` that a job file starts with."""
    return {"$schema": _SCHEMA_URL.format(kind), "type": kind, **data}


def take(data: Data, keys: Iterable[str]) -> Data:
    """Remove these keys from `data`, and return those that it had."""
    return {key: data.pop(key) for key in keys if key in data}


def _without_port_type(value: Any) -> Any:
    """Drop `type: uri_folder` from a step's input or output, since its component says so."""
    if isinstance(value, dict) and value.get("type") == "uri_folder":
        return {key: item for key, item in value.items() if key != "type"} or None
    return value
