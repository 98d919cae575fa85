"""Keep a secret's value out of the errors about a command line on which it was typed."""

import argparse
import contextlib
import io
import re
import sys
from collections.abc import Sequence

# These are the errors in which argparse quotes what was typed.
_QUOTING_ERROR = re.compile(
    r"""(invalid choice|ignored explicit argument):? ('(\\.|[^'\\])*'|"(\\.|[^"\\])*")"""
)
_FLAG = re.compile(r"--[a-z][a-z-]{0,19}")


def refuse_stray_words(parser: argparse.ArgumentParser, words: Sequence[str]) -> None:
    """Exit as argparse does if a `secret` command is wrong, but without repeating its words."""
    if list(words[:1]) != ["secret"]:
        return
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            args, stray = parser.parse_known_args(words)
    finally:
        sys.stderr.write(_QUOTING_ERROR.sub(r"\1", complaint.getvalue()))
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
