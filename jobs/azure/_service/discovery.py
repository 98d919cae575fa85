"""Describe a workspace that Pulumi didn't make, as if it were a stack's outputs.

A role on the workspace opens its own routes. The region's sizes and the registry lie outside it,
so the description does without them where they are refused.
"""

import contextlib
import functools
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import ValidationError

from infra.catalogue import Hardware, find_size
from infra.outputs import ClusterOutput, OtherCompute, StackOutputs
from jobs.azure._service import discovery_replies as models
from jobs.azure._service.account import Account, find_account
from jobs.azure._service.cloud import CLOUDS, current_cloud
from jobs.azure._service.our_files import SYSTEM_DATASTORE
from jobs.azure._service.private_network import OutsideNetworkError
from jobs.azure._service.replies import UnreadableReplyError, parse
from jobs.azure._service.session import Session, is_denial
from jobs.azure._service.workspace import WORKSPACES_API
from jobs.findings import RefusedError, refusal
from jobs.stacks._address import PROVIDER, Address

_SIZES_API = {"api-version": "2023-08-01-preview"}  # as `az ml compute list-sizes` asks
_REGISTRIES_API = {"api-version": "2023-07-01"}
_REGISTRY_DOMAINS = {
    CLOUDS["AzureCloud"].resource_manager: "azurecr.io",
    CLOUDS["AzureChinaCloud"].resource_manager: "azurecr.cn",
    CLOUDS["AzureUSGovernment"].resource_manager: "azurecr.us",
}
# Microsoft's rule is that a size has InfiniBand if there is an r among the letters after its cores.
_HAS_INFINIBAND = re.compile(r"(?i)standard_[a-z]+[\d-]+[a-z]*r")


def discover(address: Address, known: StackOutputs | None = None) -> tuple[StackOutputs, Session]:
    """Log in, and return a workspace's description and the session.

    `known` is an earlier description, which counts only if it is of the same workspace.
    """
    cloud = current_cloud()
    if known and address.may_mean(known):
        account = Account(known.subscription_id, known.tenant_id)
    else:
        account = find_account(address.subscription)
    address = Address(address.resource_group, address.workspace, account.subscription_id)
    session = Session(cloud, account.tenant_id, address.workspace, made_by_pulumi=False)
    session.log_in()
    known = known if known and address.may_mean(known) else None
    return _Discovery(session, address, known).describe(account.tenant_id), session


def rediscover(session: Session, known: StackOutputs) -> StackOutputs:
    """Return a described workspace as it is now, with the choices that its user has made."""
    return _Discovery(session, Address.of(known), known).describe(known.tenant_id)


