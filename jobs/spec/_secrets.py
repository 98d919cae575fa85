"""How a job names a secret, and the command that gives the job its value on a node.

A secret is a variable whose value is `@Microsoft.KeyVault(SecretName=NAME)`. A plan holds only that
reference and the job's own command. A back end wraps the command at the last moment.
"""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from jobs._tokens import kind_of_token_in
from jobs.findings import refusal
from jobs.spec.job import BaseJob, CommandJob

NODE_SCRIPT = "amlstack_runtime/_secrets.py"
END_OF_COMMAND = "AMLSTACK_END_OF_COMMAND"
_NAME = r"[A-Za-z0-9_][A-Za-z0-9_-]{0,126}"  # Key Vault takes 127 characters.
_REFERENCE = re.compile(rf"\s*@Microsoft\.KeyVault\(\s*SecretName\s*=\s*({_NAME})[\s;]*\)\s*", re.I)
_VARIABLE = re.compile(r"(?!AMLSTACK_)[A-Za-z_][A-Za-z0-9_]*")  # Ours carry the values of inputs.
# With -I, nothing on the job's PYTHONPATH can take the place of a module that the script needs.
_START = f'exec "$(command -v python3 || echo python)" -I {NODE_SCRIPT}'
_WRAPPED = re.compile(rf"{re.escape(_START)} .*\n((?s:.*))\n{END_OF_COMMAND}\n?")


def vault_name(name: str, where: str) -> str:
    """Return a secret's name as Key Vault has it, which is with hyphens for underscores.

    Key Vault ignores case, so compare two such names in lower case. The refusal doesn't repeat a
    name that is wrong, since that may be the value.
    """
    if "=" in name:
        raise refusal(where, "Give only the name. A value there would stay in the shell's history.")
    if looks_like_a_value(name):
        raise refusal(
            where, "This looks like the secret's value. Give its name, with no $ in front."
        )
    if not re.fullmatch(_NAME, name):
        raise refusal(
            where,
            "This isn't a valid name for a secret. Give up to 127 letters, digits, underscores "
            "and hyphens, as in HF_TOKEN.",
        )
    return name.replace("_", "-")


def looks_like_a_value(text: str) -> bool:
    """Return whether what was given as a name is a token, or came from typing `$NAME`.

    A variable's value may be the name of another, so equalling a value alone isn't enough.
    """
    is_like_a_name = len(text) < 16 or text in os.environ or re.fullmatch("[A-Z_-]+", text)
    return bool(kind_of_token_in(text)) or (not is_like_a_name and text in os.environ.values())


def reference_to(name: str) -> str:
    """Return the value that makes a variable a secret."""
    return f"@Microsoft.KeyVault(SecretName={name})"


def name_in(reference: str) -> str | None:
    """Return the secret that a variable's value refers to, as it is typed there, if any."""
    match = _REFERENCE.fullmatch(reference)
    return match[1] if match else None


def can_hold_a_secret(variable: str) -> bool:
    """Return whether a variable has a name that a shell passes on, and that isn't one of ours."""
    return bool(_VARIABLE.fullmatch(variable))


def secrets_of(job: BaseJob) -> dict[str, str]:
    """Return the vault's name for each of a job's variables that is a secret."""
    variables = job.environment_variables if isinstance(job, CommandJob) else {}
    names = {key: name_in(value) for key, value in variables.items() if can_hold_a_secret(key)}
    return {variable: name.replace("_", "-") for variable, name in names.items() if name}


def values_in_shell(job: BaseJob) -> dict[str, str]:
    """Return those of a job's secrets that this process's environment has, by variable.

    A value is looked for under the variable's own name, and then under the secret's.
    """
    found = {
        variable: os.environ.get(variable) or os.environ.get(name.replace("-", "_"))
        for variable, name in secrets_of(job).items()
    }
    return {variable: value for variable, value in found.items() if value and not name_in(value)}


def wrap_command(command: str, secrets: Mapping[str, str], options: Sequence[str] = ()) -> str:
    """Return a command that runs `command` under `NODE_SCRIPT`, with that script's `options`.

    The command goes in a quoted here-document. That leaves its text as it is, so Azure can still
    paste values into it.
    """
    if not secrets:
        return command
    words = shlex.join([*options, *(f"{variable}={name}" for variable, name in secrets.items())])
    return f"{_START} {words} <<'{END_OF_COMMAND}'\n{command}\n{END_OF_COMMAND}\n"


def unwrap_command(command: str) -> str:
    """Return the job's own command from one that a dry run has printed, and any other as it is."""
    match = _WRAPPED.fullmatch(command)
    return match[1] if match else command
