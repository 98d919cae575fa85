"""Add a verb to the parser, with the flags and the style of help that all verbs share."""

import argparse
import contextlib
import math
from typing import Any

from jobs.cli import completers
from jobs.cli._stack_flags import Works, add_stack

Parser = argparse.ArgumentParser
STYLE: dict[str, Any] = {
    "formatter_class": argparse.RawDescriptionHelpFormatter,
    "allow_abbrev": False,
}
_VERBS_WITH_SECRETS = ("submit", "rerun", "doctor", "verify")


def give_examples(parser: Parser, *examples: str) -> None:
    """End a command's help with these examples of its arguments."""
    lines = (f"\n  {parser.prog} {example}".rstrip() for example in examples)
    parser.epilog = f"example{'s' * (len(examples) > 1)}:{''.join(lines)}"


def add_command(verbs: Any, name: str, summary: str, *examples: str, about: str = "") -> Parser:
    """Add a command that has no flags yet.

    `summary` is its line in the list of commands, and opens its own help. `about` follows there as
    it is, so its lines must fit in 79 columns.
    """
    description = f"{summary[0].upper()}{summary[1:]}.\n\n{about}".rstrip()
    parser: Parser = verbs.add_parser(name, help=summary, description=description, **STYLE)
    give_examples(parser, *examples)
    return parser


def add_verb(
    verbs: Any,
    name: str,
    summary: str,
    *examples: str,
    about: str = "",
    works: Works | None = "anywhere",
) -> Parser:
    """Add a command that takes --json, and unless `works` is None the flags that name a stack."""
    parser = add_command(verbs, name, summary, *examples, about=about)
    if works:
        with_vault = name in _VERBS_WITH_SECRETS or " secret " in parser.prog
        add_stack(parser, works, with_vault=with_vault)
    if name != "logs":
        parser.add_argument("--json", action="store_true", help="print the result as a JSON object")
    return parser


def add_job_verb(verbs: Any, name: str, summary: str, *examples: str, about: str = "") -> Parser:
    """Add a verb that takes a job's name. Each example has the words that follow that name."""
    parser = add_verb(verbs, name, summary, *(f"NAME {each}" for each in examples), about=about)
    job = parser.add_argument(
        "name", metavar="NAME", help="the job's name, as `amlstack list` shows it"
    )
    completers.complete_with(job, completers.job_names)
    return parser


def seconds(text: str) -> float:
    """Parse the value of a flag that takes a duration."""
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} isn't a number of seconds above 0")
