"""Save the description of a team's own workspace in the project, so that it needs no Pulumi."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from jobs import _saved_workspaces
from jobs.findings import Findings, refusal, suggest

if TYPE_CHECKING:
    from infra.outputs import StackOutputs
    from jobs.stacks._address import Address


@dataclass(frozen=True)
class Connection:
    """A workspace that `Client.connect` has saved, and that `Client(name)` now works on."""

    name: str
    file: Path
    subscription: str
    resource_group: str
    workspace: str
    computes: dict[str, str]  # each one's name, with a line that describes it
    default_compute: str | None
    vault: str | None


@dataclass(frozen=True)
class Source:
    """All that may say which workspace is meant. Any of it can be left out."""

    resource_group: str | None
    workspace: str | None
    subscription: str | None
    config: Path | None


def connect(
    name: str, source: Source, vault: str | None, compute: str | None, findings: Findings
) -> Connection:
    """Describe a workspace, and save that under a name. `Client.connect` has the arguments."""
    from jobs.azure._preflight.own_computes import describe_computes, note_unknown_sizes
    from jobs.azure._service.discovery import discover
    from jobs.stacks import _saved
    from jobs.stacks._address import Address, as_vault_name

    _check_name(name)
    vault = vault and as_vault_name(vault)
    file = _saved_workspaces.file_for(name)
    earlier = _read_earlier(file, is_replaceable=bool(source.workspace or source.config))
    outputs, _ = discover(_find_address(source, earlier, findings), earlier)
    if earlier and not Address.of(outputs).may_mean(earlier):
        was = f"{earlier.workspace} in {earlier.resource_group}"
        findings.note(
            name,
            f"This name meant {was} until now. The vault and the default compute that were saved "
            "with it are dropped.",
        )
    elif earlier and (changes := _saved.describe_changes(earlier, outputs)):
        findings.note(name, f"Since it was saved: {changes}.")
    choices = {
        "secrets_vault": outputs.secrets_vault if vault is None else vault or None,
        "default_cluster": _default_compute(outputs, compute, findings),
    }
    outputs = outputs.model_copy(update=choices)
    note_unknown_sizes(outputs, findings)
    _saved.write_description(file, outputs)
    return Connection(
        name=name,
        file=file,
        subscription=outputs.subscription_id,
        resource_group=outputs.resource_group,
        workspace=outputs.workspace,
        computes=describe_computes(outputs),
        default_compute=outputs.default_cluster,
        vault=outputs.secrets_vault,
    )


def _check_name(name: str) -> None:
    """Refuse a name by which `--stack` couldn't find the workspace."""
    from jobs.stacks._saved import pulumi_file_of, shown

    if name.lower() == "local":
        raise refusal(name, "That name means this machine. Choose another, such as team.")
    if name.lower().endswith(".json"):
        raise refusal(name, f"Give a name first, as in `amlstack connect team --config {name}`.")
    if not _saved_workspaces.is_valid_name(name):
        raise refusal(
            repr(name),
            "Give a name of up to 64 letters, digits, dots, underscores and hyphens that starts "
            "with a letter or a digit, such as team.",
        )
    taken = pulumi_file_of(name)
    if taken:
        raise refusal(name, f"{shown(taken)} has this name. Choose another, or delete that file.")


def _read_earlier(file: Path, *, is_replaceable: bool) -> "StackOutputs | None":
    """Return what the file describes now. One that is damaged may be written anew."""
    from jobs.stacks._saved import DamagedDescriptionError, read_description

    try:
        return read_description(file) if file.exists() else None
    except DamagedDescriptionError:
        if is_replaceable:
            return None
        raise


def _find_address(source: Source, earlier: "StackOutputs | None", findings: Findings) -> "Address":
    """Return the workspace that is named, or else the saved one, or else the nearest config's."""
    from jobs.stacks._address import Address, find_config
    from jobs.stacks._saved import shown

    if source.resource_group is not None or source.workspace is not None:
        if source.config:
            raise refusal("--config", "It doesn't go with -g and -w. Keep one or the other.")
        given = Address.given(source.resource_group, source.workspace, source.subscription)
        assert given
        return given
    if source.config:
        address = Address.in_config(source.config)
    elif earlier:
        address = Address.of(earlier)
    else:
        found = find_config()
        if not found:
            raise refusal(
                "",
                "Name the workspace with -g GROUP -w WORKSPACE, or download config.json from its "
                "menu in the studio into this folder.",
            )
        file, address = found
        findings.note(shown(file), f"The workspace {address.workspace} is taken from this file.")
    return dataclasses.replace(address, subscription=source.subscription or address.subscription)


def _default_compute(outputs: "StackOutputs", given: str | None, findings: Findings) -> str | None:
    """Return the compute for jobs that name none: the given one, or else the earlier choice."""
    from jobs.azure._preflight.own_computes import compute_names, find_compute

    chosen = (outputs.default_cluster if given is None else given.removeprefix("azureml:")) or ""
    if chosen in ("", "serverless"):
        return None
    found, names = find_compute(chosen, outputs), compute_names(outputs)
    if found:
        return found
    listed = f"It has: {', '.join(names) or 'none'}."
    if given:
        remedy = suggest(chosen, names, listed)
        raise refusal("--compute", f"The workspace has no compute '{chosen}'. {remedy}")
    findings.warn(
        "--compute",
        f"The default compute {chosen} is gone, so a job that names none is now serverless. "
        f"Choose another with this flag. {listed}",
    )
    return None
