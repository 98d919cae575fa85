"""Hold a request's body to Microsoft's schema for it, and to the keys that the schema names."""

import functools
import json
from pathlib import Path

import jsonschema


class ArmSchema:
    def __init__(self, folder, api_version, provider):
        (file,) = Path(folder, "arm-schemas", api_version).glob(f"{provider}*.json")
        self.api_version = api_version
        self._root = _without_expressions(json.loads(file.read_text(encoding="utf-8-sig")))
        self._validator = jsonschema.Draft4Validator(self._root)

    def problems(self, resource_type, name, body):
        (definition,) = {
            json.dumps(definition): definition
            for section, definitions in self._root.items()
            if section.lower().endswith("resourcedefinitions")
            for definition in definitions.values()
            if definition["properties"]["type"]["enum"] == [resource_type]
            and section.startswith(("resource", "extension", "subscription", "unknown"))
        }.values()
        if resource_type.count("/") > 1:  # in a template, a child's name has its parents' in front
            definition = definition | {"properties": definition["properties"] | {"name": {}}}
        resource = {"type": resource_type, "apiVersion": self.api_version, "name": name, **body}
        errors = self._validator.evolve(schema=definition).iter_errors(resource)
        found = [jsonschema.exceptions.best_match([error]) for error in errors]
        return [f"{error.json_path}: {error.message[:300]}" for error in found] or [
            f"{path}: unknown key" for path in self._unknown_keys([definition], resource, "$")
        ]

    def _applying(self, schema, value):
        """The schema, and those of its parts that the value matches."""
        if "$ref" in schema:
            _, section, name = schema["$ref"].split("/")
            schema = self._root[section][name]
        yield schema
        for part in [*schema.get("allOf", []), *schema.get("oneOf", []), *schema.get("anyOf", [])]:
            if self._validator.evolve(schema=part).is_valid(value):
                yield from self._applying(part, value)

    def _unknown_keys(self, schemas, value, path):
        schemas = [part for schema in schemas for part in self._applying(schema, value)]
        if isinstance(value, list):
            for index, item in enumerate(value):
                items = [schema["items"] for schema in schemas if "items" in schema]
                yield from self._unknown_keys(items, item, f"{path}[{index}]")
        elif isinstance(value, dict):
            for key, item in value.items() if {} not in schemas else ():
                known = [s["properties"][key] for s in schemas if key in s.get("properties", {})]
                known += [s["additionalProperties"] for s in schemas if "additionalProperties" in s]
                if not known:
                    yield f"{path}.{key}"
                elif {} not in known:
                    yield from self._unknown_keys(known, item, f"{path}.{key}")


def _without_expressions(schema):
    """The one remote $ref lets a template put an [expression] anywhere. A body may not."""
    if isinstance(schema, list):
        return [
            _without_expressions(part)
            for part in schema
            if not (isinstance(part, dict) and part.get("$ref", "").endswith("/expression"))
        ]
    if isinstance(schema, dict):
        # A base type that forbids other keys would forbid its subtypes', so keys are checked apart.
        return {
            key: _without_expressions(value)
            for key, value in schema.items()
            if (key, value) != ("additionalProperties", False)
            and not (key == "id" and isinstance(value, str))
        }
    return schema


load_schema = functools.cache(ArmSchema)
