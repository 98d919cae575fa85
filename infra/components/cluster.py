"""An autoscaling compute cluster."""

from collections.abc import Sequence
from dataclasses import dataclass

from pulumi import CustomTimeouts, Input, Resource, ResourceOptions
from pulumi_azure_native import machinelearningservices as ml

from infra.components.base import Component, Placement
from infra.components.identity import ClusterIdentity
from infra.config import ClusterConfig

# The API has no word for spot. LowPriority gets spot nodes.
_PRIORITIES = {"dedicated": "Dedicated", "spot": "LowPriority"}


@dataclass(frozen=True)
class ClusterArgs:
    placement: Placement
    workspace_name: Input[str]
    # Azure accepts a new size or priority and ignores it, so this must change with them.
    compute_name: Input[str]
    config: ClusterConfig
    identity: ClusterIdentity
    in_managed_network: bool = False
    after: Sequence[Resource] = ()  # what must exist first, besides the identity's roles
    subnet_id: Input[str] | None = None  # which also can't change under the same name


class Cluster(Component):
    """An AmlCompute cluster, which is made only after its identity has its roles."""

    def __init__(self, name: str, args: ClusterArgs, opts: ResourceOptions | None = None) -> None:
        super().__init__("Cluster", name, opts)
        config = args.config
        subnet = None if args.subnet_id is None else ml.ResourceIdArgs(id=args.subnet_id)
        self.compute = ml.Compute(
            name,
            **args.placement.as_args(),
            workspace_name=args.workspace_name,
            compute_name=args.compute_name,
            identity=ml.ManagedServiceIdentityArgs(
                type="UserAssigned", user_assigned_identities=[args.identity.identity.id]
            ),
            properties=ml.AmlComputeArgs(
                compute_type="AmlCompute",
                disable_local_auth=True,
                properties=ml.AmlComputePropertiesArgs(
                    vm_size=config.provisioned_size.name,
                    vm_priority=_PRIORITIES[config.priority],
                    remote_login_port_public_access="Disabled",
                    # Without a network, a public address is a node's only way to the service.
                    enable_node_public_ip=not args.in_managed_network and subnet is None,
                    subnet=subnet,
                    scale_settings=ml.ScaleSettingsArgs(
                        min_node_count=config.min_nodes,
                        max_node_count=config.max_nodes,
                        node_idle_time_before_scale_down=iso_duration(config.idle_seconds),
                    ),
                ),
            ),
            opts=self.child(
                depends_on=[*args.identity.assignments, *args.after],
                # The old cluster then stays if the new one can't be made, as without quota.
                delete_before_replace=False,
                # The first cluster also builds the managed network, in half an hour or more.
                custom_timeouts=CustomTimeouts(create="120m"),
            ),
        )
        self.register_outputs({"compute_name": self.compute.name})


def iso_duration(seconds: int) -> str:
    """Return the seconds as an ISO 8601 duration, such as `PT2M`.

    It is the shortest form, so that a service which normalises it shows no difference.
    """
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    time = "".join(f"{n}{unit}" for n, unit in ((hours, "H"), (minutes, "M"), (seconds, "S")) if n)
    return "P" + (f"{days}D" if days else "") + (f"T{time}" if time else "")
