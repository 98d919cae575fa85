"""How a job names a secret, and the name under which Key Vault keeps it."""

import re

from jobs.findings import refusal

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,126}")  # Key Vault takes 127 characters.


def vault_name(name: str, where: str) -> str:
    """Return a secret's name as Key Vault has it, which is with hyphens for underscores.

    Key Vault ignores case, so compare two such names in lower case. The refusal doesn't repeat a
    name that is wrong, since that may be the value.
    """
    if "=" in name:
        raise refusal(where, "Give only the name. A value there would stay in the shell's history.")
    if not _NAME.fullmatch(name):
        raise refusal(
            where,
            "This is no secret's name. Give up to 127 letters, digits, underscores and hyphens, "
            "as in HF_TOKEN.",
        )
    return name.replace("_", "-")
