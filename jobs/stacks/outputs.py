"""Read a stack's outputs from the Pulumi CLI, from a file, or from what `connect` has saved."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from infra.outputs import OutputsError, StackOutputs
from jobs.findings import refusal
from jobs.spec.text import decode
from jobs.stacks._pulumi import explain_failure, run_pulumi
from jobs.stacks._saved import find_saved, read_description
from jobs.stacks.project import project_folder

_MAX_BYTES = 4 * 2**20
_SAVED_OUTPUTS = "pass saved outputs with --stack-outputs FILE"


@dataclass(frozen=True)
class Stack:
    """A stack that is up, as its outputs describe it."""

    name: str
    outputs: StackOutputs
    folder: Path  # where the relative paths of its data's sources start from
    file: Path | None = None  # from which its outputs were read, so that they may be out of date
    flags: str = ""  # by which the user chose it, for the commands that messages suggest

    @property
    def chosen_by(self) -> str:
        """The flags that choose this stack in a command."""
        return self.flags or f"--stack {shlex.quote(self.name)}"


def read_stack(name: str | None, saved: Path | None) -> Stack:
    """Read a stack's outputs from the file `saved` if one is given, and else by its name.

    That is the name of a workspace that `connect` has saved, or else of a Pulumi stack.
    """
    folder = project_folder() or Path.cwd()
    if saved:
        outputs = _parse(_read_saved(saved), str(saved), None)
        return Stack(name or saved.stem, outputs, folder, saved)
    assert name
    if name.endswith(".json") and Path(name).is_file():
        raise refusal(f"--stack {name}", "It takes a name. Give a file with --stack-outputs.")
    connected = find_saved(name)
    if connected:
        return Stack(name, read_description(connected), connected.parents[1], connected)
    return Stack(name, _parse(_ask_pulumi(name, folder), f"--stack {name}", name), folder)


def _read_saved(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(_MAX_BYTES)
    except OSError as error:
        raise refusal(
            str(file),
            f"Can't read this file ({error.strerror}). Save it with `pulumi stack output --json`.",
        ) from None


def _ask_pulumi(name: str, folder: Path) -> bytes:
    arguments = ("stack", "output", "--json")
    done = run_pulumi(*arguments, stack=name, folder=folder, timeout=120, otherwise=_SAVED_OUTPUTS)
    if done.returncode:
        raise explain_failure(name, done)
    return done.stdout


def _parse(data: bytes, where: str, name: str | None) -> StackOutputs:
    try:
        parsed = json.loads(decode(data))
    except (ValueError, RecursionError):
        raise refusal(
            where, "This isn't JSON. Save it with `pulumi stack output --json`."
        ) from None
    if name and not parsed:
        raise refusal(
            where, f"The stack isn't up yet. Run `pulumi up --stack {shlex.quote(name)}`."
        )
    if isinstance(parsed, dict) and "workspace_name" in parsed:
        raise refusal(
            where,
            "This is a workspace's config.json, and not a stack's outputs. Give it to "
            "`amlstack connect NAME --config`.",
        )
    try:
        return StackOutputs.read(parsed)
    except OutputsError as error:
        raise refusal(where, str(error)) from None
