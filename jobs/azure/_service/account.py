"""Ask the Azure CLI which subscription a user means, and which tenant it is in."""

import json
import re
import shutil
import subprocess
from dataclasses import dataclass

from infra._resource_ids import GUID
from jobs.findings import RefusedError, refusal

_ID = re.compile(GUID, re.IGNORECASE)
# On Windows `az` is a batch file, whose arguments a shell reads again.
_SHELL_SYNTAX = re.compile(r'["%&<>^|\x00-\x1f]')
_GIVE_THE_ID = "give the subscription's id with --subscription"


@dataclass(frozen=True)
class Account:
    """A subscription, and its tenant if the Azure CLI knows of it."""

    subscription_id: str
    tenant_id: str | None


def find_account(subscription: str | None) -> Account:
    """Return the subscription with this id or name, or with neither the Azure CLI's current one.

    An id needs no Azure CLI, since the login may be a service principal's or a managed identity's.
    """
    try:
        return _ask_the_cli(subscription)
    except RefusedError:
        if subscription and _ID.fullmatch(subscription):
            return Account(subscription.lower(), None)
        raise


def _ask_the_cli(subscription: str | None) -> Account:
    az, where = shutil.which("az"), "--subscription" if subscription else ""
    if not az:
        raise refusal(
            where,
            "There is no Azure CLI to find the subscription. Install it and run `az login`, or "
            f"{_GIVE_THE_ID}.",
        )
    if subscription and (_SHELL_SYNTAX.search(subscription) or subscription[0] in "-@"):
        raise refusal(where, f"The Azure CLI can't be asked for this name, so {_GIVE_THE_ID}.")
    chosen = ["--subscription", subscription] if subscription else []
    try:
        done = subprocess.run(
            [az, "account", "show", *chosen, "--output", "json"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
        )
    except subprocess.TimeoutExpired:
        raise refusal(
            where, f"The Azure CLI didn't answer. Try again, or {_GIVE_THE_ID}."
        ) from None
    if done.returncode:
        raise refusal(where, _explain(done.stderr.decode(errors="replace"), subscription))
    try:
        account = json.loads(done.stdout.decode(errors="replace"))
        return Account(str(account["id"]), account.get("tenantId"))
    except (ValueError, LookupError, TypeError):
        raise refusal(where, f"The Azure CLI named no subscription, so {_GIVE_THE_ID}.") from None


def _explain(stderr: str, subscription: str | None) -> str:
    """Return what to do about a failure of `az account show`."""
    if subscription and re.search("not found|doesn't exist", stderr):
        return f"Your login has no subscription {subscription!r}. See `az account list -o table`."
    if "az login" in stderr:
        return "There is no valid Azure login. Run `az login`."
    cause = " ".join(stderr.removeprefix("ERROR: ").split())[:300]
    return f"The Azure CLI can't find the subscription ({cause}). Fix that, or {_GIVE_THE_ID}."
