"""The configuration of a whole stack. Pulumi.yaml declares the same top-level keys."""

import ipaddress
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import InitErrorDetails

from infra._resource_ids import GUID
from infra._wording import did_you_mean, nearest
from infra.config._combinations import conflicts
from infra.config._landing_zone import (
    ClusterNetworkConfig,
    DatastoreConfig,
    DatastoreName,
    ExistingConfig,
    PrivateAccessConfig,
)
from infra.config._names import NamesConfig
from infra.config.clusters import BuilderSize, ClusterConfig, closed_warning
from infra.config.data import BUILT_IN_DATASTORES, AssetConfig
from infra.config.fields import Section, Text, Whole, matching, one_of

PrincipalType = Annotated[
    Literal["User", "Group", "ServicePrincipal"],
    one_of("User", "Group", "ServicePrincipal", managed_identity="ServicePrincipal"),
]
ClusterName = Annotated[
    str, matching(r"[a-zA-Z][\w-]{0,63}", "a letter, then letters, digits, _ or -")
]
AssetName = Annotated[str, matching(r"[a-zA-Z0-9][\w-]{0,254}", "letters, digits, _ and -")]
TagName = Annotated[
    str, matching(r"[^<>%&\\?/]{1,128}", "up to 128 characters, and none of <>%&\\?/")
]
Region = Annotated[
    str,
    AfterValidator(lambda text: "".join(text.lower().split())),
    matching(r"[a-z][a-z0-9]+", "a region's name, such as eastus"),
]


def _public_range(text: str) -> str:
    """Return a public IPv4 address or range, as the storage account's firewall spells it."""
    try:
        network = ipaddress.IPv4Network(text)
    except ValueError:
        raise ValueError("Give an IPv4 address, or a range such as 203.0.113.0/24.") from None
    private = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")
    if any(network.overlaps(ipaddress.IPv4Network(block)) for block in private):
        raise ValueError("Azure sees only public addresses. Give that of your office or VPN.")
    # Storage's firewall takes no /32 either, so a single address loses that ending.
    if network.prefixlen == 31:
        raise ValueError("Storage's firewall takes no /31. Give its two addresses one by one.")
    return str(network).removesuffix("/32")


class Principal(Section):
    """A user, a group or a service principal in Microsoft Entra ID."""

    id: Annotated[
        str,
        AfterValidator(lambda text: text.lower().strip("{}")),
        matching(GUID, "the object id, a GUID, as `az ad user show --id NAME --query id` prints"),
    ]
    type: PrincipalType


class BudgetConfig(Section):
    """A monthly budget, and who is told as spending nears it."""

    amount: float = Field(gt=0)  # a month, in the billing currency
    emails: list[Annotated[str, matching(r"[^@\s,;]+@[^@\s,;]+\.\w+", "one email address")]] = (
        Field(min_length=1, max_length=50)
    )
    # Azure takes five alerts, and one is for the forecast.
    alert_percents: list[Annotated[Whole, Field(ge=1, le=1000)]] = Field([80, 100], max_length=4)


class NetworkConfig(Section):
    """The workspace's managed network, and what may pass in and out of it."""

    isolation: Annotated[
        Literal["AllowInternetOutbound", "AllowOnlyApprovedOutbound"],
        one_of("AllowInternetOutbound", "AllowOnlyApprovedOutbound"),
    ]
    allowed_hosts: list[
        Annotated[
            str,
            AfterValidator(str.lower),
            matching(r"(\*\.)?([a-z0-9-]+\.)+[a-z]+", "a host name, with no scheme or path"),
        ]
    ] = []
    submitter_ips: list[Annotated[str, AfterValidator(_public_range)]] = []
    image_build_size: BuilderSize

    @property
    def approved_only(self) -> bool:
        """Whether outbound traffic is limited to the approved hosts."""
        return self.isolation == "AllowOnlyApprovedOutbound"

    @field_validator("allowed_hosts")
    @classmethod
    def _only_where_needed(cls, hosts: list[str], info: ValidationInfo) -> list[str]:
        if hosts and info.data.get("isolation") == "AllowInternetOutbound":
            raise ValueError(
                "All hosts are allowed unless isolation is AllowOnlyApprovedOutbound. Set that, or "
                "remove this list."
            )
        return hosts


def _none_if_empty(value: Any) -> Any:
    return value or None


