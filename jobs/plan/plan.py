"""The plan: a resolved job and the versions of all that it uses."""

import io
from typing import Any

from pydantic import BaseModel, ConfigDict
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from jobs.spec.job import Job

SCHEMA_URL = "https://azuremlschemas.azureedge.net/latest/commandJob.schema.json"


class Versions(BaseModel):
    model_config = ConfigDict(frozen=True)

    code: str | None
    environment: str | None  # None for a job that another tool submitted
    data: dict[str, str | None]  # by input; None for local data that is too large to read through


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True)

    job: Job
    versions: Versions

    def to_data(self) -> dict[str, Any]:
        data = {"$schema": SCHEMA_URL, "type": "command", **self.job.to_data()}
        data["resources"] = {"instance_count": self.job.nodes, **self.job.resources.to_data()}
        if self.job.outputs:  # a blank output is written as it is typed, not as {}
            data["outputs"] = {key: output or None for key, output in data["outputs"].items()}
        return data

    def to_yaml(self) -> str:
        """A file that `az ml job create` accepts from any folder."""
        return dump_yaml(self.to_data())


def dump_yaml(data: dict[str, Any]) -> str:
    yaml = YAML()
    yaml.width = 2**20  # a folded line is harder to read, and to edit
    text = io.StringIO()
    yaml.dump(_quote_ambiguous(data), text)
    return text.getvalue()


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
