"""A planned job or pipeline as the keys of a file that `az ml job create` accepts."""

import io
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from jobs.spec.job import BaseJob, Data, as_job_file
from jobs.spec.pipeline import Pipeline, Source, Step


def pipeline_data(pipeline: Pipeline, jobs: Mapping[str, BaseJob]) -> Data:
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
    return as_job_file(pipeline.kind, data)


def dump_yaml(data: Data) -> str:
    yaml = YAML()
    yaml.width = 2**20  # a folded line is harder to read, and to edit
    text = io.StringIO()
    yaml.dump(_quote_ambiguous(data), text)
    return text.getvalue()


def _step_data(job: BaseJob, step: Step, pipeline: Pipeline) -> Data:
    """Return a step's keys, with its inputs bound to the pipeline's and to other steps' outputs."""

    def bound(key: str, value: Any) -> Any:
        if key in step.bound and pipeline.inputs.get(step.bound[key]) == value:
            return f"${{{{parent.inputs.{step.bound[key]}}}}}"
        if isinstance(value, dict) and Source.parse(value["path"]) and "mode" not in value:
            return value["path"]
        return value

    return job.to_step(
        lambda inputs: {key: bound(key, value) for key, value in inputs.items()},
        is_deterministic=step.is_deterministic,
    )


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
