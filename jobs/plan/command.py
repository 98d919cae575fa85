"""Make a command in which no input's value can run as shell code.

Azure pastes a value into the command as text. That is safe for plain values. Any other travels in
an environment variable, whose value the shell expands without reading it as code.
"""

import re
import unicodedata

from jobs.findings import Findings
from jobs.plan.shell import MARK, Quoting, quoting_at_marks
from jobs.spec import expressions
from jobs.spec.document import NULLS, Document
from jobs.spec.job import DataInput, Job, is_remote
from jobs.spec.text import FALSE_SPACES

_SHELL_SYNTAX = re.compile(r"[^\w @%+=:,./^\-\u00a0-\U0010ffff]")
_WILDCARD = re.compile(r"[*?\[(\\]")
_LOOKALIKE = re.compile(rf"{FALSE_SPACES}|[\u201c\u201d]|(?<=\s)[\u2013\u2014](?=\w)")
_UNSAFE_PLACES = {
    Quoting.SINGLE: "is in single quotes or escaped. Put it in double quotes",
    Quoting.EVALUATED: "is read as code there, as by `sh -c` or `eval`. Run the program directly",
}


def secure_command(job: Job, document: Document, findings: Findings) -> Job:
    """The job with its optional pieces decided, and its unset inputs gone."""
    inputs = {name: value for name, value in job.inputs.items() if value is not None}
    with_values = {name for name, value in inputs.items() if value not in NULLS}
    command = expressions.resolve_optional(job.command, with_values)
    quotings = iter(quoting_at_marks(expressions.substitute(command, lambda _: MARK)))
    variables: dict[str, str] = {}
    _check_pasted_characters(command, document, findings)

    def fill(slot: expressions.Slot) -> str:
        quoting = next(quotings)
        text = pasted_text(inputs.get(slot.name)) if slot.section == "inputs" else None
        if text is None or _is_safe_to_paste(text, quoting):
            return str(slot)
        if quoting in _UNSAFE_PLACES:
            findings.refuse(
                document.where("inputs", slot.name),
                f"The value of '{slot.name}' has shell syntax, and its place in the command "
                f"({document.where_in_text(('command',), f'inputs.{slot.name}')}) "
                f"{_UNSAFE_PLACES[quoting]}.",
            )
        return _through_variables(slot.name, text, quoting, variables)

    return job.replace(
        command=expressions.substitute(command, fill),
        inputs=inputs,
        environment_variables=job.environment_variables | variables,
    )


def _check_pasted_characters(command: str, document: Document, findings: Findings) -> None:
    """Web pages and word processors swap in characters that the shell takes for letters."""
    found = _LOOKALIKE.findall(command)
    for character, quoting in zip(
        found, quoting_at_marks(_LOOKALIKE.sub(MARK, command)), strict=True
    ):
        if quoting in (Quoting.NONE, Quoting.ASSIGNMENT):
            findings.refuse(
                document.where_in_text(("command",), character),
                f"The command has the character {unicodedata.name(character)}, which the shell "
                "takes for a letter. Retype it as a plain one, or quote it.",
            )


def pasted_text(value: DataInput | str | None) -> str | None:
    """What Azure pastes for an input, unless that is a path of its own making."""
    if isinstance(value, DataInput):
        return value.path if value.mode == "direct" and is_remote(value.path) else None
    return value


def _is_safe_to_paste(text: str, quoting: Quoting) -> bool:
    # After `NAME=a b`, the shell runs b.
    return not _SHELL_SYNTAX.search(text) and not (quoting is Quoting.ASSIGNMENT and " " in text)


def _through_variables(name: str, text: str, quoting: Quoting, variables: dict[str, str]) -> str:
    variable = f"AMLSTACK_INPUT_{name}"
    words = re.findall(r"[^ ]+", text)
    # Unquoted, a variable splits at spaces as a plain value does, but also at line breaks, and
    # expands wildcards. Where that would change the text, each word gets a quoted variable.
    changed_unquoted = _WILDCARD.search(text) or re.search(r"[\t\n]", text)
    if quoting is Quoting.NONE and changed_unquoted and " " in text:
        parts = {f"AMLSTACK_WORD_{number}_{name}": word for number, word in enumerate(words, 1)}
        variables.update(parts)
        return " ".join(f'"${{{part}}}"' for part in parts)
    variables[variable] = text
    quote = '"' if changed_unquoted and quoting is not Quoting.DOUBLE else ""
    return f"{quote}${{{variable}}}{quote}"
