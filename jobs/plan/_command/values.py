"""Make a command in which no input's value can run as shell code.

Azure pastes a value into the command as text. That is safe for plain values. Any other travels in
an environment variable, whose value the shell expands without reading it as code.
"""

import re
import shlex

from jobs.findings import Findings
from jobs.plan._command.lint import lint_command
from jobs.plan._command.places import Place, find_places
from jobs.plan._command.shell import MAX_NESTING, Quoting, TooComplexError
from jobs.spec import expressions
from jobs.spec.document import NULLS, Document
from jobs.spec.job import CommandJob, DataInput, is_remote
from jobs.spec.pipeline import Source

_SHELL_SYNTAX = re.compile(r"[^\w @%+=:,./^\-\u00a0-\U0010ffff]")
_WILDCARD = re.compile(r"[*?\[(\\]")
_ESCAPES_QUOTES = {Quoting.SINGLE: re.compile(r"['`\\]"), Quoting.DOUBLE: re.compile(r'["$`\\\n]')}
_QUOTED_WORD = re.compile(r"""(?:^|[ =])('[^']*'|"[^"]*")(?= |$)""")
_UNQUOTED = (Quoting.NONE, Quoting.ASSIGNMENT)


def secure_command(job: CommandJob, document: Document, findings: Findings) -> CommandJob:
    """Return the job with each unsafe value in a variable, and without its unset inputs.

    The optional pieces of the command are kept or dropped here too.
    """
    inputs = {name: value for name, value in job.inputs.items() if value is not None}
    with_values = {name for name, value in inputs.items() if value not in NULLS}
    command = expressions.resolve_optional(job.command, with_values)
    texts = {expressions.Slot("inputs", name): pasted_text(value) for name, value in inputs.items()}
    try:
        lint_command(command, document, findings)
        values = [texts.get(slot) or "" for slot in expressions.slots(command)]
        pieces = expressions.around_slots(command)
        places = iter(find_places(pieces, values, job.environment_variables))
    except TooComplexError:
        findings.refuse(
            document.where("command"),
            f"The command nests over {MAX_NESTING} levels deep, or expands to too much text, so "
            "it can't be checked. Move it to a script, and pass the inputs as arguments.",
        )
        return job.replace(inputs=inputs)
    variables: dict[str, str] = {}

    def fill(slot: expressions.Slot) -> str:
        place, text = next(places), texts.get(slot)
        if slot.section == "inputs" and slot.name in job.swept_inputs:
            _check_choices(slot.name, place, document, findings)
        if slot.section == "inputs" and slot.name in job.data_inputs and text is None:
            _check_file_name(slot, job.data_inputs[slot.name], place, document, findings)
        if text is None or _is_safe_to_paste(text, place):
            return str(slot)
        _check_value(slot, text, place, document, findings)
        return _through_variables(slot.name, text, place, variables)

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


def plain_file_name(name: str) -> str:
    """Return a name for a local file input that the shell reads as one word, wherever it stands.

    The path that is pasted for a file ends with its name, from which many readers take its format.
    """
    return _SHELL_SYNTAX.sub("_", name).replace(" ", "_")


def _is_safe_to_paste(text: str, place: Place) -> bool:
    # After `NAME=a b`, the shell runs b.
    splits_badly = place.precedes_program or (
        place.quoting is Quoting.ASSIGNMENT and not place.is_code
    )
    return not _SHELL_SYNTAX.search(text) and not (splits_badly and " " in text)


def _stays_text(text: str, place: Place) -> bool:
    """Return whether Azure can paste a text safely, given the quotes around its place."""
    escapes = None if place.is_code else _ESCAPES_QUOTES.get(place.quoting)
    return not escapes.search(text) if escapes else _is_safe_to_paste(text, place)


