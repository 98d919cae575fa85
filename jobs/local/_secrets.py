"""A local job's secrets, which come from the shell and are never written down.

The values reach the supervisor in the environment that it inherits, and the ranks through a pipe.
"""

import os
from collections.abc import Callable, Mapping

from jobs.findings import Findings
from jobs.plan.plan import AnyPlan
from jobs.spec._secrets import secrets_of, values_in_shell
from jobs.spec.job import BaseJob

_NAMES_VARIABLE = "AMLSTACK_SECRET_NAMES"


def check_shell_has_secrets(job: BaseJob, where: Callable[..., str], findings: Findings) -> None:
    """Refuse each of a job's secrets for which the shell has no value."""
    for variable in sorted(secrets_of(job).keys() - values_in_shell(job).keys()):
        findings.refuse(
            where("environment_variables", variable),
            f"A local job takes the secret {variable} from the shell, which has no value for it. "
            f"Set it without showing it: read -rs {variable} && export {variable}",
        )


def naming_secrets(plan: AnyPlan) -> dict[str, str]:
    """Return the environment for a job's supervisor or scheduler, which says what is secret in it.

    A pipeline's steps inherit that, so one that doesn't name a secret isn't given it unmasked.
    """
    names = set(os.environ.get(_NAMES_VARIABLE, "").split())
    for each in plan.all_jobs.values():
        for variable, name in secrets_of(each.job).items():
            names |= {variable, name.replace("-", "_")}
    return {**os.environ, _NAMES_VARIABLE: " ".join(sorted(names))}


def without_secrets(inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the variables less those that `naming_secrets` has named."""
    names = {_NAMES_VARIABLE, *inherited.get(_NAMES_VARIABLE, "").split()}
    return {name: value for name, value in inherited.items() if name not in names}


def masked(text: str, job: BaseJob) -> str:
    """Return a text of ours without the job's secrets, which an address or a path may have."""
    from amlstack_runtime._secrets import Masker  # Its imports would slow the start of every job.

    return os.fsdecode(Masker(values_in_shell(job).values()).mask(os.fsencode(text)))
