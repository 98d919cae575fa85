"""`amlstack register`"""

import argparse
import dataclasses

from jobs.cli import terminal
from jobs.cli._client import open_client
from jobs.cli.terminal import ExitStatus


def run(args: argparse.Namespace) -> ExitStatus:
    model = open_client(args).register(args.name, args.model, output=args.output)
    if args.json:
        more = {"versions": model.versions.model_dump(), "reference": model.reference}
        terminal.print_json(dataclasses.asdict(model) | more)
        return ExitStatus.OK
    state = "is now" if model.is_new else "already is"
    terminal.say(
        f"'{model.output}' of {model.written_by} {state} version {model.version} of "
        f"{model.name}, with the type {model.type}."
    )
    terminal.print_result(model.reference)
    return ExitStatus.OK
