"""All that a team's training jobs need, in one resource group."""

from typing import Any

import pulumi
from pulumi import Output, ResourceOptions
from pulumi_azure_native import authorization, resources

from infra import names
from infra.components._leftover_data import LeftoverData, find_leftover_data
from infra.components._live import BUILDER, read_live_platform
from infra.components.access import Access, AccessArgs
from infra.components.base import Component, Placement
from infra.components.budget import Budget, BudgetArgs
from infra.components.cluster import Cluster, ClusterArgs
from infra.components.data import DataAssets, DataAssetsArgs
from infra.components.identity import ClusterIdentity, ClusterIdentityArgs
from infra.components.monitoring import Monitoring, MonitoringArgs
from infra.components.registry import Registry, RegistryArgs
from infra.components.storage import Storage, StorageArgs
from infra.components.vault import Vault, VaultArgs
from infra.components.workspace import Workspace, WorkspaceArgs
from infra.config import ClusterConfig, ConfigError, StackConfig
from infra.outputs import AssetOutput, ClusterOutput, StackOutputs
from infra.roles import Role

# A person who deploys is logged in through this application; a service principal is its own.
AZURE_CLI_CLIENT_ID = "04b07795-8ddb-461a-bbee-02f9e1bf7b46"
# Without storage keys, a `parallel` job reaches its queues and tables as its cluster's identity.
_PARALLEL_ROLES = (Role.QUEUE_CONTRIBUTOR, Role.TABLE_CONTRIBUTOR)


