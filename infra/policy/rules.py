"""The rules. Each yields its violations, and its keyword arguments are its configurable limits."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType

from infra.catalogue import find_size
from infra.policy.resources import UNKNOWN, Resource
from infra.roles import Role

ResourceRule = Callable[..., Iterator[str]]  # takes one resource
StackRule = Callable[..., Iterator[str]]  # takes all the stack's resources

_ACCOUNT = "storage:StorageAccount"
_ASSIGNMENT = "authorization:RoleAssignment"
_COMPUTE = "machinelearningservices:Compute"
_IDENTITY = "managedidentity:UserAssignedIdentity"
_REGISTRY = "containerregistry:Registry"
_VAULT = "keyvault:Vault"
_WORKSPACE = "machinelearningservices:Workspace"
_TAGGED = (
    *(_ACCOUNT, _COMPUTE, _IDENTITY, _REGISTRY, _VAULT, _WORKSPACE),
    *("applicationinsights:Component", "operationalinsights:Workspace", "resources:ResourceGroup"),
)
_SIZE = "properties.properties.vmSize"
_SCALE = "properties.properties.scaleSettings"
_WIDE_SCOPE = re.compile(
    r"/*(subscriptions/[^/]+|providers/Microsoft\.Management/managementGroups/[^/]+)?/*",
    re.IGNORECASE,
)
# The kind, the property, its safe value, and Azure's value where it is left out.
_KEYLESS = (
    (_ACCOUNT, "allowSharedKeyAccess", False, True),
    (_REGISTRY, "adminUserEnabled", False, False),
    (_REGISTRY, "anonymousPullEnabled", False, False),
    (_VAULT, "properties.enableRbacAuthorization", True, False),
    (_WORKSPACE, "systemDatastoresAuthMode", "Identity", "AccessKey"),
    ("machinelearningservices:Datastore", "properties.credentials.credentialsType", "None", None),
)


def _is_cluster(resource: Resource) -> bool:
    return resource.is_a(_COMPUTE) and resource.get("properties.computeType") == "AmlCompute"


def _number(resource: Resource, path: str) -> int:
    value = resource.get(path, 0)
    return 0 if value is UNKNOWN else int(value)


def scale_to_zero(resource: Resource, max_idle_nodes: int = 0) -> Iterator[str]:
    """An idle cluster costs nothing."""
    if not _is_cluster(resource):
        return
    idle = _number(resource, f"{_SCALE}.minNodeCount")
    if idle > max_idle_nodes:
        yield f"It keeps {idle} idle node(s). Set min_nodes to {max_idle_nodes:g}."


def max_nodes(resource: Resource, limit: int = 16) -> Iterator[str]:
    """No cluster grows past a number of nodes."""
    if not _is_cluster(resource):
        return
    most = _number(resource, f"{_SCALE}.maxNodeCount")
    if most > limit:
        yield f"It can grow to {most} nodes. Set max_nodes to {limit:g} or fewer."


def allowed_sizes(resource: Resource, sizes: Sequence[str] = ()) -> Iterator[str]:
    """Clusters use the listed sizes, if any are listed."""
    size = resource.get(_SIZE)
    allowed = [find_size(each) or each.lower() for each in sizes]
    if (
        resource.is_a(_COMPUTE)
        and sizes
        and isinstance(size, str)
        and (find_size(size) or size.lower()) not in allowed
    ):
        yield f"{size} isn't allowed. Use one of {', '.join(sizes)}."


def no_retired_sizes(resource: Resource) -> Iterator[str]:
    """No cluster uses a size that Azure has retired."""
    size = find_size(str(resource.get(_SIZE))) if resource.is_a(_COMPUTE) else None
    if size and size.retired:
        yield f"Azure retired {size.name} ({size.retired}). Use {size.successor}."


def no_keys(resource: Resource) -> Iterator[str]:
    """Access is by identity: no keys, admin users, access policies or stored credentials."""
    for kind, path, safe, default in _KEYLESS:
        if resource.is_a(kind) and resource.differs(path, safe, default=default):
            yield f"Set {path} to {safe}."


def no_public_blobs(resource: Resource) -> Iterator[str]:
    """No blob can be read anonymously."""
    if resource.is_a(_ACCOUNT) and resource.differs("allowBlobPublicAccess", False):
        yield "Set allowBlobPublicAccess to False."
    if resource.is_a("storage:BlobContainer") and resource.differs("publicAccess", "None", None):
        yield "Set publicAccess to None."


def minimum_tls(resource: Resource) -> Iterator[str]:
    """Storage is reached only over TLS 1.2 or later."""
    if resource.is_a(_ACCOUNT) and resource.differs("minimumTlsVersion", "TLS1_2", "TLS1_3"):
        yield "Set minimumTlsVersion to TLS1_2."
    if resource.is_a(_ACCOUNT) and resource.differs("enableHttpsTrafficOnly", True, None):
        yield "Set enableHttpsTrafficOnly to True."


def no_public_ssh(resource: Resource) -> Iterator[str]:
    """No node takes SSH from the internet."""
    # Left out, it means open on a cluster that has no network.
    port = "properties.properties.remoteLoginPortPublicAccess"
    if _is_cluster(resource) and resource.differs(port, "Disabled"):
        yield "Set remoteLoginPortPublicAccess to Disabled."
    instance = "properties.properties.sshSettings.sshPublicAccess"
    if resource.is_a(_COMPUTE) and resource.differs(instance, "Disabled", None):
        yield "Set sshPublicAccess to Disabled."


def narrow_roles(resource: Resource) -> Iterator[str]:
    """Nobody is made Owner, or given a role on a whole subscription."""
    if resource.is_a(_ASSIGNMENT) and _grants(resource, Role.OWNER):
        yield "It grants Owner. Use a narrower role."
    if resource.is_a(_ASSIGNMENT) and _WIDE_SCOPE.fullmatch(str(resource.get("scope"))):
        yield "Its scope is a subscription or more. Scope it to a resource or its group."


def required_tags(resource: Resource, tags: Sequence[str] = ("project", "stack")) -> Iterator[str]:
    """Resources carry the tags by which costs are traced."""
    present = resource.get("tags", {})
    if resource.is_a(*_TAGGED) and present is not UNKNOWN:
        names = {name.lower() for name, value in present.items() if value}
        missing = [tag for tag in tags if tag.lower() not in names]
        if missing:
            yield f"It lacks the tags {', '.join(missing)}. Add them under `tags`."


def max_hourly_cost(
    resources: Sequence[Resource],
    usd: float = 50,
    prices: Mapping[str, float] = MappingProxyType({}),
) -> Iterator[str]:
    """With every cluster at its largest, the stack stays within a cost an hour, at list prices."""
    own_prices = {name.lower(): price for name, price in prices.items()}
    total = 0.0
    for cluster in filter(_is_cluster, resources):
        name = cluster.get(_SIZE)
        if name is UNKNOWN:
            continue
        size = find_size(str(name))
        price = own_prices.get(str(name).lower(), size.usd_per_hour if size else None)
        if price is None:
            yield f"{cluster.name} uses {name}, which has no price. Add it to `prices`."
        else:
            total += price * _number(cluster, f"{_SCALE}.maxNodeCount")
    if total > usd:
        yield f"The clusters can cost ${total:.2f} an hour, over ${usd:.2f}. Lower some max_nodes."


def clusters_can_pull(resources: Sequence[Resource]) -> Iterator[str]:
    """Each cluster's identity may pull from the registry before the cluster is made."""
    # This follows the references between resources, since a first preview knows no id.
    for cluster in filter(_is_cluster, resources):
        identities = {r for r in cluster.refers_to.get("identity", []) if r.is_a(_IDENTITY)}
        registries = {
            registry
            for workspace in cluster.refers_to.get("workspaceName", [])
            for registry in workspace.refers_to.get("containerRegistry", [])
        }
        if not any(
            assignment.is_a(_ASSIGNMENT)
            and _grants(assignment, Role.ACR_PULL, Role.ACR_PUSH)
            and identities.intersection(assignment.refers_to.get("principalId", []))
            and registries.intersection(assignment.refers_to.get("scope", []))
            for assignment in cluster.after
        ):
            yield (
                f"{cluster.name} can't pull images. Give it a user-assigned identity with AcrPull "
                "on its workspace's registry, and make it depend on that assignment."
            )


def _grants(assignment: Resource, *roles: Role) -> bool:
    return str(assignment.get("roleDefinitionId")).lower().endswith(roles)


RESOURCE_RULES: Sequence[ResourceRule] = (
    scale_to_zero,
    max_nodes,
    allowed_sizes,
    no_retired_sizes,
    no_keys,
    no_public_blobs,
    minimum_tls,
    no_public_ssh,
    narrow_roles,
    required_tags,
)
STACK_RULES: Sequence[StackRule] = (max_hourly_cost, clusters_can_pull)
