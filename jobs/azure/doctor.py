"""Check what a stack needs of the user and of the subscription, also before its first `up`."""

import fnmatch
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

from infra.outputs import ClusterOutput, StackOutputs
from jobs.azure._preflight.quota import Quota
from jobs.azure._service import replies
from jobs.azure._service.cloud import current_cloud
from jobs.azure._service.session import Session
from jobs.azure._service.workspace import OUR_FILES, Workspace
from jobs.findings import Findings, RefusedError
from jobs.stacks.project import StackFile

_PROVIDERS = (
    *("MachineLearningServices", "Storage", "KeyVault", "ContainerRegistry", "ManagedIdentity"),
    *("Insights", "OperationalInsights"),
)
# The actions that `pulumi up` takes, each with a role that allows it.
_TO_DEPLOY = {
    "Microsoft.Resources/subscriptions/resourceGroups/write": "Contributor",
    "Microsoft.Authorization/roleAssignments/write": "Role Based Access Control Administrator",
}
_TO_SUBMIT = "Microsoft.MachineLearningServices/workspaces/jobs/write"
_TOOLS = {
    "pulumi": "https://www.pulumi.com/docs/install/",
    "az": "https://learn.microsoft.com/cli/azure/install-azure-cli",
}


@dataclass
class Doctor:
    """Checks the tools, the login, the roles and the quota. It needs `file`, `outputs` or both."""

    stack: str
    file: StackFile | None
    outputs: StackOutputs | None
    findings: Findings

    def examine(self) -> Iterator[str]:
        """Yield a line for each thing that is in order, and put the rest in `findings`."""
        for tool, url in _TOOLS.items():
            if shutil.which(tool):
                yield f"{tool} is installed"
            else:
                # Saved outputs stand in for Pulumi, and variables for the Azure CLI's login.
                needed = tool == "pulumi" and not self.outputs
                report = self.findings.refuse if needed else self.findings.warn
                report(tool, f"It isn't on the PATH. Install it: {url}")
        session = Session(
            current_cloud(), self.outputs.tenant_id if self.outputs else None, self.stack
        )
        try:
            session.log_in()
        except RefusedError as refused:
            self.findings.extend(refused.findings)
            return
        yield "logged in to Azure"
        subscription = self._subscription()
        if not subscription:
            self.findings.refuse("subscription", "None is chosen. Run `az account set -s NAME`.")
            return
        for check in (self._check_providers, self._check_roles, self._check_quota):
            try:
                yield from check(session, subscription)
            except RefusedError as refused:
                self.findings.extend(refused.findings)

    def _subscription(self) -> str | None:
        """Return the subscription's id, looking in the same order as Pulumi's Azure provider."""
        if self.outputs:
            return self.outputs.subscription_id
        if self.file and self.file.subscription_id:
            return self.file.subscription_id
        chosen, az = os.environ.get("ARM_SUBSCRIPTION_ID"), shutil.which("az")
        if chosen or not az:
            return chosen
        command = [az, "account", "show", "--query", "id", "--output", "tsv"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    def _check_providers(self, session: Session, subscription: str) -> Iterator[str]:
        """Check that the subscription has registered the resource providers that we use."""
        if self.outputs and not self.file:
            return  # The stack is up, and whoever has only its outputs won't change it.
        config = self.file.config if self.file else None
        names = [*_PROVIDERS, *(["Network"] if config and config.network else [])]
        names += ["Consumption"] if config and config.budget else []
        url, api = f"/subscriptions/{subscription}/providers", {"api-version": "2021-04-01"}
        try:
            listed = list(session.items(replies.Provider, "list the providers", url, api))
        except replies.UnreadableReplyError as error:
            self.findings.warn("providers", error.findings[0].message)
            return
        except RefusedError:
            self.findings.warn(
                "providers", "They can't be read without Reader on the subscription."
            )
            return
        registered = {
            each.namespace.lower() for each in listed if each.registration_state == "Registered"
        }
        missing = [
            f"Microsoft.{name}" for name in names if f"microsoft.{name}".lower() not in registered
        ]
        for name in missing:
            self.findings.refuse(
                name, f"It isn't registered. Run `az provider register -n {name}`."
            )
        if not missing:
            yield "the resource providers are registered"

    def _check_roles(self, session: Session, subscription: str) -> Iterator[str]:
        """Check that the user may deploy the stack or, once it is up, submit jobs to it."""
        if not self.outputs:
            scope = f"/subscriptions/{subscription}"
            lacking = [
                role
                for action, role in _TO_DEPLOY.items()
                if not _is_allowed(session, scope, action)
            ]
            for role in lacking:
                self.findings.refuse(
                    "roles",
                    f"`pulumi up` needs {role}. Have an owner run `az role assignment create "
                    f'--role "{role}" --scope {scope} --assignee YOUR_ID`.',
                )
            if not lacking:
                yield "you may deploy"
            return
        workspace = Workspace(session, self.outputs)
        if not _is_allowed(session, workspace.id, _TO_SUBMIT):
            self.findings.refuse(
                "roles",
                "You may not submit jobs. Add your object id to the stack's submitters, and run "
                f"`pulumi up --stack {self.stack}`.",
            )
            return
        # Even the Owner role gives no right to blobs, so we try storage rather than read roles.
        workspace.folder(OUR_FILES).list(most=1)
        yield "you may submit jobs and reach storage"

    def _clusters(self) -> dict[str, ClusterOutput]:
        if self.file:
            enabled = self.file.config.enabled_clusters.items()
            return {name: ClusterOutput.describing(each, name) for name, each in enabled}
        return self.outputs.clusters if self.outputs else {}

    def _check_quota(self, session: Session, subscription: str) -> Iterator[str]:
        """Refuse a cluster whose quota holds no node, and warn if it holds only some of them."""
        source = self.file.config if self.file else self.outputs
        assert source
        quota = Quota(session, subscription, source.location)
        for name, cluster in self._clusters().items():
            one_node, all_nodes = Findings(), Findings(force=True)
            quota.check(name, cluster.size, cluster.priority, 1, one_node)
            quota.check(name, cluster.size, cluster.priority, cluster.max_nodes, all_nodes)
            if one_node.refused:
                switch_off = f"pulumi config set --path clusters.{name}.enabled false"
                message = next(iter(one_node)).message
                self.findings.refuse(name, f"{message} Until then: `{switch_off}`.")
            elif list(all_nodes):
                self.findings.extend(all_nodes)
            else:
                yield f"the {cluster.priority} quota holds all {cluster.max_nodes} nodes of {name}"


def _is_allowed(session: Session, scope: str, action: str) -> bool:
    """Return whether any of the user's roles allows an action at a scope."""
    url = f"{scope}/providers/Microsoft.Authorization/permissions"

    def matches(patterns: list[str]) -> bool:
        return any(fnmatch.fnmatchcase(action.lower(), pattern.lower()) for pattern in patterns)

    api = {"api-version": "2022-04-01"}
    grants = session.items(replies.Permission, "read your permissions", url, api)
    return any(matches(grant.actions) and not matches(grant.not_actions) for grant in grants)
