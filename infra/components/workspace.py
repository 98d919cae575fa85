"""The Azure ML workspace, and its managed network."""

from collections.abc import Sequence
from dataclasses import dataclass

from pulumi import Input, Resource, ResourceOptions
from pulumi_azure_native import machinelearningservices as ml

from infra._endpoints import Endpoint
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
    private: bool = False  # whether it and its storage are reached only through private endpoints
    registry_is_closed: bool = False  # whether the registry's public access is off
    outbound_endpoints: Sequence[Endpoint] = ()  # existing resources that nodes must reach
    subnet_id: Input[str] | None = None  # where serverless nodes go, without a managed network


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
            # A managed network governs only the nodes, and leaves this as it is.
            public_network_access="Disabled" if args.private else "Enabled",
            serverless_compute_settings=_serverless_in(args.subnet_id),
            managed_network=_managed_network(args.network, args) if args.network else None,
            image_build_compute=args.image_build_compute,
            opts=self.child(protect=args.protect, depends_on=args.after),
        )
        principal_id = self.workspace.identity.apply(
            lambda identity: identity.principal_id if identity else ""
        )
        self.principal_id = lifelong(self.workspace, principal_id, "identity.principalId")
        self.register_outputs({"workspace_name": self.workspace.name})


def _serverless_in(subnet_id: Input[str] | None) -> ml.ServerlessComputeSettingsArgs | None:
    """Return the settings that put serverless nodes in the clusters' subnet, if there is one."""
    if subnet_id is None:
        return None
    return ml.ServerlessComputeSettingsArgs(
        serverless_compute_custom_subnet=subnet_id, serverless_compute_no_public_ip=True
    )


def _managed_network(network: NetworkConfig, args: WorkspaceArgs) -> ml.ManagedNetworkSettingsArgs:
    """Return the managed network's isolation mode and outbound rules."""
    # Azure makes no endpoints for the queues and tables that `parallel` jobs use.
    targets = {"queue": args.storage_account_id, "table": args.storage_account_id}
    # Azure makes the other endpoints itself if only approved traffic may leave, or if the resource
    # has no public access. A rule of ours would then collide with Azure's.
    if not network.approved_only and not args.private:
        targets |= {"blob": args.storage_account_id, "file": args.storage_account_id}
    if not network.approved_only and not args.registry_is_closed:
        targets["registry"] = args.container_registry_id
    if args.secrets_vault_id is not None:
        # Azure knows only of the workspace's own vault.
        targets["vault"] = args.secrets_vault_id
    endpoints = {f"endpoint-{group}": _rule(target, group) for group, target in targets.items()}
    for each in args.outbound_endpoints:
        endpoints[f"{each.group}-{each.target}"] = _rule(each.existing, each.group)
    hosts = {
        f"host-{digest(host)[:12]}": ml.FqdnOutboundRuleArgs(type="FQDN", destination=host)
        for host in network.allowed_hosts
    }
    return ml.ManagedNetworkSettingsArgs(
        isolation_mode=network.isolation,
        firewall_sku="Basic" if network.approved_only else None,
        outbound_rules={**endpoints, **hosts},
    )


def _rule(resource_id: Input[str] | None, group: str) -> ml.PrivateEndpointOutboundRuleArgs:
    """Return the rule that gives the managed network an endpoint for one part of a resource."""
    return ml.PrivateEndpointOutboundRuleArgs(
        type="PrivateEndpoint",
        destination=ml.PrivateEndpointDestinationArgs(
            service_resource_id=resource_id, subresource_target=group
        ),
    )
