"""Make a command in which no input's value can run as shell code.

Azure pastes a value into the command as text. That is safe for plain values. Any other travels in
an environment variable, whose value the shell expands without reading it as code.
"""

import re

from jobs.findings import Findings
from jobs.plan._command.lint import lint_command
from jobs.plan._command.shell import MARK, Quoting, quoting_at_marks
from jobs.spec import expressions
from jobs.spec.document import NULLS, Document
from jobs.spec.job import CommandJob, DataInput, is_remote
from jobs.spec.pipeline import Source

_SHELL_SYNTAX = re.compile(r"[^\w @%+=:,./^\-\u00a0-\U0010ffff]")
_WILDCARD = re.compile(r"[*?\[(\\]")
_ESCAPES_QUOTES = {Quoting.SINGLE: re.compile(r"['\\]"), Quoting.DOUBLE: re.compile(r'["$`\\\n]')}
_UNSAFE_PLACES = {
    Quoting.SINGLE: "is in single quotes. Put it in double quotes",
    Quoting.ESCAPED: "is escaped, or in a quoted here-document. Put it in double quotes",
    Quoting.EVALUATED: "is read as code there, as by `sh -c` or `eval`. Run the program directly",
}


def secure_command(job: CommandJob, document: Document, findings: Findings) -> CommandJob:
    """Return the job with each unsafe value in a variable, and without its unset inputs.

    The optional pieces of the command are kept or dropped here too.
    """
    inputs = {name: value for name, value in job.inputs.items() if value is not None}
    with_values = {name for name, value in inputs.items() if value not in NULLS}
    command = expressions.resolve_optional(job.command, with_values)
    quotings = iter(quoting_at_marks(expressions.substitute(command, lambda _: MARK)))
    variables: dict[str, str] = {}
    lint_command(command, document, findings)

    def fill(slot: expressions.Slot) -> str:
        quoting = next(quotings)
        if slot.section == "inputs" and slot.name in job.swept_inputs:
            _check_choices(slot.name, quoting, document, findings)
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


def pasted_text(value: DataInput | str | None) -> str | None:
    """Return the text that Azure pastes for an input, or None if it makes up a path itself."""
    if isinstance(value, DataInput):
        is_uri = is_remote(value.path) and not Source.parse(value.path)
        return value.path if value.mode == "direct" and is_uri else None
    return value


def _check_choices(name: str, quoting: Quoting, document: Document, findings: Findings) -> None:
    """Refuse a sweep's unsafe choices. Azure pastes each itself, so none can be in a variable."""
    for at, text in document.texts("search_space", name, "values"):
        escapes = _ESCAPES_QUOTES.get(quoting)
        is_safe = not escapes.search(text) if escapes else _is_safe_to_paste(text, quoting)
        if not is_safe:
            findings.refuse(
                document.where(*at),
                f"This value of '{name}' would be read as shell code. Put its expression in "
                "single quotes and outside `sh -c`, or pass a plain name for it.",
            )


def _is_safe_to_paste(text: str, quoting: Quoting) -> bool:
    # After `NAME=a b`, the shell runs b.
    return not _SHELL_SYNTAX.search(text) and not (quoting is Quoting.ASSIGNMENT and " " in text)


def _through_variables(name: str, text: str, quoting: Quoting, variables: dict[str, str]) -> str:
    """Add a value to `variables`, and return the shell text that expands to it."""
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
