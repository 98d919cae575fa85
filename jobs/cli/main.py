"""`amlstack VERB`, which is also `python -m jobs VERB`."""

import functools
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from amlstack._reporting import as_refusal
from jobs._garbage import collect_garbage_less_often
from jobs.cli import terminal
from jobs.cli._secret_arguments import rewriting_errors, without_values
from jobs.cli.arguments import parse_arguments
from jobs.cli.terminal import ExitStatus
from jobs.findings import Finding, RefusedError


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command in this process, and return its exit status."""
    hide = functools.partial(without_values, words=sys.argv[1:] if argv is None else argv)
    with rewriting_errors(hide):
        args = parse_arguments(argv)
    try:
        # Only the verb that runs is imported, so that --help answers at once.
        verb = importlib.import_module(f"jobs.cli.verbs.{args.verb}")
        status: ExitStatus = verb.run(args)
        sys.stdout.flush()
        return status
    except RefusedError as error:
        refused = error
    except KeyboardInterrupt:
        return ExitStatus.INTERRUPTED
    except BrokenPipeError:  # as in `amlstack logs NAME | head`
        terminal.discard(sys.stdout)
        terminal.discard(sys.stderr)
        return ExitStatus.OUTPUT_CLOSED
    except OSError as error:
        refused = as_refusal(error)
    findings = [Finding(f.level, hide(f.where), hide(f.message)) for f in refused.findings]
    terminal.report(findings)
    if getattr(args, "json", False):
        terminal.print_json({"findings": terminal.findings_as_data(findings)})
    return ExitStatus.REFUSED


def run(argv: Sequence[str] | None = None) -> NoReturn:
    """Set up this process as the command line's own, run one command, and exit."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # as after `>&-`
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
        stream = getattr(sys, name)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # A shell starts background commands with Ctrl-C ignored, and the job would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    collect_garbage_less_often()
    sys.exit(main(argv))
