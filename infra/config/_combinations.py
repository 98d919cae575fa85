"""The rules that span several sections of a stack's configuration."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from infra._dns_zones import zones_in
from infra._endpoints import needed_zones
from infra._wording import KeyPath, suggest

if TYPE_CHECKING:
    from infra.config.stack import StackConfig

Conflict = tuple[KeyPath, str]  # a key, and what is wrong with it
_MOST_ZONE_TAGS = 15


def conflicts(config: "StackConfig") -> Iterator[Conflict]:
    """Yield each combination of settings that Azure refuses, or with which no job could run."""
    yield from _networks(config)
    yield from _dns(config)
    yield from _datastores(config)
    for key in ("resource_group", "registry", "log_analytics"):
        if getattr(config.names, key) and getattr(config.existing, key):
            yield ("names", key), f"existing.{key} has a name already. Remove one of the two."


def _networks(config: "StackConfig") -> Iterator[Conflict]:
    private = config.private_access
    if config.cluster_network and config.network:
        yield (
            ("cluster_network",),
            "Azure can't put a cluster in your subnet while the workspace has a managed network. "
            "Remove either this or `network`.",
        )
    elif config.cluster_network and not private:
        yield (
            ("cluster_network",),
            "Azure makes nodes with no public address only if the workspace has a private "
            "endpoint. Add `private_access`.",
        )
    if not private:
        return
    if not config.cluster_network and not config.network:
        yield (
            ("private_access",),
            "Nodes outside any network can't reach private storage. Add `cluster_network` for a "
            "subnet of yours, or `network` for a managed one.",
        )
    if config.network and config.network.submitter_ips:
        yield (
            ("network", "submitter_ips"),
            "With `private_access`, Azure admits no public address. Remove one of the two.",
        )
    if private.registry_endpoint and not config.existing.registry:
        yield (
            ("private_access", "registry_endpoint"),
            "The stack's own registry always gets a private endpoint. Remove this key, or set "
            "existing.registry.",
        )


def _dns(config: "StackConfig") -> Iterator[Conflict]:
    private = config.private_access
    tags = {"project", "stack", *map(str.lower, config.tags)}
    if private and private.dns == "create" and len(tags) > _MOST_ZONE_TAGS:
        yield (
            ("tags",),
            f"A private DNS zone takes {_MOST_ZONE_TAGS} tags, and with project and stack there "
            f"are {len(tags)}. Remove some, or use existing zones.",
        )
    if not private or private.dns != "existing":
        return
    known = [zone for zones in zones_in(config.location).values() for zone in zones]
    for index, zone in enumerate(private.dns_zones):
        if zone.name.lower() not in known:
            remedy = suggest(zone.name, known, "Remove it.")
            yield ("private_access", "dns_zones", index), f"No endpoint uses {zone.name}. {remedy}"
    missing = [name for name in needed_zones(config) if not private.existing_zone(name)]
    if missing:
        yield (
            ("private_access", "dns"),
            f"Nothing says where these zones are: {', '.join(missing)}. Give the id of their "
            "group as dns_resource_group, or list their own ids under dns_zones.",
        )


def _datastores(config: "StackConfig") -> Iterator[Conflict]:
    seen: dict[str, str] = {}
    for name, datastore in config.datastores.items():
        first = seen.setdefault(datastore.container_id.lower(), name)
        if first != name:
            yield (
                ("datastores", name, "container"),
                f"datastores.{first} has this container too, and the clusters can have only one "
                "role on a container. Keep one of the two datastores.",
            )
        if datastore.private_endpoint and not config.private_access:
            yield (
                ("datastores", name, "private_endpoint"),
                "There is no subnet for the endpoint. Add `private_access`, or remove this key, "
                "which a managed network doesn't need.",
            )
