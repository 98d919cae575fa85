"""Set, list and delete a stack's secrets. No value is ever read back, or put in a message."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from amlstack._stack import ChosenStack
from amlstack._submitting import Report
from jobs.findings import Findings, RefusedError, refusal, suggest
from jobs.spec._secrets import vault_name

if TYPE_CHECKING:
    from jobs.azure._service.vault import ListedSecret, Vault

MOST_BYTES = 25 * 1024  # Key Vault's limit for a value
_NAME_TAG = "amlstack-name"  # has the name as it was given, which the vault's own spelling loses


@dataclass(frozen=True)
class Secret:
    """A secret in a stack's vault, without its value."""

    name: str  # as it was set, such as HF_TOKEN
    name_in_vault: str  # such as HF-TOKEN
    enabled: bool  # No job can read a secret that is disabled.
    expires: datetime | None
    updated: datetime | None
    tags: Mapping[str, str]  # as in the vault


def set_secret(stack: ChosenStack, name: str, value: str, report: Report) -> None:
    """Store a secret's value, unless that would replace another secret's."""
    in_vault, findings = _in_vault(name), Findings()
    vault = _vault_of(stack)
    _check_value(name, value, findings)
    listed = _if_allowed(lambda: _secrets_in(vault))
    if listed is None:
        findings.warn(
            name,
            "You may not list the vault's secrets, so nothing checked whether another name "
            f"was stored as {in_vault}.",
        )
    earlier = _find(name, listed or [])
    # A new version starts without tags, and a team may have added its own.
    tags = dict(earlier.tags) if earlier else {}
    if not _is_vaults_spelling(name):
        tags[_NAME_TAG] = name
    vault.set(in_vault, value, tags)
    report(findings)


def list_secrets(stack: ChosenStack) -> list[Secret]:
    """Return the secrets in the order of their names."""
    return _secrets_in(_vault_of(stack))


def delete_secret(stack: ChosenStack, name: str, report: Report) -> None:
    """Delete a secret, and refuse if the vault has none of this name."""
    in_vault = _in_vault(name)
    vault = _vault_of(stack)
    secrets = _if_allowed(lambda: _secrets_in(vault)) or []
    was_listed = _find(name, secrets)
    # A listed secret may be gone already: by our own request, if that had to be sent again.
    if not vault.delete(in_vault) and not was_listed:
        remedy = suggest(name, (each.name for each in secrets), "`secret list` shows its names.")
        raise refusal(name, f"The vault {vault.name} has no such secret. {remedy}")
    findings = Findings()
    findings.note(
        name,
        "Key Vault keeps a deleted secret for up to 90 days. If it has leaked, also revoke it "
        "where it was issued.",
    )
    report(findings)


def check_name(name: str, list_stored: Callable[[], list[Secret]] = list) -> None:
    """Refuse what `set_secret` would refuse whatever the value, so that nobody types it in vain."""
    _in_vault(name)
    _find(name, _if_allowed(list_stored) or [])


def too_long(where: str) -> RefusedError:
    """Return the refusal of a value that Key Vault has no room for."""
    return refusal(
        where,
        f"The value is over Key Vault's limit of {MOST_BYTES // 1024} KB. Keep it in storage, and "
        "make only its key a secret.",
    )


def _vault_of(stack: ChosenStack) -> "Vault":
    if stack.is_local:
        raise refusal(
            "--stack",
            "Local jobs take secrets from the shell: export NAME, and submit with --secret NAME. "
            "For jobs in Azure, name the stack that keeps the secret, as in --stack dev.",
        )
    return stack.azure_backend().vault


def _in_vault(name: str) -> str:
    return vault_name(name if isinstance(name, str) else "", "NAME")


def _if_allowed(list_all: Callable[[], list[Secret]]) -> list[Secret] | None:
    """Return the secrets, or None if the vault won't list them. A change may still be allowed."""
    try:
        return list_all()
    except RefusedError as refused:
        from jobs.azure._service.vault import VaultForbiddenError

        if isinstance(refused, VaultForbiddenError):
            return None
        raise


def _secrets_in(vault: "Vault") -> list[Secret]:
    return sorted(map(_as_secret, vault.list()), key=lambda each: each.name.lower())


def _as_secret(listed: "ListedSecret") -> Secret:
    given = listed.tags.get(_NAME_TAG, "")
    try:
        is_its_name = _in_vault(given).lower() == listed.name.lower()
    except RefusedError:  # Another tool set the secret, or somebody edited the tag.
        is_its_name = False
    name = given if is_its_name else listed.name
    return Secret(name, listed.name, listed.enabled, listed.expires, listed.updated, listed.tags)


def _find(name: str, secrets: Iterable[Secret]) -> Secret | None:
    """Return the secret that a name means, and refuse if the name only collides with its name."""
    in_vault = _in_vault(name).lower()
    found = next((each for each in secrets if each.name_in_vault.lower() == in_vault), None)
    # One that another tool set was given no name of ours, and serves whichever name leads to it.
    was_named = found and found.tags.get(_NAME_TAG) == found.name
    if found and was_named and found.name != name and not _is_vaults_spelling(name):
        raise refusal(
            name,
            f"The vault has {found.name}, and can't tell the two apart: it ignores case, and "
            f"stores underscores as hyphens. If you mean that secret, write {found.name}. "
            "Otherwise choose another name.",
        )
    return found


def _is_vaults_spelling(name: str) -> bool:
    """Return whether a name is spelt as the vault stores it, as HF-TOKEN is for HF_TOKEN."""
    return "-" in name and "_" not in name


def _check_value(name: str, value: str, findings: Findings) -> None:
    """Refuse a value that Key Vault or an environment variable can't hold."""
    if not isinstance(value, str):
        raise refusal(name, f"Give the value as text, not as {type(value).__name__}.")
    if not value.strip():
        raise refusal(name, "The value is empty, so nothing was stored. Check where it comes from.")
    if "\0" in value or any("\ud800" <= character <= "\udfff" for character in value):
        raise refusal(
            name,
            "The value isn't text that an environment variable can hold. Encode it with `base64`, "
            "and have the job decode it.",
        )
    if len(value.encode()) > MOST_BYTES:
        raise too_long(name)
    if value != value.strip() and "\n" not in value.strip():
        findings.warn(
            name,
            "The value starts or ends with a space or a line break, which was stored too. If that "
            "is a mistake, set it again.",
        )
