"""Which roles `pulumi up` needs on what, and whether the user has them."""

import fnmatch
from collections.abc import Iterator
from dataclasses import dataclass, replace

from infra import _resource_ids as ids
from infra._endpoints import subnet_endpoints
from infra._given import Given
from infra.config import StackConfig
from jobs.azure._service.replies import Permission
from jobs.azure._service.session import Session, is_denial
from jobs.findings import RefusedError


@dataclass(frozen=True)
class Need:
    """Some actions that `pulumi up` takes, and the least built-in role that allows them."""

    role: str
    purpose: str  # completes "`pulumi up` needs the role to ..."
    actions: tuple[str, ...]
    also_reads: bool = True  # whether the role lets its holder read the resource
    is_certain: bool = True  # whether `pulumi up` is known to fail without it

    def is_met_by(self, grants: list[Permission]) -> bool:
        """Return whether the user's roles, whichever they are, allow all the actions."""
        return all(allows(grants, action) for action in self.actions)

    def remedy(self, scope: str) -> str:
        """Return the sentence that says how to get the role."""
        return (
            f'Have an owner run `az role assignment create --role "{self.role}" --scope {scope} '
            "--assignee YOUR_ID`."
        )


TO_READ = Need("Reader", "look it up", ())
_TO_ASSIGN = Need(
    "Role Based Access Control Administrator",
    "assign roles",
    ("Microsoft.Authorization/roleAssignments/write",),
)
_TO_MAKE_GROUP = Need(
    "Contributor", "make its group", ("Microsoft.Resources/subscriptions/resourceGroups/write",)
)
_TO_FILL_GROUP = Need(
    "Contributor",
    "make its resources",
    tuple(
        f"Microsoft.{kind}/write"
        for kind in (
            "MachineLearningServices/workspaces",
            "Storage/storageAccounts",
            "KeyVault/vaults",
            "ManagedIdentity/userAssignedIdentities",
            "Insights/components",
        )
    ),
)
ON_SUBSCRIPTION, ON_GROUP = (_TO_MAKE_GROUP, _TO_ASSIGN), (_TO_FILL_GROUP, _TO_ASSIGN)
_TO_JOIN_SUBNET = Need(
    "Network Contributor", "join it", ("Microsoft.Network/virtualNetworks/subnets/join/action",)
)
_TO_LINK_NETWORK = Need(
    "Network Contributor",
    "link DNS zones to it",
    ("Microsoft.Network/virtualNetworks/join/action",),
)
_TO_JOIN_NETWORK = replace(
    _TO_LINK_NETWORK, purpose="make clusters in it, according to Microsoft", is_certain=False
)
_TO_JOIN_ZONE = Need(
    "Private DNS Zone Contributor",
    "add the endpoints' records",
    ("Microsoft.Network/privateDnsZones/join/action",),
)
_TO_SEND_LOGS = Need(
    "Log Analytics Contributor",
    "send logs to it",
    ("Microsoft.OperationalInsights/workspaces/sharedKeys/action",),
)
# The approver's role has no such action for storage.
_TO_APPROVE = {
    ids.REGISTRY: Need(
        "Azure AI Enterprise Network Connection Approver",
        "approve a private endpoint",
        ("Microsoft.ContainerRegistry/registries/privateEndpointConnectionsApproval/action",),
        also_reads=False,
    ),
    ids.STORAGE_ACCOUNT: Need(
        "Storage Account Contributor",
        "approve a private endpoint",
        ("Microsoft.Storage/storageAccounts/PrivateEndpointConnectionsApproval/action",),
    ),
}


def needs_on(given: Given, config: StackConfig, subscription: str) -> Iterator[Need]:
    """Yield what `pulumi up` needs on an existing resource, apart from reading it."""
    kind, private = given.kind, config.private_access
    if kind is ids.GROUP:
        yield from ON_GROUP
    elif kind is ids.SUBNET:
        yield _TO_JOIN_SUBNET
    elif kind is ids.VIRTUAL_NETWORK and private and private.dns == "create":
        yield _TO_LINK_NETWORK
    elif kind is ids.VIRTUAL_NETWORK and given.key == "cluster_network.subnet":
        yield _TO_JOIN_NETWORK
    elif kind is ids.DNS_ZONE:
        yield _TO_JOIN_ZONE
    elif kind is ids.LOG_ANALYTICS:
        # Application Insights needs this only for a workspace in another subscription.
        if config.diagnostics or given.id.subscription != subscription.lower():
            yield _TO_SEND_LOGS
    elif kind in (ids.REGISTRY, ids.CONTAINER):
        yield _TO_ASSIGN
    elif kind is ids.STORAGE_ACCOUNT and config.network:
        yield _TO_ASSIGN  # The workspace is given the role that approves its endpoints.
    has_endpoint = any(given.id.same_as(each.existing) for each in subnet_endpoints(config))
    if has_endpoint or (config.network and kind in _TO_APPROVE):
        yield _TO_APPROVE[kind]


def list_permissions(session: Session, scope: str) -> list[Permission]:
    """Return what the user's roles allow at a scope, or nothing if they may not list that."""
    url = f"{scope}/providers/Microsoft.Authorization/permissions"
    api = {"api-version": "2022-04-01"}
    try:
        return list(session.items(Permission, "read your permissions", url, api))
    except RefusedError as refused:
        if is_denial(refused):
            return []
        raise


def allows(grants: list[Permission], action: str) -> bool:
    """Return whether any of the user's roles allows an action."""

    def matches(patterns: list[str]) -> bool:
        return any(fnmatch.fnmatchcase(action.lower(), pattern.lower()) for pattern in patterns)

    return any(matches(grant.actions) and not matches(grant.not_actions) for grant in grants)
