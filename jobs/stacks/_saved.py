"""Read and write the description of a workspace that `connect` saves, and find what has changed.

The file has the format of a stack's outputs, so it has their format version and holds no secret.
"""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from infra.outputs import ClusterOutput, LaterOutputsError, OtherCompute, StackOutputs
from jobs import _saved_workspaces
from jobs.findings import RefusedError, refusal, suggest
from jobs.plan._files.tree import name_some
from jobs.spec.text import decode
from jobs.stacks.project import project_folder

_MOST_CHANGES_NAMED = 5


class DamagedDescriptionError(RefusedError):
    """A saved workspace can't be read, so nothing is lost if `connect` replaces it."""


def find_saved(name: str) -> Path | None:
    """Return the file of the workspace that `--stack NAME` means, or None if it is Pulumi's."""
    saved, stack_file = _saved_workspaces.saved_files(), pulumi_file_of(name)
    if name in saved and stack_file:
        raise refusal(
            f"--stack {name}",
            f"Both {shown(saved[name])} and {shown(stack_file)} have this name. Rename or delete "
            "one of them.",
        )
    may_be_pulumis = "/" in name or stack_file or (project_folder() and shutil.which("pulumi"))
    if saved and name not in saved and not may_be_pulumis:
        remedy = suggest(name, saved, f"It has: {', '.join(saved)}. `amlstack connect` adds one.")
        raise refusal(f"--stack {name}", f"The project has no workspace of this name. {remedy}")
    return saved.get(name)


def pulumi_file_of(name: str) -> Path | None:
    """Return the config file of the project's Pulumi stack with this name, if there is one."""
    folder = project_folder()
    file = folder / f"Pulumi.{name}.yaml" if folder else None
    return file if file and _saved_workspaces.is_valid_name(name) and file.is_file() else None


def read_description(file: Path) -> StackOutputs:
    """Return the workspace that a file describes."""
    try:
        outputs = StackOutputs.read(json.loads(decode(file.read_bytes())))
    except LaterOutputsError as error:
        raise refusal(shown(file), str(error)) from None
    except (ValueError, RecursionError):
        command = f"amlstack connect {file.stem} -g GROUP -w WORKSPACE"
        damaged = refusal(shown(file), f"This file is damaged. Write it anew with `{command}`.")
        raise DamagedDescriptionError(damaged.findings) from None
    return outputs.model_copy(update={"made_by_pulumi": False})


def write_description(file: Path, outputs: StackOutputs) -> None:
    """Save a description. The same workspace gives the same bytes, so that git sees no change."""
    file.parent.mkdir(exist_ok=True)
    # Connecting mustn't give the code a new version, or its rehearsals would no longer count.
    (file.parent / ".amlignore").write_bytes(b"*\n")
    text = json.dumps(outputs.model_dump(mode="json", exclude_none=True), indent=2)
    unfinished = file.with_suffix(f".{os.getpid()}.tmp")
    try:
        unfinished.write_bytes(f"{text}\n".encode())
        unfinished.replace(file)
    finally:
        unfinished.unlink(missing_ok=True)


def shown(file: Path) -> str:
    """Return a file in the current folder or above it as a path from here."""
    return os.path.relpath(file) if file.anchor == Path.cwd().anchor else str(file)


def describe_changes(saved: StackOutputs, live: StackOutputs) -> str:
    """Return what has changed in a workspace, as in "gpu is new", or "" if nothing has."""
    return name_some(list(_changes(saved, live)), _MOST_CHANGES_NAMED)


def _changes(saved: StackOutputs, live: StackOutputs) -> Iterator[str]:
    """Yield each change that matters to a job.

    Prices and hardware are left out, as they depend on the release and on who asks. So are compute
    instances, which a team's members make and delete all the time.
    """
    before, after = _summaries(saved), _summaries(live)
    for name in sorted(before | after):
        if name not in before:
            yield f"{name} is new"
        elif name not in after:
            yield f"{name} is gone"
        elif before[name] != after[name]:
            facts = (fact for fact in after[name] if fact not in before[name])
            yield f"{name} now has {' and '.join(facts)}"
    if saved.default_datastore != live.default_datastore:
        yield f"the default datastore is now {live.default_datastore}"
    if saved.registry_login_server != live.registry_login_server:
        yield f"its registry is now {live.registry_login_server or 'gone'}"
    if saved.private != live.private:
        yield f"it is now {'private' if live.private else 'public'}"
    if saved.location != live.location:
        yield f"it is now in {live.location}"


def _summaries(outputs: StackOutputs) -> dict[str, tuple[str, ...]]:
    others = {name: each for name, each in outputs.other_computes.items() if each.size_name}
    return {name: _summary(each) for name, each in (others | outputs.clusters).items()}


def _summary(cluster: ClusterOutput | OtherCompute) -> tuple[str, ...]:
    size = cluster.size.name if isinstance(cluster, ClusterOutput) else cluster.size_name
    return (
        f"the size {(size or '').upper()}",  # as Azure spells it
        f"up to {cluster.max_nodes} node(s)",
        f"{cluster.priority} nodes",
        "an identity" if cluster.has_identity else "no identity",
    )
