"""The one adapter between pulumi-policy and the plain functions in `rules`."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from pulumi_policy import (
    EnforcementLevel,
    PolicyConfigSchema,
    PolicyPack,
    ResourceValidationPolicy,
    StackValidationPolicy,
)
from pulumi_policy.proxy import UnknownValueError
from pydantic import TypeAdapter

from infra.policy.resources import UNKNOWN, Resource
from infra.policy.rules import RESOURCE_RULES, STACK_RULES, ResourceRule, StackRule

# A stack's policies are given outputs, and in a preview the provider knows few of those. So the
# inputs that each resource's policies saw are kept for them, by URN.
_inputs: dict[str, Any] = {}


def serve() -> None:
    """Offer every rule to the Pulumi engine as a mandatory policy."""
    policies = [*map(_resource_policy, RESOURCE_RULES), *map(_stack_policy, STACK_RULES)]
    PolicyPack("amlstack", policies, enforcement_level=EnforcementLevel.MANDATORY)


def _resource_policy(rule: ResourceRule) -> Any:
    def validate(args: Any, report: Any) -> None:
        _inputs[args.urn] = _plain(args.props)
        resource = Resource(args.resource_type, args.name, _inputs[args.urn])
        for violation in rule(resource, **args.get_config()):
            report(violation)

    return ResourceValidationPolicy(validate=validate, **_declaration(rule))


def _stack_policy(rule: StackRule) -> Any:
    def validate(args: Any, report: Any) -> None:
        by_urn = {
            r.urn: Resource(r.resource_type, r.name, _inputs.get(r.urn) or _plain(r.props))
            for r in args.resources
        }
        for each in args.resources:
            by_urn[each.urn].after.extend(by_urn[other.urn] for other in each.dependencies)
            for key, others in each.property_dependencies.items():
                by_urn[each.urn].refers_to[key] = [by_urn[other.urn] for other in others]
        for violation in rule(list(by_urn.values()), **args.get_config()):
            report(violation)

    return StackValidationPolicy(validate=validate, **_declaration(rule))


def _declaration(rule: ResourceRule | StackRule) -> dict[str, Any]:
    """Return a policy's name, description and schema of limits, read from the rule's function."""
    limits = list(inspect.signature(rule).parameters.values())[1:]
    schema = {limit.name: TypeAdapter(limit.annotation).json_schema() for limit in limits}
    return {
        "name": rule.__name__.replace("_", "-"),
        "description": rule.__doc__,
        "config_schema": PolicyConfigSchema(schema) if schema else None,
    }


def _plain(value: Any) -> Any:
    """Copy properties into plain dicts and lists, with UNKNOWN for what a preview doesn't know.

    pulumi-policy would raise on reading such a value, and skip the whole rule.
    """
    if isinstance(value, Mapping):
        return {key: _item(value, key) for key in value}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_item(value, index) for index in range(len(value))]
    return value


def _item(container: Any, key: str | int) -> Any:
    try:
        return _plain(container[key])
    except UnknownValueError:
        return UNKNOWN
