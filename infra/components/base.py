"""What the components share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

import pulumi
from pulumi import Input, ResourceOptions


class _Placed(TypedDict):
    resource_group_name: Input[str]
    location: Input[str]
    tags: Mapping[str, str]


@dataclass(frozen=True)
class Placement:
    """The resource group, region and tags that a stack's resources share."""

    resource_group_name: Input[str]
    location: Input[str]
    tags: Mapping[str, str] = field(default_factory=dict)

    def as_args(self) -> _Placed:
        """Return the placement as keyword arguments for a resource."""
        return _Placed(
            resource_group_name=self.resource_group_name, location=self.location, tags=self.tags
        )


class Component(pulumi.ComponentResource):
    """The base of amlstack's components, whose Pulumi type is `amlstack:index:KIND`."""

    def __init__(self, kind: str, name: str, opts: ResourceOptions | None) -> None:
        # The type is part of every child's URN in users' state: changing one needs an alias.
        super().__init__(f"amlstack:index:{kind}", name, None, opts)

    def child(self, *, protect: bool = False, **options: Any) -> ResourceOptions:
        """Return the options for a resource that belongs to this component."""
        # Pass None rather than False, so that a child still inherits its parent's protection.
        return ResourceOptions(parent=self, protect=protect or None, **options)
