"""Keep a secret's value out of the errors about a command line on which it was typed."""

import argparse
import contextlib
import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence

from jobs._tokens import without_tokens

# These are the errors in which argparse quotes what was typed.
_QUOTING_ERROR = re.compile(
    r"""(invalid choice|ignored explicit argument):? ('(\\.|[^'\\])*'|"(\\.|[^"\\])*")"""
)
_SHORTEST_TO_HIDE = 6  # A shorter value may be any word of the message.
_FLAG = re.compile(r"--[a-z][a-z-]{0,19}")


def without_values(message: str, words: Sequence[str]) -> str:
    """Return an error without any known token, or the shell's value for a `--secret` in `words`."""
    for name in re.findall(r"(?m)^--secrets?[=\n](\w+)", "\n".join(words)):
        value = os.environ.get(name, "")
        if len(value) >= _SHORTEST_TO_HIDE:
            message = message.replace(value, "***")
    return without_tokens(message)


@contextlib.contextmanager
def rewriting_errors(rewrite: Callable[[str], str]) -> Iterator[None]:
    """Pass what argparse writes to standard error through a function."""
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            yield
    finally:
        if complaint.getvalue():
            sys.stderr.write(rewrite(complaint.getvalue()))


def refuse_stray_words(parser: argparse.ArgumentParser, words: Sequence[str]) -> None:
    """Exit as argparse does if a `secret` command is wrong, but without repeating its words."""
    if list(words[:1]) != ["secret"]:
        return
    with rewriting_errors(lambda error: _QUOTING_ERROR.sub(r"\1", error)):
        args, stray = parser.parse_known_args(words)
    if not stray:
        return
    flags = [word for word in (each.partition("=")[0] for each in stray) if _FLAG.fullmatch(word)]
    message = f"unrecognized arguments: {' '.join(flags) or '(not shown)'}."
    if args.action == "set":
        message += (
            " A value is never an argument, which would stay in the shell's history. Type it at "
            "the prompt, give it on standard input, or use --from-env."
        )
    parser.error(message)
