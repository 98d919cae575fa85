"""Check what a stack needs of the user and of the subscription, also before its first `up`."""

import fnmatch
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from infra.outputs import StackOutputs
from jobs.azure._preflight.own_computes import compute_names, find_compute, note_unknown_sizes
from jobs.azure._preflight.quota import Quota
from jobs.azure._service import replies
from jobs.azure._service.cloud import current_cloud
from jobs.azure._service.session import SUBMITTER_ROLE, Session, status_behind
from jobs.azure._service.vault import Vault
from jobs.azure._service.workspace import Workspace
from jobs.azure._stack_quota import StackQuota, claims_of
from jobs.findings import Findings, RefusedError
from jobs.stacks.outputs import Stack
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
_LOGS = "azureml://datastores/workspaceartifactstore/paths/ExperimentRun"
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
        yield from self._check_vault(session)

    def examine_own(self, workspace: Workspace) -> Iterator[str]:
        """Check a team's own workspace, which has just been described.

        Its user deploys nothing, so no tool, provider or quota is asked of them.
        """
        outputs = workspace.outputs
        yield "logged in to Azure"
        names, default = compute_names(outputs), outputs.default_cluster
        yield f"the workspace {outputs.workspace} has {', '.join(names) or 'only serverless nodes'}"
        note_unknown_sizes(outputs, self.findings)
        if default and not find_compute(default, outputs):
            self.findings.warn(
                default,
                "The default compute is gone, so a job that names none is refused. Choose another "
                f"with `amlstack connect {self.stack} --compute NAME`.",
            )
        try:
            yield from self._check_submitter(workspace)
            workspace.folder(_LOGS).list(most=1)
            yield "you may read the jobs' logs"
        except RefusedError as refused:
            self.findings.extend(refused.findings)
        yield from self._check_vault(workspace.session)

    def _check_vault(self, session: Session) -> Iterator[str]:
        """Try to list the secrets. Only some jobs have any, so a failure is only a warning."""
        if not self.outputs or not self.outputs.secrets_vault:
            return
        try:
            Vault.of(Stack(self.stack, self.outputs, Path.cwd()), session).list()
        except RefusedError as refused:
            self.findings.warn("secrets", refused.findings[0].message)
        else:
            yield f"you may list the secrets in {self.outputs.secrets_vault}"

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
        if self.outputs:
            return self._check_submitter(Workspace(session, self.outputs))
        return self._check_deployer(session, f"/subscriptions/{subscription}")

    def _check_deployer(self, session: Session, scope: str) -> Iterator[str]:
        # Each role that may deploy may also list permissions, so without a list the user has none.
        grants = _list_permissions(session, scope)
        lacking = [role for action, role in _TO_DEPLOY.items() if not _allows(grants, action)]
        for role in lacking:
            self.findings.refuse(
                "roles",
                f"`pulumi up` needs {role}. Have an owner run `az role assignment create "
                f'--role "{role}" --scope {scope} --assignee YOUR_ID`.',
            )
        if not lacking:
            yield "you may deploy"

    def _check_submitter(self, workspace: Workspace) -> Iterator[str]:
        # Whoever may read the workspace has a role on it, even if Azure won't list its permissions.
        workspace.read()
        grants = _list_permissions(workspace.session, workspace.id)
        if grants and not _allows(grants, _TO_SUBMIT):
            remedy = f"Ask the workspace's owner to give you {SUBMITTER_ROLE}."
            if workspace.outputs.made_by_pulumi:
                remedy = (
                    "Add your object id to the stack's submitters, and run "
                    f"`pulumi up --stack {self.stack}`."
                )
            self.findings.refuse("roles", f"You may not submit jobs. {remedy}")
            return
        # Even the Owner role gives no right to blobs, so we try storage rather than read roles.
        workspace.folder(workspace.our_files).list(most=1)
        if grants:
            yield "you may submit jobs and reach storage"
        else:
            self.findings.note(
                "roles",
                "Azure doesn't list your permissions, so only a job shows that they suffice.",
            )
            yield "you may read the workspace and reach storage"

    def _check_quota(self, session: Session, subscription: str) -> Iterator[str]:
        """Check that the quota holds the stack's clusters, and a node that builds its images."""
        config = self.file.config if self.file else None
        source = config or self.outputs
        assert source
        quota = Quota(session, subscription, source.location)
        if not quota.was_read:
            self.findings.warn(
                "quota",
                f"That of {source.location} can't be read. Look under Quota in the studio."
                f"{quota.fault}",
            )
            return
        # Unless the file names a size, `up` keeps the builder that a stack has, whatever its size.
        network = config.network if config else None
        is_default = network and "image_build_size" not in network.model_fields_set
        keeps_builder = bool(is_default and self._has_live_builder(session))
        claims = claims_of(config, self.outputs, keeps_builder=keeps_builder)
        check = StackQuota(quota, claims, self.findings)
        yield from check.clusters()
        if not (network if config else self._has_live_builder(session)):
            yield from check.serverless_builds(self.stack)

    def _has_live_builder(self, session: Session) -> bool:
        """Return whether a cluster builds the images now. The outputs don't say, but Azure does."""
        if not self.outputs:
            return False
        return bool(Workspace(session, self.outputs).read().properties.image_build_compute)


def _list_permissions(session: Session, scope: str) -> list[replies.Permission]:
    """Return what the user's roles allow at a scope, or nothing if they may not list that."""
    url = f"{scope}/providers/Microsoft.Authorization/permissions"
    api = {"api-version": "2022-04-01"}
    try:
        return list(session.items(replies.Permission, "read your permissions", url, api))
    except RefusedError as refused:
        if status_behind(refused) == HTTPStatus.FORBIDDEN:
            return []
        raise


def _allows(grants: list[replies.Permission], action: str) -> bool:
    """Return whether any of the user's roles allows an action."""

    def matches(patterns: list[str]) -> bool:
        return any(fnmatch.fnmatchcase(action.lower(), pattern.lower()) for pattern in patterns)

    return any(matches(grant.actions) and not matches(grant.not_actions) for grant in grants)
