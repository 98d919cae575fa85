"""Which private endpoints a stack has in the company's subnet, and which DNS zones they need."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from infra._dns_zones import zones_in
from infra._resource_ids import ResourceId

if TYPE_CHECKING:
    from infra.config import DatastoreConfig, StackConfig

# The queues and the tables are for `parallel` jobs.
_OWN = (
    ("workspace", "amlworkspace"),
    *(("storage", group) for group in ("blob", "file", "queue", "table")),
    ("vault", "vault"),
    ("secrets", "vault"),
)


@dataclass(frozen=True)
class Endpoint:
    """A private endpoint for one part of one resource."""

    target: str  # a short name for the resource, such as `storage`
    group: str  # Azure's word for the part, such as `blob`
    existing: ResourceId | None = None  # the resource, unless the stack makes it

    @property
    def name(self) -> str:
        """A name that is unique among the stack's endpoints, such as `storage-blob`."""
        is_only_part = self.group in ("amlworkspace", "vault", "registry")
        return self.target if is_only_part else f"{self.target}-{self.group}"


def subnet_endpoints(config: "StackConfig") -> list[Endpoint]:
    """Return the endpoints to make in `private_access.subnet`.

    An existing resource gets one only on request. It often has one already, and a second would
    overwrite that one's records in a shared zone, for everybody.
    """
    if not config.private_access:
        return []
    endpoints = [Endpoint(target, group) for target, group in _OWN]
    if not config.existing.registry or config.private_access.registry_endpoint:
        endpoints.append(Endpoint("registry", "registry", config.existing.registry))
    asking = [each for each in config.datastores.values() if each.private_endpoint]
    return endpoints + account_endpoints(asking)


def account_endpoints(datastores: Iterable["DatastoreConfig"]) -> list[Endpoint]:
    """Return the endpoints that reach some datastores, with each account's only once."""
    endpoints = {}
    for datastore in datastores:
        account = datastore.account_name
        for group in datastore.endpoint_groups:
            endpoints[account, group] = Endpoint(account, group, datastore.account)
    return list(endpoints.values())


def needed_zones(config: "StackConfig") -> list[str]:
    """Return the names of the private DNS zones in which the stack's endpoints are looked up."""
    zones = zones_in(config.location)
    groups = [endpoint.group for endpoint in subnet_endpoints(config)]
    return list(dict.fromkeys(zone for group in groups for zone in zones[group]))
