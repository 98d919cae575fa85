"""Write the table of keys that Azure ML knows, from the schemas of the installed SDK.

    python -m tools.generate_known_keys

The schemas are private to azure-ai-ml, so this runs at development time and a test catches drift.
"""

import json
from typing import Any

from azure.ai.ml._schema.assets.environment import EnvironmentSchema
from azure.ai.ml._schema.core.fields import ExperimentalField, UnionField
from azure.ai.ml._schema.job.command_job import CommandJobSchema
from marshmallow import Schema, fields

from jobs.spec.known_keys import TABLE_FILE, Shape


def table() -> dict[str, Shape]:
    context = {"base_path": "."}
    job = _of_schema(CommandJobSchema(context=context))
    # `environment: file:env.yml` may hold all that a file of its own can.
    environment = _of_schema(EnvironmentSchema(context=context))
    job["keys"]["environment"] = _merge(job["keys"]["environment"], environment)
    return {"command": job}


def _of_schema(schema: Schema) -> Shape:
    keys = {field.data_key or name: _of_field(field) for name, field in schema.fields.items()}
    return {"keys": keys}


def _of_field(field: Any) -> Shape:
    if field.dump_only:
        return {"read_only": True}
    if isinstance(field, ExperimentalField):
        return _of_field(field.experimental_field)
    if isinstance(field, UnionField):
        shape: Shape = {}
        for option in field.union_fields:
            shape = _merge(shape, _of_field(option))
        return shape
    if isinstance(field, fields.Nested):
        return _of_schema(field.schema)
    if isinstance(field, fields.Dict):
        return {"values": _of_field(field.value_field) if field.value_field else {"any": True}}
    if isinstance(field, fields.List):
        return {"items": _of_field(field.inner)}
    if isinstance(field, fields.Raw):
        return {"any": True}
    return {"typed" if isinstance(field, fields.Number | fields.Boolean) else "text": True}


def _merge(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    both = {
        key: _merge(first[key], second[key])
        for key in first.keys() & second.keys()
        if isinstance(first[key], dict)
    }
    return first | second | both


if __name__ == "__main__":
    TABLE_FILE.write_text(json.dumps(table(), indent=1, sort_keys=True) + "\n")
