"""A planned job or pipeline as the keys of a file that `az ml job create` accepts."""

import io
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from jobs.spec import expressions
from jobs.spec.document import Unquoted
from jobs.spec.job import DataInput, Job
from jobs.spec.known_keys import as_typed
from jobs.spec.passed import PassedJob
from jobs.spec.pipeline import Pipeline, Source, Step
from jobs.spec.sweep import Expression, SweepJob

Data = dict[str, Any]
_SCHEMA_URL = "https://azuremlschemas.azureedge.net/latest/{}Job.schema.json"
_COMPONENT_KEYS = ("command", "code", "environment")
_TRIAL_KEYS = (*_COMPONENT_KEYS, "environment_variables", "resources", "distribution")


def job_data(job: Job) -> Data:
    data = _common_data(job)
    if isinstance(job, PassedJob):
        return job.put_back(data)
    if not isinstance(job, SweepJob):
        return _file("command", data)

    def as_parameter(slot: expressions.Slot) -> str:
        is_swept = slot.section == "inputs" and slot.name in job.search_space
        return str(expressions.Slot("search_space", slot.name) if is_swept else slot)

    data["command"] = expressions.substitute(job.command, as_parameter)
    trial = _take(data, _TRIAL_KEYS)
    return _file("sweep", data | {"trial": trial})


def pipeline_data(pipeline: Pipeline, jobs: Mapping[str, Job]) -> Data:
    data = pipeline.to_data()
    # Spelt out, as Azure's pages disagree on its default.
    go_on = {"continue_on_step_failure": pipeline.settings.continue_on_step_failure}
    data["settings"] = data.get("settings", {}) | go_on
    data["jobs"] = {
        name: _step_data(job, pipeline.steps[name], pipeline) for name, job in jobs.items()
    }
    for key, (step, output) in pipeline.outputs.items():
        outputs = data["jobs"][step]["outputs"]
        data["outputs"][key], outputs[output] = outputs[output], f"${{{{parent.outputs.{key}}}}}"
    data.pop("steps", None)
    return _file("pipeline", data)


def dump_yaml(data: Data) -> str:
    yaml = YAML()
    yaml.width = 2**20  # a folded line is harder to read, and to edit
    text = io.StringIO()
    yaml.dump(_quote_ambiguous(data), text)
    return text.getvalue()


def _file(kind: str, data: Data) -> Data:
    return {"$schema": _SCHEMA_URL.format(kind), "type": kind, **data}


def _take(data: Data, keys: tuple[str, ...]) -> Data:
    return {key: data.pop(key) for key in keys if key in data}


def _common_data(job: Job) -> Data:
    data = job.to_data()
    if not isinstance(job, PassedJob):
        data["resources"] = {"instance_count": job.nodes, **job.resources.to_data()}
    if job.outputs:  # a blank output is written as it is typed, not as {}
        data["outputs"] = {key: output or None for key, output in data["outputs"].items()}
    if isinstance(job, SweepJob):
        data["inputs"] = {k: v for k, v in data["inputs"].items() if k not in job.search_space}
        for expression in data["search_space"].values():
            if "values" in expression:
                expression["values"] = [*map(_choice, expression["values"])]
    return data


def _choice(value: Any) -> Any:
    """A number where that changes no digit. The SDK takes no boolean."""
    typed = as_typed(Unquoted(value)) if isinstance(value, str) else value
    return value if isinstance(typed, bool) else typed


def _step_data(job: Job, step: Step, pipeline: Pipeline) -> Data:
    data = _common_data(job)
    for section in ("inputs", "outputs") if not isinstance(job, PassedJob) else ():
        for key, value in data.get(section, {}).items():
            if isinstance(value, dict) and value.get("type") == "uri_folder":  # as its port says
                data[section][key] = {k: v for k, v in value.items() if k != "type"} or None
    for key, value in list(data.get("inputs", {}).items()):
        if key in step.bound and pipeline.inputs.get(step.bound[key]) == value:
            data["inputs"][key] = f"${{{{parent.inputs.{step.bound[key]}}}}}"
        elif isinstance(value, dict) and Source.parse(value["path"]):
            data["inputs"][key] = value if "mode" in value else value["path"]
    if isinstance(job, PassedJob):
        return job.put_back(data)
    # Always a component, as only that can say whether the step may be reused.
    component = {"type": "command", **_take(data, _COMPONENT_KEYS), **_ports(job)}
    component["is_deterministic"] = step.is_deterministic
    data.pop("description", None)  # Azure would count it among the step's settings
    if isinstance(job, SweepJob):
        component |= _take(data, ("distribution",))
        return {"type": "sweep", "trial": component, **data}
    return {"type": "command", "component": component, **data}


def _ports(job: Job) -> Data:
    space = job.search_space if isinstance(job, SweepJob) else {}

    def type_of(key: str, value: DataInput | str | None) -> str:
        if isinstance(value, DataInput):
            return value.type or "uri_folder"
        return _parameter_type(space[key]) if key in space else "string"

    inputs = {key: {"type": type_of(key, value)} for key, value in job.inputs.items()}
    outputs = {key: {"type": output.type or "uri_folder"} for key, output in job.outputs.items()}
    return {key: ports for key, ports in (("inputs", inputs), ("outputs", outputs)) if ports}


def _parameter_type(expression: Expression) -> str:
    if expression.type != "choice":
        return "integer" if expression.type == "randint" else "number"
    kinds = {type(_choice(value)) for value in expression.values}
    return "integer" if kinds == {int} else "number" if kinds <= {int, float} else "string"


def _quote_ambiguous(value: Any) -> Any:
    """The SDK reads YAML 1.1, where a bare `no` is False and a bare `12:30` is 750."""
    if isinstance(value, dict):
        return {_quote_ambiguous(key): _quote_ambiguous(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_quote_ambiguous(item) for item in value]
    if not isinstance(value, str):
        return value
    is_word = value.lower() in ("y", "n", "yes", "no", "on", "off", "true", "false", "null")
    is_plain = (value[:1].isalpha() or value[:1] in ("/", "$", "_")) and value.isprintable()
    return str(value) if is_plain and not is_word else DoubleQuotedScalarString(value)
