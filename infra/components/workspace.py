"""The Azure ML workspace, and its managed network."""

from collections.abc import Sequence
from dataclasses import dataclass

from pulumi import Input, Resource, ResourceOptions
from pulumi_azure_native import machinelearningservices as ml

from infra._state import lifelong
from infra.components.base import Component, Placement
from infra.config import NetworkConfig
from infra.names import digest


@dataclass(frozen=True)
class WorkspaceArgs:
    placement: Placement
    workspace_name: Input[str]
    storage_account_id: Input[str]
    key_vault_id: Input[str]
    application_insights_id: Input[str]
    container_registry_id: Input[str]
    network: NetworkConfig | None = None
    image_build_compute: Input[str] | None = None
    protect: bool = False
    after: Sequence[Resource] = ()  # what must exist first, besides the resources above
    secrets_vault_id: Input[str] | None = None  # a second vault, which nodes must reach


class Workspace(Component):
    """An Azure ML workspace that reaches its storage by identity."""

    def __init__(self, name: str, args: WorkspaceArgs, opts: ResourceOptions | None = None) -> None:
        super().__init__("Workspace", name, opts)
        self.workspace = ml.Workspace(
            name,
            **args.placement.as_args(),
            workspace_name=args.workspace_name,
            sku=ml.SkuArgs(name="Basic", tier=ml.SkuTier.BASIC),
            # Azure gives this identity its roles itself, and refuses a second assignment of them.
            identity=ml.ManagedServiceIdentityArgs(type="SystemAssigned"),
            storage_account=args.storage_account_id,
            key_vault=args.key_vault_id,
            application_insights=args.application_insights_id,
            container_registry=args.container_registry_id,
            system_datastores_auth_mode="Identity",
            # The managed network governs the nodes. Submitters still come in from outside.
            public_network_access="Enabled",
            managed_network=_managed_network(args.network, args) if args.network else None,
            image_build_compute=args.image_build_compute,
            opts=self.child(protect=args.protect, depends_on=args.after),
        )
        principal_id = self.workspace.identity.apply(
            lambda identity: identity.principal_id if identity else ""
        )
        self.principal_id = lifelong(self.workspace, principal_id, "identity.principalId")
        self.register_outputs({"workspace_name": self.workspace.name})


def _managed_network(network: NetworkConfig, args: WorkspaceArgs) -> ml.ManagedNetworkSettingsArgs:
    """Return the managed network's isolation mode and outbound rules."""
    # Azure makes no endpoints for the queues and tables that `parallel` jobs use.
    targets = {"queue": args.storage_account_id, "table": args.storage_account_id}
    if not network.approved_only:
        # In this mode Azure makes the others only for resources with no public access. These keep
        # theirs for submitters, so their endpoints are listed too.
        targets |= {
            "blob": args.storage_account_id,
            "file": args.storage_account_id,
            "registry": args.container_registry_id,
        }
    if args.secrets_vault_id is not None:
        # Azure knows only of the workspace's own vault.
        targets["vault"] = args.secrets_vault_id
    endpoints = {
        f"endpoint-{target}": ml.PrivateEndpointOutboundRuleArgs(
            type="PrivateEndpoint",
            destination=ml.PrivateEndpointDestinationArgs(
                service_resource_id=resource_id, subresource_target=target
            ),
        )
        for target, resource_id in targets.items()
    }
    hosts = {
        f"host-{digest(host)[:12]}": ml.FqdnOutboundRuleArgs(type="FQDN", destination=host)
        for host in network.allowed_hosts
    }
    return ml.ManagedNetworkSettingsArgs(
        isolation_mode=network.isolation,
        firewall_sku="Basic" if network.approved_only else None,
        outbound_rules={**endpoints, **hosts},
    )