def _check_value(
    slot: expressions.Slot, text: str, place: Place, document: Document, findings: Findings
) -> None:
    """Refuse a value that even a variable can't protect, and warn of quotes that won't work."""
    where = document.where("inputs", slot.name)
    in_command = document.where_in_text(("command",), f"inputs.{slot.name}")
    has = "shell syntax" if _SHELL_SYNTAX.search(text) else "a space"
    problem = f"The value of '{slot.name}' has {has}, and its place in the command ({in_command})"
    if place.is_code:
        findings.refuse(
            where,
            f"{problem} is read as code, as by `sh -c`, `eval` or arithmetic. Run the program "
            f"directly, or give the value to the inner shell as an argument, as in: "
            f"""bash -c 'PROGRAM "$1"' bash "{slot}\"""",
        )
    elif place.quoting is Quoting.ESCAPED:
        findings.refuse(
            where,
            f"{problem} is after a backslash, inside $'...' or in a quoted here-document, where "
            f"no variable can carry the value. Put {slot} in double quotes instead.",
        )
    elif place.quoting in _UNQUOTED and (remedy := _remedy_for_own_quotes(slot, text)):
        findings.warn(
            where,
            f"The value of '{slot.name}' has quotes of its own. amlstack passes them to the "
            "program as text, whereas under `az ml` the shell would use them to group words. "
            f"{remedy}",
        )


def _remedy_for_own_quotes(slot: expressions.Slot, text: str) -> str | None:
    """Return what to write instead, if a value's quotes were meant for the shell, or else None."""
    try:
        words = shlex.split(text)
    except ValueError:  # An apostrophe, say, on which a shell would only fail.
        return None
    has_quotes = "'" in text or '"' in text
    if not has_quotes or (len(words) == len(text.split()) and not _QUOTED_WORD.search(text)):
        return None
    if len(words) == 1 and text[0] == text[-1] and text[0] in "'\"":
        return f'Write "{slot}" in the command, and give the value as: {words[0]}'
    return (
        f'If it is one argument, write "{slot}" in the command. If it is several, give each its '
        "own input."
    )


def _check_choices(name: str, place: Place, document: Document, findings: Findings) -> None:
    """Refuse a sweep's unsafe choices. Azure pastes each itself, so none can be in a variable."""
    choices = list(document.texts("search_space", name, "values"))
    remedy = (
        "Azure pastes each value into the command unchanged, and neither single nor double quotes "
        "protect all of them. Sweep plain names, and have the script look up the value for each."
    )
    for quoting in (Quoting.DOUBLE, Quoting.SINGLE):  # If both will do, the latter is named.
        if not any(_ESCAPES_QUOTES[quoting].search(text) for _, text in choices):
            remedy = (
                f"Put its expression in {quoting.name.lower()} quotes and outside `sh -c`. Or "
                "sweep plain names, and have the script look up the value for each."
            )
    for at, text in choices:
        if not _stays_text(text, place):
            findings.refuse(
                document.where(*at), f"This value of '{name}' would be read as shell code. {remedy}"
            )


def _check_file_name(
    slot: expressions.Slot, data: DataInput, place: Place, document: Document, findings: Findings
) -> None:
    """Warn of a file in Azure whose name the shell would split or run. We can't rename that one."""
    if data.type != "uri_file" or not data.path.startswith("azureml://datastores/"):
        return
    name = data.path.rpartition("/")[2]
    if not _stays_text(name, place) or (" " in name and place.quoting in _UNQUOTED):
        findings.warn(
            document.where("inputs", slot.name),
            f"The path that Azure pastes for '{slot.name}' ends with the file's name, which the "
            f"shell would split or read as code. Write '{slot}', with those single quotes and "
            "outside `sh -c`, or rename the file.",
        )


def _through_variables(name: str, text: str, place: Place, variables: dict[str, str]) -> str:
    """Add a value to `variables`, and return the shell text that expands to it."""
    variable = f"AMLSTACK_INPUT_{name}"
    words = re.findall(r"[^ ]+", text)
    # Unquoted, a variable splits at spaces as a plain value does, but also at line breaks, and
    # expands wildcards. Where that would change the text, each word gets a quoted variable.
    changed_unquoted = _WILDCARD.search(text) or re.search(r"[\t\n]", text)
    if place.quoting is Quoting.NONE and changed_unquoted and " " in text:
        parts = {f"AMLSTACK_WORD_{number}_{name}": word for number, word in enumerate(words, 1)}
        variables.update(parts)
        return " ".join(f'"${{{part}}}"' for part in parts)
    variables[variable] = text
    if place.quoting is Quoting.SINGLE:  # The quotes are closed around it, and opened again.
        return f"""'"${{{variable}}}"'"""
    needs_quotes = place.quoting in _UNQUOTED and (changed_unquoted or place.precedes_program)
    return f'"${{{variable}}}"' if needs_quotes else f"${{{variable}}}"