class StackConfig(Section):
    """Everything that a stack's file sets."""

    name: Text = Field(max_length=100)  # in the names of resources; by default the stack's
    location: Region
    delete_data_in: Region | None = None  # the region that a new `location` may leave
    clusters: dict[ClusterName, ClusterConfig] = {}
    default_cluster: str | None = None
    data_assets: dict[AssetName, AssetConfig] = {}
    submitters: list[Principal] = []
    deployer_can_submit: bool = False
    deployer_type: PrincipalType | None = None
    submitters_push_images: bool = False
    protect: bool = False
    purge_protection: bool = False
    network: Annotated[NetworkConfig | None, BeforeValidator(_none_if_empty)] = None
    budget: Annotated[BudgetConfig | None, BeforeValidator(_none_if_empty)] = None
    # Azure takes 50 tags, and two are ours.
    tags: dict[TagName, Annotated[Text, Field(max_length=256)]] = Field({}, max_length=48)
    existing: ExistingConfig = ExistingConfig()
    names: NamesConfig = NamesConfig()
    private_access: Annotated[PrivateAccessConfig | None, BeforeValidator(_none_if_empty)] = None
    cluster_network: Annotated[ClusterNetworkConfig | None, BeforeValidator(_none_if_empty)] = None
    datastores: dict[DatastoreName, DatastoreConfig] = {}
    diagnostics: bool = False

    @model_validator(mode="after")
    def _has_no_conflict(self) -> Self:
        """Refuse the settings that don't go together, each under its own key."""
        errors = [
            InitErrorDetails(
                type="value_error", loc=key, input=None, ctx={"error": ValueError(message)}
            )
            for key, message in conflicts(self)
        ]
        if errors:
            raise ValidationError.from_exception_data(type(self).__name__, errors)
        return self

    @field_validator("clusters", "data_assets", "tags")
    @classmethod
    def _differ_by_more_than_case(cls, entries: dict[str, Any]) -> dict[str, Any]:
        for name, count in Counter(map(str.lower, entries)).items():
            if count > 1:
                raise ValueError(
                    f"Azure ignores letter case, so {name!r} is there twice. Keep one."
                )
        return entries

    @field_validator("default_cluster")
    @classmethod
    def _is_a_cluster(cls, name: str | None, info: ValidationInfo) -> str | None:
        # The context has the names even when one of the clusters is invalid.
        names = list(info.data.get("clusters") or (info.context or {}).get("clusters", []))
        if name and name not in names:
            remedy = did_you_mean(name, names) if names else "Add it under clusters."
            raise ValueError(f"There is no cluster {name!r}. {remedy}")
        return name

    @field_validator("submitters")
    @classmethod
    def _once_each(cls, principals: list[Principal]) -> list[Principal]:
        unique = list(dict.fromkeys(principals))
        for principal, count in Counter(each.id for each in unique).items():
            if count > 1:
                raise ValueError(f"{principal} is listed with two types. Keep the right one.")
        return unique

    @property
    def enabled_clusters(self) -> dict[str, ClusterConfig]:
        """The clusters that are provisioned, in the order of their names."""
        return {
            name: self.clusters[name]
            for name in sorted(self.clusters)
            if self.clusters[name].enabled
        }

    @property
    def effective_default_cluster(self) -> str | None:
        """`default_cluster` if it is enabled, or else the first cluster that is."""
        enabled = self.enabled_clusters
        if self.default_cluster in enabled:
            return self.default_cluster
        return next(iter(enabled), None)

    @property
    def node_network(self) -> NetworkConfig | ClusterNetworkConfig | None:
        """The network that nodes are in, if any. A cluster then builds the images."""
        return self.network or self.cluster_network

    @property
    def builder(self) -> ClusterConfig | None:
        """The cluster that builds images, which a stack has if its nodes are in a network."""
        network = self.node_network
        return ClusterConfig(size=network.image_build_size) if network else None

    @property
    def builder_size_key(self) -> str:
        """The key that sets the size of the cluster that builds images."""
        return f"{'cluster_network' if self.cluster_network else 'network'}.image_build_size"

    def warnings(self) -> Iterator[str]:
        """Yield a message for each setting that is valid but probably costly or unintended."""
        for name, cluster in self.enabled_clusters.items():
            if cluster.size.retired:
                outcome = (
                    f"The fallback {cluster.provisioned_size.name} is provisioned instead."
                    if cluster.falls_back
                    else "It is requested anyway, as allow_retired says."
                )
                retired = f"Azure retired {cluster.size.name} ({cluster.size.retired})."
                yield f"clusters.{name}: {retired} {outcome}"
            if cluster.provisioned_size.closed:
                key = "fallback_size" if cluster.falls_back else "size"
                yield closed_warning(f"clusters.{name}.{key}", cluster.provisioned_size)
            if cluster.min_nodes:
                yield f"clusters.{name}: {cluster.min_nodes} node(s) are paid for even when idle."
        if self.default_cluster and self.default_cluster not in self.enabled_clusters:
            instead = self.effective_default_cluster or "none"
            yield f"default_cluster: {self.default_cluster} is off, so the default is {instead}."
        if not self.submitters and not self.deployer_can_submit:
            yield "submitters: Nobody may submit jobs. List someone, or set deployer_can_submit."
        if self.network and self.network.approved_only and not self.network.allowed_hosts:
            yield (
                "network.allowed_hosts: No image can be built while this list is empty. List the "
                "hosts that builds need."
            )
        if self.node_network and self.node_network.image_build_size.closed:
            yield closed_warning(self.builder_size_key, self.node_network.image_build_size)
        yield from self._misspelt_datastores()
        if self.delete_data_in == self.location:
            yield (
                "delete_data_in: While this key is set, a new location would delete this stack's "
                "data. Remove the key."
            )
        if self.budget and any(email.endswith("@example.com") for email in self.budget.emails):
            yield "budget.emails: Alerts go to a placeholder. Give your own address."

    def _misspelt_datastores(self) -> Iterator[str]:
        """Warn of a source's datastore that is nearly a configured one, as no version can change.

        One that is like none of them may have been made by hand.
        """
        for name, asset in self.data_assets.items():
            for index, version in enumerate(asset.versions):
                named = version.datastore
                meant = nearest(named, self.datastores) if named else None
                if meant and named not in (*self.datastores, *BUILT_IN_DATASTORES):
                    yield (
                        f"data_assets.{name}.versions[{index}].source: The stack has no datastore "
                        f"{named!r}. Did you mean {meant!r}?"
                    )
