"""Write a planned job or pipeline as a file that `az ml job create` accepts."""

import io
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from jobs.spec.job import BaseJob, Data, as_job_file
from jobs.spec.pipeline import Pipeline, Source, Step


def pipeline_data(pipeline: Pipeline, jobs: Mapping[str, BaseJob]) -> Data:
    """Return the keys of a pipeline's job file, given the job of each step."""
    data = pipeline.to_data()
    # This is always written out, since Azure's pages disagree on its default.
    explicit = {"continue_on_step_failure": pipeline.settings.continue_on_step_failure}
    data["settings"] = data.get("settings", {}) | explicit
    data["jobs"] = {
        name: _step_data(job, pipeline.steps[name], pipeline) for name, job in jobs.items()
    }
    for key, (step, output) in pipeline.outputs.items():
        outputs = data["jobs"][step]["outputs"]
        data["outputs"][key], outputs[output] = outputs[output], f"${{{{parent.outputs.{key}}}}}"
    data.pop("steps", None)
    return as_job_file(pipeline.kind, data)


def dump_yaml(data: Data) -> str:
    """Return a job file's keys as YAML that the Azure SDK reads back unchanged."""
    yaml = YAML()
    yaml.width = 2**20  # A folded line is harder to read, and to edit.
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
    """Quote any text that the SDK's YAML 1.1 might misread, as `no` is False and `12:30` is 750."""
    if isinstance(value, dict):
        return {_quote_ambiguous(key): _quote_ambiguous(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_quote_ambiguous(item) for item in value]
    if not isinstance(value, str):
        return value
    is_word = value.lower() in ("y", "n", "yes", "no", "on", "off", "true", "false", "null")
    is_plain = (value[:1].isalpha() or value[:1] in ("/", "$", "_")) and value.isprintable()
    return str(value) if is_plain and not is_word else DoubleQuotedScalarString(value)
