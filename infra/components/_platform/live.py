"""What earlier updates have made of a platform, as the stack's state describes it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pulumi

from infra import names
from infra._resource_ids import ResourceId
from infra._state import dig, read_state
from infra.catalogue import find_size
from infra.config import StackConfig
from infra.config.clusters import closed_warning

BUILDER = "image.builder"  # the dot keeps it apart from any name in the configuration
_RELEASED_BUILDER_SIZE = "Standard_D4s_v3"  # the default of `image_build_size` in release 5dd674a
ISOLATIONS = ("AllowInternetOutbound", "AllowOnlyApprovedOutbound")  # the loosest first
GROUP, REGISTRY = "resources:ResourceGroup", "containerregistry:Registry"
PLATFORM, LOG_ANALYTICS = "amlstack:index:Platform", "operationalinsights:Workspace"
PRIVATE_ACCESS = "PrivateAccess"  # the component above the endpoints
_ML = "azure-native:machinelearningservices"


@dataclass(frozen=True)
class LivePlatform:
    """A platform that has got its workspace, as the stack's state describes it."""

    name: str  # its name in the Pulumi program
    group: str
    location: str
    workspace: str
    principal_id: str | None  # that of the workspace's identity
    isolation: str | None  # None without a managed network
    cluster_sizes: Mapping[str, str]  # by logical name, with the image builder
    data: frozenset[str]  # each NAME and NAME@VERSION that the state holds
    suffix: str  # the random digits in its resources' names
    owns_group: bool
    is_group_auto_named: bool
    registry_id: ResourceId
    has_registry_endpoint: bool  # in the company's subnet
    holders: Mapping[str, str]  # the names of what holds data, by their keys under `names`
    named: Mapping[str, str]  # the names that the last update's configuration gave, likewise

    def is_moved_by(self, config: StackConfig) -> bool:
        """Return whether the configuration names another region, which replaces everything."""
        return config.location != self.location

    def with_builder_kept(self, config: StackConfig) -> StackConfig:
        """Return the configuration, keeping the image builder's size if an old default chose it.

        The subscription may have no quota for today's default, and every cluster waits for the
        builder. So it is resized only when the configuration names a size.
        """
        size = find_size(self.cluster_sizes.get(BUILDER, ""))
        if not config.network or "image_build_size" in config.network.model_fields_set:
            return config
        if not size or size.name != _RELEASED_BUILDER_SIZE:
            return config
        pulumi.log.warn(closed_warning("network.image_build_size", size))
        network = config.network.model_copy(update={"image_build_size": size})
        return config.model_copy(update={"network": network})


def read_live_platform(name: str, config: StackConfig, subscription: str) -> LivePlatform | None:
    """Return the platform of this name, or None if it had no workspace under the config's name."""
    recorded = outputs_of(PLATFORM).get(name) or {}
    workspace = outputs_of(f"{_ML}:Workspace").get(name) or {}
    storage = outputs_of("storage:StorageAccount").get(name)
    # The storage still holds data after somebody has deleted the workspace.
    located = workspace or (recorded.get("workspace") and storage)
    if not located:
        return None
    group = outputs_of(GROUP).get(names.resource_group_prefix(config.name))
    stash = outputs_of("pulumi:index:Stash").get(stash_name(name, located["location"]))
    if stash:
        suffix = stash["output"]
    elif group:
        suffix = names.suffix_of(group["name"], subscription)
    else:
        return None
    # A program may have a second platform whose name starts with this one's.
    others = tuple(f"{each}-" for each in outputs_of(PLATFORM) if each.startswith(f"{name}-"))

    def children(type_name: str) -> dict[str, Any]:
        return {
            child.removeprefix(f"{name}-"): outputs
            for child, outputs in outputs_of(type_name).items()
            if child.startswith(f"{name}-") and not child.startswith(others)
        }

    vaults = outputs_of("keyvault:Vault")
    holders = {
        "workspace": workspace,
        "storage": storage,
        "registry": outputs_of(REGISTRY).get(name),
        "log_analytics": outputs_of(LOG_ANALYTICS).get(name),
        "application_insights": outputs_of("applicationinsights:Component").get(name),
        "vault": vaults.get(name),
        "secrets_vault": vaults.get(f"{name}-secrets"),
    }
    isolation = dig(workspace, "managedNetwork.isolationMode")
    return LivePlatform(
        name=name,
        group=group["name"] if group else _group_of(workspace, recorded),
        location=located["location"],
        workspace=workspace.get("name") or recorded["workspace"],
        principal_id=dig(workspace, "identity.principalId"),
        isolation=isolation if isolation in ISOLATIONS else None,
        cluster_sizes={
            logical: dig(outputs, "properties.properties.vmSize") or ""
            for logical, outputs in children(f"{_ML}:Compute").items()
        },
        data=frozenset(children(f"{_ML}:DataContainer") | children(f"{_ML}:DataVersion")),
        suffix=suffix,
        owns_group=bool(group),
        is_group_auto_named=not stash,
        registry_id=ResourceId(workspace.get("containerRegistry") or ""),
        has_registry_endpoint="registry" in children("network:PrivateEndpoint"),
        holders={key: outputs["name"] for key, outputs in holders.items() if outputs},
        named=recorded.get("named") or {},
    )


def _group_of(workspace: Mapping[str, Any], recorded: Mapping[str, Any]) -> str:
    """Return the name of a platform's group where the state doesn't have the group itself."""
    return dig(recorded, "named.resource_group") or ResourceId(workspace["storageAccount"]).group


def had_private_access(name: str) -> bool:
    """Return whether an earlier update had private access, even one that failed halfway."""
    return name in outputs_of(f"amlstack:index:{PRIVATE_ACCESS}")


def stash_name(platform: str, location: str) -> str:
    """Return the name under which the state keeps a platform's random digits in one region."""
    return f"{platform}-{location}"


def outputs_of(type_name: str) -> dict[str, Any]:
    """Return the outputs of the platforms' resources of one type, by their names."""
    state = read_state()
    parts = {urn: urn.split("::", 3) for urn in state}
    return {
        own_name: state[urn]
        for urn, (_, _, types, own_name) in parts.items()
        if PLATFORM in types and types.endswith(type_name)
    }
