"""The container registry, with no admin user."""

from collections.abc import Sequence
from dataclasses import dataclass

from pulumi import Input, ResourceOptions
from pulumi_azure_native import containerregistry

from infra._state import lifelong
from infra.components.base import Component, Placement


@dataclass(frozen=True)
class RegistryArgs:
    placement: Placement
    registry_name: Input[str]
    private_endpoints: bool = False
    allowed_ips: Sequence[str] = ()  # empty for any
    protect: bool = False
    private: bool = False  # reached only through private endpoints


class Registry(Component):
    """A container registry, in the Basic tier unless it needs private endpoints or a firewall."""

    def __init__(self, name: str, args: RegistryArgs, opts: ResourceOptions | None = None) -> None:
        super().__init__("Registry", name, opts)
        # Only the Premium tier has endpoints and a firewall.
        premium = args.private or args.private_endpoints or bool(args.allowed_ips)
        firewall = containerregistry.NetworkRuleSetArgs(
            default_action="Deny" if args.allowed_ips else "Allow",
            ip_rules=[
                containerregistry.IPRuleArgs(i_p_address_or_range=ip) for ip in args.allowed_ips
            ],
        )
        self.registry = containerregistry.Registry(
            name,
            **args.placement.as_args(),
            registry_name=args.registry_name,
            sku=containerregistry.SkuArgs(name="Premium" if premium else "Basic"),
            admin_user_enabled=False,
            anonymous_pull_enabled=False,
            public_network_access="Disabled" if args.private else "Enabled",
            network_rule_set=firewall if premium else None,
            opts=self.child(protect=args.protect),
        )
        self.login_server = lifelong(self.registry, self.registry.login_server, "loginServer")
        self.register_outputs({"login_server": self.login_server})
