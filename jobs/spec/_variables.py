"""The variables that `--var`, `--var-file` and `--secret` give a job."""

import io
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jobs.findings import Findings, RefusedError, refusal
from jobs.spec._secrets import (
    can_hold_a_secret,
    looks_like_a_value,
    name_in,
    reference_to,
    vault_name,
)
from jobs.spec.document import Document, Place
from jobs.spec.text import decode

_MAX_FILE_BYTES = 2**20
_MAX_VALUE_BYTES = 100_000  # Linux starts no program with a variable of 128 KiB.
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,254}")
_EXPANSION = re.compile(r"\$\{[A-Za-z_]|\$[A-Z_]{2,}\b")
_TYPES_WITH_VARIABLES = ("command", "sweep", "parallel")


class Variable(NamedTuple):
    """A value, or a reference to a secret, with the flag or the line that gave it."""

    value: str
    where: str
    withheld: str | None = None  # a secret's value in a file, which must get no further


def read_variables(
    files: Iterable[Path], pairs: Iterable[str], secrets: Iterable[str], findings: Findings
) -> dict[str, Variable]:
    """Return the variables that the flags give. A later file wins, and a flag wins over them all.

    So `--secret` keeps a token that an `.env` file has out of the job.
    """
    hidden = _read_secrets(secrets, findings)
    given: dict[str, Variable] = {}
    typed: dict[str, Variable] = {}
    for file in files:
        given |= dict(_read_file(file, findings, secrets=hidden))
    for pair in pairs:
        name, equals, value = pair.partition("=")
        typed |= dict(_checked(name, value if equals else None, "--var", findings))
    for name in sorted(typed.keys() & hidden):
        findings.refuse(f"--var {name}", "This variable is also given by --secret. Keep one.")
    for name in sorted(given.keys() & hidden):
        findings.note(given[name].where, f"This value isn't used, since {name} is a secret.")
        hidden[name] = hidden[name]._replace(withheld=given[name].value)
    return given | typed | hidden


def set_variables(
    documents: Sequence[Document], given: dict[str, Variable], findings: Findings
) -> None:
    """Give the variables to a job, or to each of a pipeline's steps that can take them."""
    for name, (value, where, withheld) in given.items():
        if name_in(value):
            takers = [each for each in documents if each.get("command")]
            need = "a command"
        else:
            takers = [each for each in documents if each.get("type") in _TYPES_WITH_VARIABLES]
            need = "environment variables"
        if not takers:
            findings.refuse(where, f"This is only for a job that has {need}. Remove it.")
        elif len(takers) < len(documents):
            findings.note_once(where, f"This variable goes only to the steps that have {need}.")
        for document in takers:
            place = Place(where, Path.cwd(), overridden=True, replaced=withheld)
            document.put(("environment_variables", name), value, place)


def _read_secrets(names: Iterable[str], findings: Findings) -> dict[str, Variable]:
    secrets = {}
    for name in names:
        try:
            reference = reference_to(vault_name(name, "--secret"))
        except RefusedError as refused:
            findings.extend(refused.findings)
            continue
        if can_hold_a_secret(name):
            secrets[name] = Variable(reference, f"--secret {name}")
        else:
            findings.refuse(
                "--secret",
                "Give the name of the job's variable, as in HF_TOKEN for the vault's HF-TOKEN. "
                "The name can't have a hyphen, or start with a digit or with AMLSTACK_.",
            )
    return secrets


def _read_file(
    file: Path, findings: Findings, secrets: Collection[str]
) -> Iterator[tuple[str, Variable]]:
    """Yield the variables of an `.env` file. No finding quotes a line, which may hold a token."""
    from dotenv.parser import parse_stream

    for entry in parse_stream(io.StringIO(_text_of(file))):
        text = entry.original.string
        blank_lines = text[: len(text) - len(text.lstrip())].count("\n")
        where = f"{file}:{entry.original.line + blank_lines}"
        if entry.error:  # What follows may be the rest of this value, and would only mislead.
            raise refusal(
                where, "This isn't NAME=VALUE. Write the line in that form, and close any quotes."
            )
        if entry.key is None:
            continue
        if entry.key in secrets:  # It is never the job's, so nothing about it is a mistake.
            yield entry.key, Variable(entry.value or "", where)
            continue
        if _EXPANSION.search(entry.value or "") and not re.match(r"[^=]*=\s*'", text):
            findings.warn(
                where,
                "The job gets this $ as text, since nothing is expanded. Write the value out, or "
                "put it in single quotes if you do mean the text.",
            )
        yield from _checked(entry.key, entry.value, where, findings)


def _text_of(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise refusal(str(file), "This is over 1 MiB. Give a file of NAME=VALUE lines.")
        return decode(data)
    except OSError as error:
        raise refusal(
            str(file), f"Can't read this file ({error.strerror}). Check the path."
        ) from None
    except UnicodeError:
        raise refusal(str(file), "This isn't UTF-8 text. Save it as UTF-8.") from None


def _checked(
    name: str, value: str | None, where: str, findings: Findings
) -> Iterator[tuple[str, Variable]]:
    """Yield a variable unless it is refused. One with no value takes the shell's."""
    if not _NAME.fullmatch(name) or looks_like_a_value(name):
        findings.refuse(
            where, "This isn't a variable's name. Write NAME=VALUE, as in LOG_LEVEL=debug."
        )
        return
    where = f"--var {name}" if where == "--var" else where
    value = os.environ.get(name) if value is None else value
    if value is None:
        findings.refuse(where, f"The shell has no {name}. Export it, or write {name}=VALUE.")
    elif re.search("[\0\ud800-\udfff]", value):
        findings.refuse(where, "The value isn't UTF-8 text. Check its encoding.")
    elif len(value.encode()) > _MAX_VALUE_BYTES:
        findings.refuse(where, "The value is over 100 kB. Put it in a file, and pass that as data.")
    else:
        yield name, Variable(value, where)
