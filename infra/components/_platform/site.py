"""Make a platform's resource group, and hold the settings that all its components share."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass

import pulumi
from pulumi import Input, Output, ResourceOptions
from pulumi_azure_native import authorization, resources

from infra import names
from infra._given import Facts
from infra._naming import Naming
from infra.components._platform.live import stash_name
from infra.components._platform.survey import Survey
from infra.components.access import Access, AccessArgs
from infra.components.base import Component, Placement
from infra.config import ClusterConfig, DatastoreConfig, StackConfig
from infra.roles import Role

Login = authorization.GetClientConfigResult
Scopes = Mapping[Role, Input[str]]


@dataclass(frozen=True)
class Site:
    """All that the steps of a platform share."""

    name: str  # the platform's name in the Pulumi program, which its components' names start with
    config: StackConfig
    login: Login
    existing: Mapping[str, Facts]  # by resource id
    platform: Component
    group: resources.ResourceGroup | None  # None if the company provides it
    group_id: Input[str]
    placement: Placement
    naming: Output[Naming]

    def child(self) -> ResourceOptions:
        """Return the options for a component of the platform."""
        return self.platform.child()

    def name_of(self, key: str) -> Output[str]:
        """Return the name of the resource that a key of the config's `names` is for."""
        return self.naming.apply(lambda naming: naming.of(key))

    def name_of_each(self, key: str, part: str) -> Output[str]:
        """Return the name of one of several endpoints or DNS links, which `part` tells apart."""
        return self.naming.apply(lambda naming: naming.of_each(key, part))

    def cluster_name(self, logical: str, cluster: ClusterConfig) -> Output[str]:
        """Return a cluster's name in Azure."""
        return self.naming.apply(lambda naming: naming.cluster(logical, cluster))

    def grant(self, label: str, principal_id: Input[str], kind: str, scopes: Scopes) -> Access:
        """Give roles to a principal. `label` tells them from the platform's other grants."""
        args = AccessArgs(self.login.subscription_id, principal_id, kind, scopes)
        return Access(f"{self.name}-{label}", args, self.child())

    def grant_on(
        self, datastore: DatastoreConfig, who: str, principal_id: Input[str], kind: str, role: Role
    ) -> Access:
        """Give a principal a role on a datastore's container, and on no more of its account."""
        # With the datastore's name in the label, renaming it would assign the same role twice.
        label = f"{who}.{datastore.account_name}.{datastore.container}"
        return self.grant(label, principal_id, kind, {role: datastore.container_id})


def make_site(name: str, platform: Component, login: Login, found: Survey) -> Site:
    """Make the resource group unless it exists, and choose the random digits of the names."""
    config, given = found.config, found.config.existing.resource_group
    tags = _tags(config)
    # The provider ends the name of a group that it names with random digits, which serve for all.
    is_auto_named = not given and not config.names.resource_group
    naming = None if is_auto_named else _stashed_naming(name, platform, found)
    if given and naming:
        placement = Placement(given.name, config.location, tags)
        return Site(name, config, login, found.existing, platform, None, given, placement, naming)
    group = resources.ResourceGroup(
        names.resource_group_prefix(config.name),
        resource_group_name=naming.apply(Naming.group) if naming else None,
        location=config.location,
        tags=tags,
        opts=platform.child(protect=config.protect),
    )
    naming = naming or group.name.apply(
        lambda made: Naming(config, names.suffix_of(made, login.subscription_id))
    )
    placement = Placement(group.name, config.location, tags)
    return Site(name, config, login, found.existing, platform, group, group.id, placement, naming)


def _tags(config: StackConfig) -> dict[str, str]:
    """Return the configured tags, and those that trace costs unless the config sets them."""
    ours = {"project": pulumi.get_project(), "stack": config.name}
    theirs = {key.lower() for key in config.tags}
    return {key: value for key, value in ours.items() if key not in theirs} | config.tags


def _stashed_naming(name: str, platform: Component, found: Survey) -> Output[Naming]:
    """Return names whose random digits the stack's state keeps until `destroy`."""
    stash = pulumi.Stash(
        stash_name(name, found.config.location),
        input=found.live.suffix if found.live else secrets.token_hex(4),
        opts=platform.child(ignore_changes=["input"]),
    )
    return stash.output.apply(lambda suffix: Naming(found.config, suffix))
