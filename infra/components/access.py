"""Assign roles to one principal."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass

from pulumi import Input, Output, ResourceOptions
from pulumi_azure_native import authorization

from infra._resource_ids import ResourceId
from infra.components.base import Component
from infra.roles import Role


@dataclass(frozen=True)
class AccessArgs:
    subscription_id: str
    principal_id: Input[str]
    # Stating it lets Azure accept an identity that is too new to have reached every directory.
    principal_type: str
    scopes: Mapping[Role, Input[str]]  # each role, and the id of the resource that it is for


class Access(Component):
    """Assigns roles to one principal, each on one resource."""

    def __init__(self, name: str, args: AccessArgs, opts: ResourceOptions | None = None) -> None:
        super().__init__("Access", name, opts)
        self.assignments = [
            authorization.RoleAssignment(
                f"{name}-{role.name.lower().replace('_', '-')}",
                role_assignment_name=Output.all(scope, args.principal_id, role.value).apply(
                    assignment_name
                ),
                role_definition_id=_definition(role, scope, args.subscription_id),
                principal_id=args.principal_id,
                principal_type=args.principal_type,
                scope=scope,
                opts=self.child(),
            )
            for role, scope in args.scopes.items()
        ]
        self.register_outputs({})


def _definition(role: Role, scope: Input[str], subscription_id: str) -> str:
    """Return a role's id under its scope's subscription, which is how Azure gives it back."""
    subscription = scope.subscription if isinstance(scope, ResourceId) else subscription_id
    return f"/subscriptions/{subscription}/providers/Microsoft.Authorization/roleDefinitions/{role}"


def assignment_name(parts: list[str]) -> str:
    """Return an assignment's name, which is the same for the same scope, principal and role."""
    # The text is lowered, as Azure changes the case of ids between replies.
    return str(uuid.uuid5(uuid.NAMESPACE_URL, " ".join(parts).lower()))
