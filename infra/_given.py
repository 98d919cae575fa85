"""The existing resources that a stack's configuration names, and whether they suit the stack.

`pulumi up` and `doctor` each look them up in their own way, and both judge them here.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from infra import _resource_ids as ids
from infra._endpoints import needed_zones
from infra._resource_ids import Kind, ResourceId
from infra._wording import normalise
from infra.config import StackConfig


@dataclass(frozen=True)
class Given:
    """An existing resource that the stack needs."""

    key: str  # the config key that names it
    kind: Kind
    id: ResourceId
    # Whether the update goes on if it can't be read. A subnet's network only tells the region.
    is_optional: bool = False


@dataclass(frozen=True)
class Facts:
    """What Azure says of an existing resource. Each kind has only some of these."""

    location: str | None = None
    public_access: str | None = None  # a registry's or an account's, such as Disabled
    default_action: str | None = None  # of its firewall, such as Deny
    tier: str | None = None  # a registry's
    login_server: str | None = None
    has_hierarchical_namespace: bool = False  # whether an account is an ADLS Gen2 one
    delegations: tuple[str, ...] = ()  # the services that a subnet is reserved for

    @property
    def is_closed(self) -> bool:
        """Whether its public access is off, rather than behind a firewall."""
        return (self.public_access or "").lower() == "disabled"

    @property
    def is_public(self) -> bool:
        """Whether a registry or an account admits every address."""
        access, action = self.public_access or "Enabled", self.default_action or "Allow"
        return (access.lower(), action.lower()) == ("enabled", "allow")


class Misfit(NamedTuple):
    """Why the resource that a config key names doesn't suit the stack."""

    key: str
    message: str


def given_resources(config: StackConfig) -> Iterator[Given]:
    """Yield each existing resource under each key that names it, a parent before its child."""
    existing, private = config.existing, config.private_access
    for key, kind, resource in (
        ("resource_group", ids.GROUP, existing.resource_group),
        ("registry", ids.REGISTRY, existing.registry),
        ("log_analytics", ids.LOG_ANALYTICS, existing.log_analytics),
    ):
        if resource:
            yield Given(f"existing.{key}", kind, resource)
    for key, subnet in _subnets(config).items():
        yield Given(key, ids.VIRTUAL_NETWORK, subnet.parent, is_optional=True)
        yield Given(key, ids.SUBNET, subnet)
    if private:
        for index, network in enumerate(private.linked_networks):
            yield Given(f"private_access.linked_networks[{index}]", ids.VIRTUAL_NETWORK, network)
        for zone in filter(None, map(private.existing_zone, needed_zones(config))):
            key = "dns_zones" if zone in private.dns_zones else "dns_resource_group"
            yield Given(f"private_access.{key}", ids.DNS_ZONE, zone)
    for name, datastore in config.datastores.items():
        yield Given(f"datastores.{name}.account", ids.STORAGE_ACCOUNT, datastore.account)
        yield Given(f"datastores.{name}.container", ids.CONTAINER, datastore.container_id)


def in_wrong_subscription(config: StackConfig, subscription: str) -> Iterator[Misfit]:
    """Yield a misfit for each resource that Azure wants in the stack's subscription."""
    group = config.existing.resource_group
    if group and group.subscription != subscription.lower():
        yield Misfit(
            "existing.resource_group",
            f"It is in the subscription {group.subscription}, and the stack deploys to "
            f"{subscription}. Run `pulumi config set azure-native:subscriptionId "
            f"{group.subscription}`.",
        )
    # Once the stack deploys to its group's subscription, the subnets must be there too.
    own = group.subscription if group else subscription.lower()
    for key, subnet in _subnets(config).items():
        if subnet.subscription != own:
            yield Misfit(
                key,
                f"It is in the subscription {subnet.subscription}, and Azure needs it in the "
                f"workspace's subscription, {own}. Ask for a subnet there, in a peered network if "
                "need be.",
            )


def misfits(config: StackConfig, found: Mapping[str, Facts]) -> Iterator[Misfit]:
    """Yield a misfit for each resource that Azure would refuse, or no node could reach.

    `found` has the facts by resource id. A resource that isn't in it isn't judged.
    """
    for key, subnet in _subnets(config).items():
        location = found.get(subnet.parent, Facts()).location
        if location and normalise(location) != config.location:
            yield Misfit(
                key,
                f"Its network is in {location}, and the stack in {config.location}. Set "
                "`location` to the network's region, or ask for a subnet in the stack's region.",
            )
        for service in found.get(subnet, Facts()).delegations:
            yield Misfit(
                key,
                f"It is delegated to {service}, so Azure puts no node or endpoint in it. "
                "Ask for a subnet with no delegation.",
            )
    if config.existing.registry and config.existing.registry in found:
        for message in _registry_misfits(config, found[config.existing.registry]):
            yield Misfit("existing.registry", message)
    for name, datastore in config.datastores.items():
        account = found.get(datastore.account)
        if account and datastore.type == "adls_gen2" and not account.has_hierarchical_namespace:
            yield Misfit(
                f"datastores.{name}.type",
                f"{datastore.account.name} has no hierarchical namespace, so it isn't an ADLS "
                "Gen2 account. Use `blob`.",
            )
        if account and not account.is_public and not config.node_network:
            yield Misfit(f"datastores.{name}.account", _out_of_reach(datastore.account))


def _registry_misfits(config: StackConfig, registry: Facts) -> Iterator[str]:
    assert config.existing.registry
    private = config.private_access
    needs_endpoint = config.network or (private and private.registry_endpoint)
    if needs_endpoint and registry.tier != "Premium":
        user = "`network`" if config.network else "private_access.registry_endpoint"
        yield (
            f"{user} needs a private endpoint for this registry, which Azure gives only to the "
            f"Premium tier, and it is {registry.tier}. Ask for Premium, or let the stack make its "
            "own registry."
        )
    if not registry.is_public and not config.node_network:
        yield _out_of_reach(config.existing.registry)


def _out_of_reach(resource: ResourceId) -> str:
    return (
        f"{resource.name} is closed to the internet, so nodes outside any network can't reach it. "
        "Add `cluster_network` for a subnet of yours, or `network` for a managed one."
    )


def _subnets(config: StackConfig) -> dict[str, ResourceId]:
    """Return the subnets that the configuration names, by their keys."""
    sections = {"private_access": config.private_access, "cluster_network": config.cluster_network}
    return {f"{key}.subnet": section.subnet for key, section in sections.items() if section}
