"""The keys of a job that we act on, and the command job. Azure's other keys pass through.

Each kind of job is a class that owns its behaviour: `CommandJob` here, `SweepJob`, `AzureOnlyJob`
and `Pipeline`.
"""

import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from jobs.spec._fields import Build as Build
from jobs.spec._fields import (
    Command,
    Distribution,
    EnvironmentOrName,
    Input,
    Key,
    Limits,
    Name,
    Output,
    PathText,
    Resources,
    Tags,
    VariableName,
)
from jobs.spec._fields import DataInput as DataInput
from jobs.spec._fields import Environment as Environment
from jobs.spec._fields import Model as Model
from jobs.spec._layout import MACHINES, PROCESSES, Layout

Data = dict[str, Any]  # the keys and values of a job file

MAX_TAGS = 50  # Azure's limit for one run
BINDING_START = "${{parent."
UNBOUND = "${{parent.unbound}}"  # stands for a refused binding, so that it is reported once
COMPONENT_KEYS = ("command", "code", "environment")
_SCHEMA_URL = "https://azuremlschemas.azureedge.net/latest/{}Job.schema.json"
_REMOTE = re.compile(r"(azureml|runs|models):|[a-z][a-z0-9+]+://|git\+", re.IGNORECASE)


def is_remote(path: str) -> bool:
    """Return whether a path names something in Azure, on the web or from another step."""
    is_uri = bool(_REMOTE.match(path)) and not path.lower().startswith("file:")
    return is_uri or path.startswith(BINDING_START)


def experiment_named_after(folder: Path) -> str:
    """Return a valid experiment name that is made from a folder's name."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", folder.name).strip("-_")[:100] or "project"


class Labelled(Model):
    """The name, description and tags that every kind of job has, a pipeline included."""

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
        count = self.distribution.process_count_per_instance if self.distribution else None
        return count or 1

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

    def command_contains(self, text: str) -> bool:
        """Return whether it has a command with this text in it."""
        return False

    @property
    def command_writes_named_output(self) -> bool:
        """Whether it has a command that writes an output which Azure registers under a name."""
        return False

    def _file_keys(self) -> Data:
        """Return the keys that are the same in a job file and in a pipeline's step."""
        data = self.to_data()
        if self.outputs:  # a blank output is written as it is typed, not as {}
            data["outputs"] = {key: output or None for key, output in data["outputs"].items()}
        return data


class _WithCommand(Labelled):
    """Holds `command` apart, so that it comes before `code` in files and in findings."""

    command: Command


class CommandJob(BaseJob, _WithCommand):
    """A job that runs a shell command on each of its nodes."""

    environment: EnvironmentOrName

    @property
    def kind(self) -> str:
        return "command"

    def command_contains(self, text: str) -> bool:
        return text in self.command

    @property
    def command_writes_named_output(self) -> bool:
        return any("name" in output.to_data() for output in self.outputs.values())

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
        if "distribution" in data:  # The SDK has these in both places, and Azure may read either.
            component["distribution"] = dict(data["distribution"])
            component["resources"] = {"instance_count": self.nodes}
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
    """Return a job file's keys: its `$schema`, its `type`, and then `data`."""
    return {"$schema": _SCHEMA_URL.format(kind), "type": kind, **data}


def take(data: Data, keys: Iterable[str]) -> Data:
    """Remove these keys from `data`, and return those that it had."""
    return {key: data.pop(key) for key in keys if key in data}


def _without_port_type(value: Any) -> Any:
    """Drop `type: uri_folder` from a step's input or output, since its component says so."""
    if isinstance(value, dict) and value.get("type") == "uri_folder":
        return {key: item for key, item in value.items() if key != "type"} or None
    return value
