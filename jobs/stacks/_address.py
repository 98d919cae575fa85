"""Which workspace a user means, from flags or from the `config.json` that the studio offers."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from infra.outputs import StackOutputs
from jobs.findings import RefusedError, refusal
from jobs.spec.text import decode

PROVIDER = "providers/Microsoft.MachineLearningServices"
# Each of these becomes part of a URL.
_GROUP = re.compile(r"[-\w.()]{0,89}[-\w()]")
_WORKSPACE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
VAULT_NAME = re.compile(r"[A-Za-z][A-Za-z0-9-]{1,22}[A-Za-z0-9]")
_VAULT = re.compile(rf"(?:https://)?({VAULT_NAME.pattern})(?:\.vault\.[a-z.]+/?)?")
_RESOURCE_ID = re.compile(
    r"(?i)/subscriptions/([^/]+)/resourceGroups/([^/]+)/providers/[^/]+/workspaces/([^/]+)/?"
)
_CONFIG_KEYS = ("subscription_id", "resource_group", "workspace_name")
_CONFIG_PLACES = (".azureml/config.json", "aml_config/config.json", "config.json")  # as in the SDK
_MAX_CONFIG_BYTES = 2**16


@dataclass(frozen=True)
class Address:
    """A workspace's place in Azure. The subscription is by default the Azure CLI's."""

    resource_group: str
    workspace: str
    subscription: str | None = None  # its id or its name

    @classmethod
    def given(
        cls, resource_group: str | None, workspace: str | None, subscription: str | None
    ) -> Self | None:
        """Return the address that the flags give, or None if there are none of them.

        An empty value, as from a variable that isn't set, is refused rather than taken for none,
        which would run the job on this machine.
        """
        if resource_group is None and workspace is None:
            if subscription is not None:
                raise refusal("--subscription", "It goes with -g GROUP -w WORKSPACE. Add them.")
            return None
        if resource_group is None:
            raise refusal("--workspace-name", "Name its resource group too, with -g GROUP.")
        if workspace is None:
            raise refusal("--resource-group", "Name the workspace in it too, with -w WORKSPACE.")
        if not _GROUP.fullmatch(resource_group):
            raise refusal(
                "--resource-group",
                f"{resource_group!r} isn't a resource group's name. `az group list` shows yours.",
            )
        if not _WORKSPACE.fullmatch(workspace):
            raise refusal(
                "--workspace-name",
                f"{workspace!r} isn't a workspace's name. `az ml workspace list` shows yours.",
            )
        if subscription is not None and not subscription.strip():
            raise refusal("--subscription", "It is empty. Give an id or a name, or leave it out.")
        return cls(resource_group, workspace, subscription and subscription.strip())

    @classmethod
    def of(cls, outputs: StackOutputs) -> Self:
        """Return the address of a workspace that is described already."""
        return cls(outputs.resource_group, outputs.workspace, outputs.subscription_id)

    @classmethod
    def in_config(cls, file: Path) -> Self:
        """Return the address in a file from the studio, or from the SDK's `write_config`."""
        remedy = "Download config.json from the workspace's menu in the studio."
        try:
            with file.open("rb") as stream:
                data = json.loads(decode(stream.read(_MAX_CONFIG_BYTES)))
        except OSError as error:
            raise refusal(str(file), f"Can't read this file ({error.strerror}). {remedy}") from None
        except (ValueError, RecursionError):
            raise refusal(str(file), f"This isn't JSON. {remedy}") from None
        data = data if isinstance(data, dict) else {}
        scope = _RESOURCE_ID.fullmatch(str(data.get("Scope")))
        values = scope.groups() if scope else [data.get(key) for key in _CONFIG_KEYS]
        texts = [value.strip() if isinstance(value, str) else "" for value in values]
        missing = [key for key, text in zip(_CONFIG_KEYS, texts, strict=True) if not text]
        if missing:
            raise refusal(str(file), f"It has no {', '.join(missing)}. {remedy}")
        subscription, group, workspace = texts
        if not _GROUP.fullmatch(group) or not _WORKSPACE.fullmatch(workspace):
            raise refusal(str(file), f"{group!r} and {workspace!r} name no workspace. {remedy}")
        return cls(group, workspace, subscription)

    @property
    def resource_id(self) -> str:
        """The workspace's path in Resource Manager, for an address with its subscription's id."""
        return (
            f"/subscriptions/{self.subscription}/resourceGroups/{self.resource_group}"
            f"/{PROVIDER}/workspaces/{self.workspace}"
        )

    @property
    def flags(self) -> list[str]:
        """The words that give this address on the command line."""
        subscription = ["--subscription", self.subscription] if self.subscription else []
        return ["-g", self.resource_group, "-w", self.workspace, *subscription]

    def may_mean(self, outputs: StackOutputs) -> bool:
        """Return whether nothing in this address differs from a described workspace's."""
        ours = (self.resource_group, self.workspace, self.subscription or outputs.subscription_id)
        theirs = (outputs.resource_group, outputs.workspace, outputs.subscription_id)
        return [each.lower() for each in ours] == [each.lower() for each in theirs]


def find_config() -> tuple[Path, Address] | None:
    """Return the nearest `config.json` that names a workspace, and its address.

    Many other files have that name. One that fails is reported only if it was meant as ours, since
    passing over it could lead to another workspace further up.
    """
    for file in _possible_configs():
        try:
            return file, Address.in_config(file)
        except RefusedError:
            if _mentions_a_workspace(file):
                raise
    return None


def _possible_configs() -> Iterator[Path]:
    here = Path.cwd()
    for folder in (here, *here.parents):
        yield from (folder / place for place in _CONFIG_PLACES)


def _mentions_a_workspace(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            text = decode(stream.read(_MAX_CONFIG_BYTES), errors="replace")
    except OSError:
        return False
    return sum(key in text for key in _CONFIG_KEYS) > 1


def as_vault_name(text: str) -> str:
    """Return a key vault's name, given that or the address which the portal shows."""
    match = _VAULT.fullmatch(text.strip())
    if not match:
        raise refusal(
            "--vault", "Give a key vault's name, which has 3 to 24 letters, digits and hyphens."
        )
    return match[1]
