"""Read a command line, with what argparse can't do by itself."""

import argparse
import os
import re
import sys
from collections.abc import Sequence

from jobs.cli._secret_arguments import refuse_stray_words
from jobs.cli.flags import build_parser
from jobs.cli.terminal import as_line

# A script's name, or a flag that stands in for one.
_SCRIPT = re.compile(r"(?s)(--file=)?[^=]*\.(?i:py|sh|bash)|-m.*|--(module|command)(=.*)?")
_AFTER_DASHES = "Put the script's own arguments after --."
_ONLY_FOR_A_SCRIPT = (
    "Only a script takes arguments after --. For any other job, use --set inputs.NAME=VALUE."
)
_IN_QUOTES = "Put the whole command in quotes, as in --command 'torchrun train.py --lr 0.1'."


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Return the verb and its flags, with what follows a script's `--` in `arguments`."""
    parser = build_parser()
    if "_ARGCOMPLETE" in os.environ:  # the shell is asking, and this answers and exits
        import argcomplete

        argcomplete.autocomplete(parser)
    ours, for_script = _split(list(sys.argv[1:] if argv is None else argv))
    refuse_stray_words(parser, ours)
    args, unknown = parser.parse_known_args(ours)
    if unknown:
        remedy = f" {_AFTER_DASHES}" if _names_a_script(ours) else ""
        if getattr(args, "command", None) is not None:
            remedy = f" {_IN_QUOTES}"
        if "--" in ours and args.verb == "submit":
            remedy = f" {_ONLY_FOR_A_SCRIPT}"
        parser.error(f"unrecognized arguments: {as_line(' '.join(unknown))}.{remedy}")
    if args.verb in ("submit", "check"):
        _refuse_second_job(parser, args)
    args.arguments = for_script
    # --set takes several pairs, so it also swallows a job file that follows them.
    pairs = getattr(args, "overrides", [])
    has_no_file = any(getattr(args, name, None) is not None for name in ("module", "command"))
    if args.verb == "check" and not (args.jobs or has_no_file):
        parser.error("check takes either jobs, or -m MODULE, or --command TEXT.")
    if args.verb == "submit" and not (args.job or args.file or has_no_file):
        jobs = [word for word in pairs[1:] if "=" not in word]
        if len(jobs) == 1 and jobs[0] == pairs[-1]:
            args.job = pairs.pop()
    return args


def _refuse_second_job(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    """Exit if -m or --command has another job beside it, which is most often a stray argument."""
    has_job = any(getattr(args, name, None) for name in ("job", "file", "jobs"))
    either = f"{args.verb} takes either {'jobs' if args.verb == 'check' else 'a job'}"
    problem = f"{either}, or -m MODULE, or --command TEXT."
    if args.command is not None and (has_job or args.module is not None):
        parser.error(f"{problem} {_IN_QUOTES}")
    if args.module is not None and has_job:
        parser.error(f"{problem} Put the module's own arguments after --.")


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Split the words into ours, and those after `--` that belong to a script."""
    at = words.index("--") if "--" in words else len(words)
    return (words[:at], words[at + 1 :]) if _names_a_script(words[:at]) else (words, [])


def _names_a_script(words: list[str]) -> bool:
    return words[:1] in (["submit"], ["check"]) and any(map(_SCRIPT.fullmatch, words))
