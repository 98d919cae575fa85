"""Check what a stack needs of the user and of the subscription, also before its first `up`."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from infra._given import given_resources
from infra.outputs import StackOutputs
from jobs.azure._doctor import rights
from jobs.azure._doctor.existing import ExistingResources
from jobs.azure._doctor.providers import check_providers
from jobs.azure._inside_network import reaches_run_history, reaches_storage
from jobs.azure._preflight.own_computes import compute_names, find_compute, note_unknown_sizes
from jobs.azure._preflight.quota import Quota
from jobs.azure._service.account import find_account
from jobs.azure._service.cloud import current_cloud
from jobs.azure._service.private_network import PLACE
from jobs.azure._service.session import SUBMITTER_ROLE, Session
from jobs.azure._service.vault import Vault
from jobs.azure._service.workspace import Workspace
from jobs.azure._stack_quota import StackQuota, claims_of
from jobs.backend import unless_refused
from jobs.findings import Findings, RefusedError
from jobs.stacks.outputs import Stack
from jobs.stacks.project import StackFile

_TO_SUBMIT = "Microsoft.MachineLearningServices/workspaces/jobs/write"
_LOGS = "azureml://datastores/workspaceartifactstore/paths/ExperimentRun"
_TOOLS = {
    "pulumi": "https://www.pulumi.com/docs/install/",
    "az": "https://learn.microsoft.com/cli/azure/install-azure-cli",
}


@dataclass
class Doctor:
    """Checks the tools, the login, the roles and the quota. Give it `file`, `outputs` or both."""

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
        tenant = self.outputs.tenant_id if self.outputs else None
        session = Session(current_cloud(), tenant, self.stack, outputs=self.outputs)
        try:
            session.log_in()
        except RefusedError as refused:
            self.findings.extend(refused.findings)
            return
        yield "logged in to Azure"
        subscription = self._subscription()
        if not subscription:
            self.findings.refuse(
                "subscription", "No subscription is chosen. Run `az account set -s NAME`."
            )
            return
        checks = (self._check_providers, self._check_roles, self._check_existing, self._check_quota)
        for check in checks:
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
        if any(each.where == PLACE for each in self.findings):
            return  # From outside its network, the vault would only say the same.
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
        chosen = os.environ.get("ARM_SUBSCRIPTION_ID")
        return chosen or unless_refused(lambda: find_account(None).subscription_id)

    def _check_providers(self, session: Session, subscription: str) -> Iterator[str]:
        """Check that the subscription has registered the resource providers that we use."""
        if self.file:  # Whoever has only the stack's outputs won't change it.
            config, expected = self.file.config, self._needs_subscription
            yield from check_providers(
                session, subscription, config, self.findings, expects_access=expected
            )

    @property
    def _needs_subscription(self) -> bool:
        """Whether the user must have a role on the subscription, to make the stack's group."""
        return not self.outputs and not (self.file and self.file.config.existing.resource_group)

    def _check_roles(self, session: Session, subscription: str) -> Iterator[str]:
        """Check that the user may deploy the stack or, once it is up, submit jobs to it."""
        if self.outputs:
            yield from self._check_submitter(Workspace(session, self.outputs))
        elif self._needs_subscription:
            yield from self._check_deployer(session, f"/subscriptions/{subscription}")

    def _check_deployer(self, session: Session, scope: str) -> Iterator[str]:
        # Each role that may deploy may also list permissions, so without a list the user has none.
        grants = rights.list_permissions(session, scope)
        lacking = [need for need in rights.ON_SUBSCRIPTION if not need.is_met_by(grants)]
        for need in lacking:
            self.findings.refuse("roles", f"`pulumi up` needs {need.role}. {need.remedy(scope)}")
        if not lacking:
            yield "you may deploy"

    def _check_existing(self, session: Session, subscription: str) -> Iterator[str]:
        """Check the resources that the config names, unless the user only submits jobs."""
        if not self.file or not any(given_resources(self.file.config)):
            return
        if self.outputs:
            group = f"/subscriptions/{subscription}/resourceGroups/{self.outputs.resource_group}"
            grants = rights.list_permissions(session, group)
            if not all(need.is_met_by(grants) for need in rights.ON_GROUP):
                return
        is_up = self.outputs is not None
        resources = ExistingResources(session, subscription, self.file.config, is_up=is_up)
        yield from resources.examine(self.findings)

    def _check_submitter(self, workspace: Workspace) -> Iterator[str]:
        # Whoever may read the workspace has a role on it, even if Azure won't list its permissions.
        workspace.read()
        tries = (reaches_storage, reaches_run_history)
        if workspace.outputs.private and all(reaches(workspace) for reaches in tries):
            yield "you are inside the workspace's private network"
        grants = rights.list_permissions(workspace.session, workspace.id)
        if grants and not rights.allows(grants, _TO_SUBMIT):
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
                "Azure doesn't list your permissions, so only submitting a job will show whether "
                "they are enough.",
            )
            yield "you may read the workspace and reach storage"

    def _check_quota(self, session: Session, subscription: str) -> Iterator[str]:
        """Check that the quota holds the stack's clusters, and a node that builds its images."""
        config = self.file.config if self.file else None
        source = config or self.outputs
        assert source
        quota = Quota(session, subscription, source.location)
        if not quota.was_read:
            is_odd = self._needs_subscription or quota.fault
            report = self.findings.warn if is_odd else self.findings.note
            report(
                "quota",
                f"The quota in {source.location} can't be read. Look under Quota in the studio."
                f"{quota.fault}",
            )
            return
        # Unless the file names a size, `up` keeps the builder that a stack has, whatever its size.
        network = config.node_network if config else None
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