class Platform(Component):
    """The whole stack: a workspace with what it needs, clusters, access, data and a budget."""

    def __init__(self, name: str, args: StackConfig, opts: ResourceOptions | None = None) -> None:
        super().__init__("Platform", name, opts)
        self._prefix, self._config = name, args
        self._login = authorization.get_client_config(pulumi.InvokeOptions(parent=self))
        leftovers = self._fit_to_live_platform()
        ours = {"project": "amlstack", "stack": args.name}
        theirs = {key.lower() for key in args.tags}
        tags = {key: value for key, value in ours.items() if key not in theirs} | args.tags
        self.group = resources.ResourceGroup(
            names.resource_group_prefix(args.name),
            location=args.location,
            tags=tags,
            opts=self.child(protect=args.protect),
        )
        self._placement = Placement(self.group.name, args.location, tags)
        self._names = self.group.name.apply(
            lambda group: names.Names.of(args.name, group, self._login.subscription_id)
        )
        self._add_secrets_vault()
        self._add_workspace()
        self._add_clusters()
        self._add_submitters()
        self.data = DataAssets(
            name,
            DataAssetsArgs(
                self.group.name,
                self.workspace.workspace.name,
                self.storage.account.name,
                self.storage.datasets.name,
                args.data_assets,
                existing=leftovers.names,
            ),
            self.child(),
        )
        if args.budget:
            Budget(
                name,
                BudgetArgs(self.group.id, self._hyphenated_name(63), args.budget),
                self.child(),
            )
        self.outputs = self._describe()
        self.register_outputs({"workspace": self.workspace.workspace.name})

    def export(self) -> None:
        """Export `outputs` as the stack's outputs, for `jobs` to read."""
        data = self.outputs.apply(lambda outputs: outputs.model_dump(mode="json"))
        for key in StackOutputs.model_fields:
            pulumi.export(key, data[key])

    def _fit_to_live_platform(self) -> LeftoverData:
        """Refuse the changes that an existing platform can't take, and return its leftover data."""
        leftovers = LeftoverData()
        live = read_live_platform(self._prefix, self._config)
        if not live:
            return leftovers
        if not live.is_moved_by(self._config):
            self._config = live.with_builder_kept(self._config)
            opts = pulumi.InvokeOptions(parent=self)
            leftovers = find_leftover_data(live, self._config.data_assets, opts)
        refusals = [*live.refusals(self._config), *leftovers.refusals]
        if refusals:
            raise pulumi.RunError(str(ConfigError(refusals)))
        return leftovers

    def _hyphenated_name(self, most: int) -> Output[str]:
        return self._names.apply(lambda names: names.hyphenated(most))

    def _compact_name(self, most: int) -> Output[str]:
        return self._names.apply(lambda names: names.compact(most))

    def _cluster_name(self, logical: str, cluster: ClusterConfig) -> Output[str]:
        # A cluster can't move into a managed network either.
        fixed = (cluster.provisioned_size.name, cluster.priority, str(bool(self._config.network)))
        return self._names.apply(lambda names: names.cluster(logical, *fixed))

    def _add_secrets_vault(self) -> None:
        """Add the vault for jobs' secrets, whose roles don't open the workspace's own secrets.

        Submitters set secrets from outside a managed network, so like storage it stays public, or
        open to their addresses.
        """
        config = self._config
        args = VaultArgs(
            self._placement,
            self._names.apply(lambda names: names.secrets_vault()),
            self._login.tenant_id,
            purge_protection=config.purge_protection,
            protect=config.protect,
            allowed_ips=config.network.submitter_ips if config.network else [],
        )
        self.secrets_vault = Vault(f"{self._prefix}-secrets", args, self.child())

    def _add_workspace(self) -> None:
        """Add the workspace, and the storage, registry, vault and monitoring that it needs."""
        name, placement, protect = self._prefix, self._placement, self._config.protect
        network = self._config.network
        allowed_ips = network.submitter_ips if network else []
        self._builder = ClusterConfig(size=network.image_build_size) if network else None
        self.storage = Storage(
            name, StorageArgs(placement, self._compact_name(24), allowed_ips, protect), self.child()
        )
        self.registry = Registry(
            name,
            RegistryArgs(placement, self._compact_name(50), bool(network), allowed_ips, protect),
            self.child(),
        )
        self.vault = Vault(
            name,
            VaultArgs(
                placement,
                self._hyphenated_name(24),
                self._login.tenant_id,
                purge_protection=self._config.purge_protection,
                private=bool(network),
                protect=protect,
            ),
            self.child(),
        )
        self.monitoring = Monitoring(
            name, MonitoringArgs(placement, self._hyphenated_name(63)), self.child()
        )
        self.workspace = Workspace(
            name,
            WorkspaceArgs(
                placement,
                self._hyphenated_name(32),
                storage_account_id=self.storage.account.id,
                key_vault_id=self.vault.vault.id,
                application_insights_id=self.monitoring.insights.id,
                container_registry_id=self.registry.registry.id,
                network=network,
                image_build_compute=self._cluster_name(BUILDER, self._builder)
                if self._builder
                else None,
                protect=protect,
                # Setting these later would erase the CORS rules that the workspace adds.
                after=[self.storage.blob_service],
                secrets_vault_id=self.secrets_vault.vault.id,
            ),
            self.child(),
        )

    def _add_clusters(self) -> None:
        """Add the configured clusters. In a managed network, first add one that builds images."""
        first: list[pulumi.Resource] = []
        if self._builder:
            # The workspace approves its own private endpoints, as the first cluster is made.
            scopes = {Role.NETWORK_APPROVER: self.group.id}
            approver = self._access(
                "workspace", self.workspace.principal_id, "ServicePrincipal", scopes
            )
            # A registry behind a network can't build, so a cluster does. It alone may push.
            pusher = self._identity("builder", {Role.ACR_PUSH: self.registry.registry.id})
            first = [self._cluster(BUILDER, self._builder, pusher, [*approver.assignments]).compute]
        self.identity = self._identity(
            "clusters",
            {
                Role.ACR_PULL: self.registry.registry.id,
                Role.SECRETS_USER: self.secrets_vault.vault.id,
                **dict.fromkeys(_PARALLEL_ROLES, self.storage.account.id),
            },
        )
        self.clusters = {
            logical: self._cluster(logical, cluster, self.identity, first)
            for logical, cluster in self._config.enabled_clusters.items()
        }

    def _identity(self, purpose: str, roles: dict[Role, Output[str]]) -> ClusterIdentity:
        """Return an identity with these roles, and the one on storage that every job needs."""
        scopes = roles | {Role.BLOB_CONTRIBUTOR: self.storage.account.id}
        name = Output.concat(self._hyphenated_name(64), "-", purpose)
        args = ClusterIdentityArgs(self._placement, name, self._login.subscription_id, scopes)
        return ClusterIdentity(f"{self._prefix}-{purpose}", args, self.child())

    def _cluster(
        self,
        logical: str,
        config: ClusterConfig,
        identity: ClusterIdentity,
        after: list[pulumi.Resource],
    ) -> Cluster:
        args = ClusterArgs(
            self._placement,
            self.workspace.workspace.name,
            self._cluster_name(logical, config),
            config,
            identity,
            in_managed_network=bool(self._config.network),
            after=after,
        )
        return Cluster(f"{self._prefix}-{logical}", args, self.child())

    def _add_submitters(self) -> None:
        """Give each submitter the roles that submitting a job needs."""
        config, login = self._config, self._login
        types: dict[str, str] = {principal.id: principal.type for principal in config.submitters}
        if config.deployer_can_submit:
            guess = "User" if login.client_id == AZURE_CLI_CLIENT_ID else "ServicePrincipal"
            types.setdefault(login.object_id.lower(), config.deployer_type or guess)
        scopes = {
            Role.DATA_SCIENTIST: self.workspace.workspace.id,
            Role.BLOB_CONTRIBUTOR: self.storage.account.id,
            Role.FILE_CONTRIBUTOR: self.storage.account.id,
            Role.SECRETS_OFFICER: self.secrets_vault.vault.id,
        }
        if config.submitters_push_images:
            scopes[Role.ACR_PUSH] = self.registry.registry.id
        for principal_id, principal_type in types.items():
            self._access(principal_id, principal_id, principal_type, scopes)

    def _access(
        self, who: str, principal_id: pulumi.Input[str], kind: str, scopes: dict[Role, Output[str]]
    ) -> Access:
        args = AccessArgs(self._login.subscription_id, principal_id, kind, scopes)
        return Access(f"{self._prefix}-{who}", args, self.child())

    def _describe(self) -> Output[StackOutputs]:
        """Return the stack's outputs, which resolve once the resources have their names."""
        config = self._config

        def describe(made: dict[str, Any]) -> StackOutputs:
            return StackOutputs(
                subscription_id=self._login.subscription_id,
                tenant_id=self._login.tenant_id,
                resource_group=made["group"],
                location=config.location,
                workspace=made["workspace"],
                registry_login_server=made["registry"],
                secrets_vault=made["secrets_vault"],
                default_cluster=config.effective_default_cluster,
                clusters={
                    logical: ClusterOutput.describing(cluster, made["clusters"][logical])
                    for logical, cluster in config.enabled_clusters.items()
                },
                data_assets={
                    name: AssetOutput.describing(asset, name)
                    for name, asset in config.data_assets.items()
                },
            )

        return Output.all(
            group=self.group.name,
            workspace=self.workspace.workspace.name,
            registry=self.registry.login_server,
            secrets_vault=self.secrets_vault.vault.name,
            clusters={logical: each.compute.name for logical, each in self.clusters.items()},
        ).apply(describe)