class _Discovery:
    """One look at a workspace. Unless a size or the registry is new, it takes one round trip."""

    def __init__(self, session: Session, address: Address, known: StackOutputs | None) -> None:
        self._session, self._address, self._known = session, address, known
        self._subscription, self._id = f"/subscriptions/{address.subscription}", address.resource_id
        self._sizes_in = functools.cache(self._list_sizes)

    def describe(self, login_tenant: str | None) -> StackOutputs:
        with ThreadPoolExecutor(2) as pool:
            computes, datastore = pool.submit(self._list_computes), pool.submit(self._datastore)
            workspace = self._read_workspace()  # Its failure explains those of the other two.
        location, properties = _region(workspace.location), workspace.properties
        found = dict(sorted(self._describe_computes(computes.result(), location)))
        own_tenant = workspace.identity.tenant_id if workspace.identity else None
        known = self._known
        return StackOutputs(
            subscription_id=str(self._address.subscription),
            tenant_id=properties.tenant_id or own_tenant or login_tenant or "",
            resource_group=self._address.resource_group,
            location=location,
            workspace=self._address.workspace,
            registry_login_server=self._login_server(properties.container_registry),
            secrets_vault=known.secrets_vault if known else None,
            default_datastore=datastore.result(),
            made_by_pulumi=False,
            default_cluster=known.default_cluster if known else None,
            clusters={k: v for k, v in found.items() if isinstance(v, ClusterOutput)},
            other_computes={k: v for k, v in found.items() if isinstance(v, OtherCompute)},
            data_assets=known.data_assets if known else {},
            private=properties.is_private,
        )

    def _read_workspace(self) -> models.Workspace:
        """Return the workspace. To most users, a wrong name looks like a missing role."""
        address = self._address
        place = (
            f"the resource group {address.resource_group} of subscription {address.subscription}"
        )
        try:
            found = self._session.get(
                models.Workspace, "read the workspace", self._id, WORKSPACES_API
            )
        except RefusedError as refused:
            is_outside = isinstance(refused, OutsideNetworkError)
            if is_outside or not is_denial(refused):
                raise
            message = (
                "Azure denies access to this workspace, as it would for a wrong name too. Check "
                f"that it is in {place}. If so: {refused.findings[0].message}"
            )
            raise refusal(address.workspace, message) from None
        if found is None:
            raise refusal(
                address.workspace,
                f"Azure has no such workspace in {place}. Check those names, which the studio "
                "shows in the workspace's menu.",
            )
        return found

    def _datastore(self) -> str:
        """Return the name of the default datastore."""
        url, query = f"{self._id}/datastores", WORKSPACES_API | {"isDefault": "true"}
        listed = self._session.items(models.Datastore, "list the datastores", url, query)
        return next((each.name for each in listed if each.properties.is_default), SYSTEM_DATASTORE)

    def _list_computes(self) -> list[Any]:
        url = f"{self._id}/computes"
        return list(self._session.pages("list the computes", url, **WORKSPACES_API))

    def _describe_computes(
        self, listed: list[Any], location: str
    ) -> Iterator[tuple[str, ClusterOutput | OtherCompute]]:
        """Yield each compute by its name. A cluster with an odd reply still takes jobs."""
        for data in listed:
            compute = parse(models.Compute, data, "list the computes")
            kind = compute.properties.compute_type if compute.properties else "unknown"
            described: ClusterOutput | OtherCompute
            described = OtherCompute(type=kind, has_identity=_has_identity(compute.identity))
            if kind == "AmlCompute":
                with contextlib.suppress(UnreadableReplyError):
                    cluster = parse(models.Cluster, data, "read a cluster")
                    described = self._describe_cluster(compute.name, cluster, location)
            yield compute.name, described

    def _describe_cluster(
        self, name: str, cluster: models.Cluster, workspace_location: str
    ) -> ClusterOutput | OtherCompute:
        settings, has_identity = cluster.properties.properties, _has_identity(cluster.identity)
        location = _region(cluster.properties.compute_location or workspace_location)
        is_dedicated = settings.vm_priority.lower() == "dedicated"
        priority: Literal["dedicated", "spot"] = "dedicated" if is_dedicated else "spot"
        size = self._hardware(settings.vm_size, location)
        if not size:
            return OtherCompute(
                type="AmlCompute",
                has_identity=has_identity,
                size_name=settings.vm_size,
                max_nodes=settings.scale_settings.max_node_count,
                priority=priority,
            )
        return ClusterOutput(
            name=name,
            min_nodes=settings.scale_settings.min_node_count,
            max_nodes=settings.scale_settings.max_node_count,
            priority=priority,
            size=size,
            has_identity=has_identity,
            location=None if location == workspace_location else location,
        )

    def _hardware(self, name: str, location: str) -> Hardware | None:
        """Return a size from the catalogue, from the earlier description, or else from Azure.

        The earlier description lets a user who may not list sizes use what a colleague has saved.
        """
        in_catalogue = find_size(name)
        if in_catalogue:
            return in_catalogue.hardware
        for cluster in self._known.clusters.values() if self._known else ():
            if cluster.size.name.lower() == name.lower():
                return cluster.size
        return self._sizes_in(location).get(name.lower())

    def _list_sizes(self, location: str) -> dict[str, Hardware]:
        """Return a region's sizes by their names in lower case, or none if Azure won't say."""
        url, sizes = f"{self._subscription}/{PROVIDER}/locations/{location}/vmSizes", {}
        with contextlib.suppress(RefusedError):
            for data in self._session.pages("list the region's sizes", url, **_SIZES_API):
                with contextlib.suppress(UnreadableReplyError, ValidationError):
                    size = _as_hardware(parse(models.VmSize, data, "read a size"))
                    sizes[size.name.lower()] = size
        return sizes

    def _login_server(self, registry_id: str | None) -> str | None:
        """Return the registry's host. If the registry can't be read, derive that from its name."""
        if not registry_id:
            return None
        name = registry_id.rstrip("/").rpartition("/")[2].lower()
        known = self._known.registry_login_server if self._known else None
        if known and known.startswith((f"{name}.", f"{name}-")):  # Some hosts add a hash.
            return known
        with contextlib.suppress(RefusedError):
            path = f"/{registry_id.lstrip('/')}"
            found = self._session.get(models.Registry, "read the registry", path, _REGISTRIES_API)
            return found.properties.login_server if found else None
        # A token is sent to this host, so none is guessed for a cloud that is given as a file.
        domain = _REGISTRY_DOMAINS.get(self._session.cloud.resource_manager)
        return f"{name}.{domain}" if domain else known


def _as_hardware(size: models.VmSize) -> Hardware:
    """Return what Azure's list says of a size, which has neither a GPU's model nor its memory."""
    price = _hourly_price(size.prices)
    return Hardware(
        name=size.name,
        gpus=size.gpus,
        vcpus=size.vcpus,
        memory_gib=size.memory_gb,
        infiniband=bool(_HAS_INFINIBAND.match(size.name)),
        quota_family=size.family,
        usd_per_hour=price,
        price_date=f"{datetime.now(UTC):%Y-%m}" if price else None,
    )


def _hourly_price(prices: models.Prices | None) -> float | None:
    """Return the dollars for an hour of a dedicated Linux node, if Azure gives that."""
    if not prices or (prices.billing_currency, prices.unit_of_measure) != ("USD", "OneHour"):
        return None
    usual = (
        each for each in prices.values if (each.os_type, each.vm_tier) == ("Linux", "Standard")
    )
    return next((each.retail_price for each in usual if each.retail_price > 0), None)


def _has_identity(identity: models.Identity | None) -> bool:
    return identity is not None and identity.type.lower() != "none"


def _region(name: str) -> str:
    """Return a region as URLs spell it, also from a name such as "East US"."""
    return name.replace(" ", "").lower()
