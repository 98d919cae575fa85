"""Check a job's secrets, and look for tokens that it would store as plain text."""

import dataclasses
import os
from collections.abc import Iterator

from jobs._tokens import kind_of_token_in
from jobs.findings import Findings
from jobs.plan._files.ignore import IGNORE_FILE_HINT
from jobs.plan._files.sources import Sources
from jobs.shipped import PACKAGES_FOLDER
from jobs.spec import _secrets
from jobs.spec.document import Document, KeyPath, dotted
from jobs.spec.job import BaseJob, is_remote
from jobs.spec.load import LoadedJob

_SHORTEST_TO_LOOK_FOR = 12  # A shorter value, such as "postgres", may be anywhere by chance.


def check_secrets(loaded: LoadedJob, sources: Sources, findings: Findings) -> Sources:
    """Report what is wrong with a job's secrets, and return its files with the node's script."""
    job, document = loaded.job, loaded.document
    _check_texts(job, document, findings)
    secrets = _secrets.secrets_of(job)
    if not secrets:
        return sources
    _check_collisions(job, document, findings)
    if job.code and is_remote(job.code):
        findings.refuse(
            document.where("code"),
            "A job with secrets needs local code, as the script that fetches them travels in its "
            "snapshot. Check the code out, and set `code` to that folder.",
        )
        return sources
    script = {_secrets.NODE_SCRIPT: PACKAGES_FOLDER / _secrets.NODE_SCRIPT}
    return dataclasses.replace(sources, code=(sources.code or {}) | script)


def values_in_files(
    job: BaseJob, document: Document, sources: Sources
) -> Iterator[tuple[str, str]]:
    """Yield the place and a message for each file to be uploaded that has a secret's value."""
    values = {os.fsencode(value): name for value, name in _known_values(job, document).items()}
    files = [*(sources.code or {}).items(), *(sources.environment or {}).items()] if values else []
    for name, file in files:
        content = file.read_bytes()
        for variable in (variable for value, variable in values.items() if value in content):
            yield (
                name,
                f"This file has the value of the secret {variable}, and is copied with the job. "
                f"Read the variable there instead, or add the file to {IGNORE_FILE_HINT}.",
            )


def _known_values(job: BaseJob, document: Document) -> dict[str, str]:
    """Return the values that the shell or a `--var-file` has for secrets, with their variables."""
    pairs = list(_secrets.values_in_shell(job).items())
    for variable in _secrets.secrets_of(job):
        place = document.place("environment_variables", variable)
        if place.label.startswith("--secret") and place.replaced:
            pairs.append((variable, place.replaced))
    values = {value.strip(): variable for variable, value in pairs}
    return {value: name for value, name in values.items() if len(value) >= _SHORTEST_TO_LOOK_FOR}


def _check_texts(job: BaseJob, document: Document, findings: Findings) -> None:
    """Look through all that is stored with a job. No finding repeats the text that it is about."""
    secrets, values = _secrets.secrets_of(job), _known_values(job, document)
    for path, text in document.texts():
        if path[:-1] == ("environment_variables",) and path[-1] in secrets:
            continue
        where, what = document.where(*path), _described(path)
        variable = next((variable for value, variable in values.items() if value in text), None)
        kind = kind_of_token_in(text)
        if variable:
            findings.refuse(
                where,
                f"{what} has the value of the secret {variable}, which would be stored with the "
                "job. Remove it, and have the program read the variable.",
            )
        elif kind:
            name = path[-1] if path[-2:-1] == ("environment_variables",) else "NAME"
            findings.warn(
                where,
                f"{what} seems to hold {kind}, which is stored with the job for all to read. "
                f"Pass it with --secret {name} instead.",
            )
        elif text.lstrip().lower().startswith("@microsoft.keyvault"):
            findings.warn(
                where,
                f"{what} looks like a reference to a secret, but reaches the job as plain text. A "
                "secret is fetched only in a job with a command, for an environment variable "
                f"whose whole value is {_secrets.reference_to('NAME')}.",
            )
        elif secrets and _secrets.END_OF_COMMAND in text:
            findings.refuse(
                where,
                "In a job with secrets, amlstack marks the end of the command with the word "
                f"{_secrets.END_OF_COMMAND}, so the job can't contain it. Remove it.",
            )


def _described(path: KeyPath) -> str:
    nouns = {"environment_variables": "variable", "inputs": "input"}
    noun = nouns.get(str(path[-2])) if len(path) > 1 else None
    return f"The {noun} {path[-1]}" if noun else f"The job's {dotted(path)}"


def _check_collisions(job: BaseJob, document: Document, findings: Findings) -> None:
    """Refuse two names that are typed differently, and that Key Vault takes for the same."""
    first: dict[str, str] = {}  # a variable, by the secret that it gets
    for variable, name in _secrets.secrets_of(job).items():
        other = first.setdefault(name.lower(), variable)
        typed = {_secrets.name_in(job.environment_variables[each]) for each in (variable, other)}
        if len(typed) > 1:
            findings.refuse(
                document.where("environment_variables", variable),
                f"{variable} and {other} would both get the secret {name}, as Key Vault ignores "
                "case and amlstack turns each underscore into a hyphen. Rename one.",
            )
