"""Find which key vault holds a stack's secrets. This loads no SDK, so that a dry run can ask."""

import shlex

from jobs.findings import refusal
from jobs.stacks._address import VAULT_NAME
from jobs.stacks.outputs import Stack


def vault_name_of(stack: Stack) -> str:
    """Return the name of the vault for the stack's secrets, and refuse if it has none."""
    name = stack.outputs.secrets_vault
    if not name:
        kind = "stack" if stack.outputs.made_by_pulumi else "workspace"
        raise refusal("", f"This {kind} has no vault for secrets. {how_to_add(stack)}")
    # The name becomes part of the address to which a token and a secret are sent.
    if not VAULT_NAME.fullmatch(name):
        raise refusal(
            "",
            f"{name!r} is no key vault's name, which has 3 to 24 letters, digits and hyphens. "
            f"{how_to_add(stack)}",
        )
    return name


def how_to_add(stack: Stack) -> str:
    """Return the remedy for a stack whose vault is missing."""
    outputs = stack.outputs
    if outputs.made_by_pulumi:
        return (
            f"Run `pulumi up --stack {shlex.quote(stack.name)}` to make one, and save the outputs "
            "again if you keep them in a file."
        )
    if stack.flags.startswith("-g "):
        return "Name one with --vault VAULT."
    if stack.flags == f"--stack {stack.name}":
        return f"Name one with `amlstack connect {stack.name} --vault VAULT`."
    workspace = shlex.join(["-g", outputs.resource_group, "-w", outputs.workspace])
    return f"Name one with `amlstack connect NAME {workspace} --vault VAULT`, and use --stack NAME."
