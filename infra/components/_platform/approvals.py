"""Let the workspace approve the private endpoints of its managed network.

Azure makes a new workspace's endpoints along with its first cluster, so the roles are assigned
after the workspace and before that cluster. For a rule that is added later, Azure makes the
endpoint while it updates the workspace, so an existing workspace waits for the roles.
"""

from pulumi import Input, Resource

from infra.components._platform.site import Site
from infra.roles import Role


def add_approver_roles(site: Site, principal_id: Input[str]) -> list[Resource]:
    """Give the workspace's identity the approver role on all that its network reaches."""
    config = site.config
    if not config.network:
        return []
    scopes = {"workspace": site.group_id}
    if config.existing.registry:
        scopes["workspace.registry"] = config.existing.registry
    for datastore in config.datastores.values():
        scopes[f"workspace.account.{datastore.account_name}"] = datastore.account
    grants = [
        site.grant(label, principal_id, "ServicePrincipal", {Role.NETWORK_APPROVER: scope})
        for label, scope in scopes.items()
    ]
    return [assignment for grant in grants for assignment in grant.assignments]
