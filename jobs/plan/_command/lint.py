"""Find the typos in a command that the shell would run as something else."""

import itertools
import re
import unicodedata
from collections.abc import Iterator

from jobs.findings import Findings
from jobs.plan._command.places import quoting_between
from jobs.plan._command.shell import Quoting, parse
from jobs.spec._script.launch import has_no_job_file
from jobs.spec.document import Document
from jobs.spec.text import SPACE_LOOKALIKES

# Web pages and word processors swap these in.
_LOOKALIKE = re.compile(rf"{SPACE_LOOKALIKES}|[\u201c\u201d]|(?<=\s)[\u2013\u2014](?=\w)")
_FLAG_ON_ITS_OWN_LINE = re.compile(r"(?<!\\)\n[ \t]*(--?[a-zA-Z][\w.-]*)(?![\w.|-]*\))")
_WINDOWS_LINE_END = re.compile(r"\r\n")
_FOLDED_BACKSLASH = re.compile(r"(?<=\s)\\ +(--?[a-zA-Z][\w.-]*)")


def lint_command(command: str, document: Document, findings: Findings) -> None:
    """Refuse look-alike characters, a flag that starts a line, and a stray backslash."""

    def refuse(piece: str, message: str) -> None:
        findings.refuse(document.where_in_text(("command",), piece), message)

    is_from_flags = has_no_job_file(command, document)
    problem = _why_a_shell_misreads(command) if is_from_flags else None
    if problem:
        findings.refuse(document.where("command"), problem)
        return
    to_join, joined = (
        "Use `command: >-` with all lines indented alike.",
        ", since YAML has already joined the lines",
    )
    if is_from_flags:
        to_join, joined = "End the line before it with a backslash.", ""
    for match in _outside_quotes(_LOOKALIKE, command):
        refuse(
            match[0],
            f"The command has the character {unicodedata.name(match[0])}, which the shell treats "
            "as an ordinary letter. Retype it as a plain space, quote or hyphen, or put it in "
            "quotes.",
        )
    for match in _outside_quotes(_FLAG_ON_ITS_OWN_LINE, command):
        refuse(
            match[1],
            f"{match[1]} starts a new line, so the shell would run it as a command of its own. "
            f"{to_join}",
        )
    for match in _outside_quotes(_FOLDED_BACKSLASH, command):
        refuse(
            match[1],
            f"The backslash before {match[1]} would make the space after it part of that "
            f"flag{joined}. Remove the backslash.",
        )


def _why_a_shell_misreads(command: str) -> str | None:
    """Return a message if `--command` has an unclosed quote or Windows line ends."""
    quote = parse(command).open_quote
    if quote:
        return (
            f"The command has a {quote} that is never closed, so the shell wouldn't run it. Close "
            f"it, or write \\{quote} for the character itself."
        )
    if any(_outside_quotes(_WINDOWS_LINE_END, command)):
        return (
            "The command has Windows line ends (CRLF), which Linux reads as part of its "
            "arguments. Give it on one line, or with LF line ends."
        )
    return None


def _outside_quotes(pattern: re.Pattern[str], command: str) -> Iterator[re.Match[str]]:
    """Yield the matches that are neither in quotes nor in an array."""
    matches = list(pattern.finditer(command))
    cuts = [0, *(match.end() for match in matches), len(command)]
    quotings = quoting_between([command[start:end] for start, end in itertools.pairwise(cuts)])
    for match, quoting in zip(matches, quotings, strict=True):
        if quoting in (Quoting.NONE, Quoting.ASSIGNMENT) and not _in_array(command, match.start()):
            yield match


def _in_array(command: str, position: int) -> bool:
    """Return whether a position is inside `ARGS=(...)`, where a line may start with a flag."""
    return command.rfind("=(", 0, position) > command.rfind(")", 0, position)
