"""Check that a job's nodes will find its secrets, and have its command fetch them."""

import functools
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, TypeVar

from jobs.azure._preflight.clusters import compute_name, find_target
from jobs.azure._service.cloud import current_cloud
from jobs.azure._service.prefetch import Lookup
from jobs.azure._service.stack_vault import vault_name_of
from jobs.findings import Findings, RefusedError, nearest
from jobs.plan._secrets import values_in_files
from jobs.plan.planner import Draft
from jobs.spec._containers import OneJob
from jobs.spec._secrets import secrets_of, wrap_command
from jobs.spec.job import BaseJob, CommandJob
from jobs.stacks.outputs import Stack

if TYPE_CHECKING:
    from jobs.azure._service.vault import ListedSecret, Vault

J = TypeVar("J", bound=OneJob)


class JobSecrets:
    """The secrets of one operation's jobs. The vault is asked only for its names, and only once."""

    def __init__(self, stack: Stack, open_vault: Callable[[], "Vault"]) -> None:
        self._stack, self._open_vault = stack, open_vault
        self._listing = functools.cache(self._list)

    def check(self, draft: Draft, findings: Findings) -> Draft:
        """Report what can be known of a job's secrets without asking Azure, and return the job."""
        variable = next(iter(secrets_of(draft.job)), None)
        if not variable:
            return draft
        where = draft.document.where("environment_variables", variable)
        outputs = self._stack.outputs
        try:
            self._fetch_options()
        except RefusedError as refused:
            findings.refuse(where, refused.findings[0].message)
        for file, message in values_in_files(draft.job, draft.document, draft.sources):
            findings.refuse(file, message)
        target, name = find_target(draft.job, outputs), compute_name(draft.job, outputs)
        compute = target.cluster if target else outputs.other_computes.get(name or "")
        if compute and not compute.has_identity:
            findings.refuse_unless_forced(
                where,
                "The job's compute has no managed identity, with which its nodes could read a "
                "secret. Ask the compute's owner to add one, with the role Key Vault Secrets User "
                "on the vault.",
            )
        elif name is None:
            findings.note(
                where,
                "A serverless job can read a secret only with a managed identity that has the role "
                "Key Vault Secrets User on the vault.",
            )
        return draft

    def lookups(self, jobs: Iterable[BaseJob]) -> list[Lookup]:
        """Return the lookups that `check_in_vault` will make."""
        return [self._listing] if any(map(secrets_of, jobs)) else []

    def check_in_vault(self, draft: Draft, findings: Findings) -> None:
        """Refuse a secret that the vault lacks, or warn if that can't be known."""
        from jobs.azure._service.vault import NoSuchVaultError

        for variable, name in secrets_of(draft.job).items():
            where = draft.document.where("environment_variables", variable)
            listing = self._listing()
            if isinstance(listing, NoSuchVaultError):
                findings.refuse_unless_forced("", listing.findings[0].message)
            elif isinstance(listing, RefusedError):  # The nodes may be let in where we aren't.
                cause = listing.findings[0].message
                findings.warn("", f"amlstack can't check that the job's secrets exist. {cause}")
            elif name.lower() in listing:
                _check_usable(listing[name.lower()], where, findings)
            else:
                findings.refuse_unless_forced(where, self._why_missing(name, listing))

    def with_fetching(self, one: J) -> J:
        """Return a draft or a plan whose command first fetches its secrets, if it has any."""
        job, secrets = one.job, secrets_of(one.job)
        if not secrets or not isinstance(job, CommandJob):
            return one
        return one.with_job(command=wrap_command(job.command, secrets, self._fetch_options()))

    def _fetch_options(self) -> list[str]:
        name, cloud = vault_name_of(self._stack), current_cloud()
        return ["--vault", cloud.vault_url(name), "--audience", cloud.vault_audience]

    def _list(self) -> "dict[str, ListedSecret] | RefusedError":
        """Return the secrets by their names in lower case, or why they can't be listed."""
        try:
            return {each.name.lower(): each for each in self._open_vault().list()}
        except RefusedError as refused:
            return refused

    def _why_missing(self, name: str, listing: "dict[str, ListedSecret]") -> str:
        typed = name.replace("-", "_")
        similar = nearest(typed, [each.name.replace("-", "_") for each in listing.values()])
        guess = f" Did you mean {similar}?" if similar else ""
        return (
            f"The vault {vault_name_of(self._stack)} has no secret {name}.{guess} Store it with "
            f"`amlstack secret set {typed} {self._stack.chosen_by}`."
        )


def _check_usable(secret: "ListedSecret", where: str, findings: Findings) -> None:
    """Refuse a disabled secret, and warn of an expired one, which Key Vault still gives out."""
    if not secret.enabled:
        findings.refuse_unless_forced(
            where, f"The secret {secret.name} is disabled in the vault. Enable it, or set it anew."
        )
    elif secret.expires and secret.expires < datetime.now(UTC):
        findings.warn(
            where, f"The secret {secret.name} expired on {secret.expires:%Y-%m-%d}. Set it anew."
        )
