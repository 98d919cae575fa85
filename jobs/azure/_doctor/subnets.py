"""Check that a stack's subnets have room for it, and that its nodes have a way out."""

from collections.abc import Iterator, Mapping

from infra._endpoints import subnet_endpoints
from infra.config import StackConfig
from jobs.azure._doctor.replies import Existing, Properties
from jobs.findings import Finding, Level

_RESERVED = 5  # the addresses that Azure keeps in each range
_NODES = "cluster_network.subnet"


def subnet_findings(
    config: StackConfig, found: Mapping[str, Existing], *, is_up: bool
) -> Iterator[Finding]:
    """Yield what is wrong with the subnets that were found. `found` has the replies by id."""
    private, clusters = config.private_access, config.cluster_network
    endpoints = len(subnet_endpoints(config))  # Each takes an address, and some take several.
    if private and private.subnet in found and not is_up:
        room = _room(found[private.subnet].properties, is_up=False)
        if room is not None and room < endpoints:
            yield Finding(
                Level.ERROR,
                "private_access.subnet",
                f"It has {room} free addresses, and the stack's private endpoints need at least "
                f"{endpoints}. Ask for a larger subnet.",
            )
    if not clusters or clusters.subnet not in found:
        return
    subnet = found[clusters.subnet].properties
    nodes = sum(
        each.max_nodes for each in (config.builder, *config.enabled_clusters.values()) if each
    )
    room = _room(subnet, is_up=is_up)
    if room is not None and private and private.subnet.same_as(clusters.subnet):
        room = max(0, room - endpoints)
    if room is not None and room < nodes:
        yield Finding(
            Level.WARNING,
            _NODES,
            f"It has addresses for at most {room} nodes, and the clusters and the image builder "
            f"can have {nodes}. Ask for a larger subnet, or lower max_nodes.",
        )
    if not (subnet.default_outbound_access or subnet.nat_gateway or subnet.route_table):
        yield _no_way_out(found.get(clusters.subnet.parent))


def _room(subnet: Properties, *, is_up: bool) -> int | None:
    """Return how many IPv4 addresses the stack can have in a subnet, if the reply tells.

    Once the stack is up, the addresses in use aren't subtracted, as they may be the stack's own.
    """
    ranges = {subnet.address_prefix, *subnet.address_prefixes}
    sizes = [each.num_addresses - _RESERVED for each in ranges if each and each.version == 4]
    in_use = 0 if is_up else len(subnet.ip_configurations)
    return max(0, sum(sizes) - in_use) if sizes else None


def _no_way_out(network: Existing | None) -> Finding:
    """Return a warning, or only a note if a peered hub may provide a route that we can't see."""
    may_have_hub = not network or network.properties.virtual_network_peerings
    return Finding(
        Level.NOTE if may_have_hub else Level.WARNING,
        _NODES,
        "It has no default outbound access, no NAT gateway and no route table. Unless a hub or a "
        "gateway gives it a route, its nodes can't reach Azure ML, and never start. Ask for a NAT "
        "gateway, or a route to the company's firewall.",
    )
