"""`amlstack secret set`, `amlstack secret list` and `amlstack secret delete`"""

import argparse
import dataclasses
import sys
from datetime import UTC, datetime
from typing import Any

from rich.table import Table

from amlstack import Client, Secret
from amlstack._secrets import check_name
from jobs.cli import _secret_input, terminal
from jobs.cli._client import open_client
from jobs.cli.rendering import console, text
from jobs.cli.terminal import ExitStatus


def run(args: argparse.Namespace) -> ExitStatus:
    client = open_client(args)
    if args.action == "set":
        client.set_secret(args.name, _read_value(args, client))
        _print_done(args, "stored")
    elif args.action == "delete":
        client.delete_secret(args.name)
        _print_done(args, "deleted")
    else:
        _print_secrets(client.list_secrets(), as_json=args.json)
    return ExitStatus.OK


def _read_value(args: argparse.Namespace, client: Client) -> str:
    check_name(args.name)  # Messages repeat the name, which might be a value typed by mistake.
    if args.from_env:
        return _secret_input.from_environment(args.name)
    if sys.stdin and sys.stdin.isatty():
        check_name(args.name, client.list_secrets)
        return _secret_input.from_prompt(args.name)
    return _secret_input.from_standard_input(args.name)


def _print_done(args: argparse.Namespace, outcome: str) -> None:
    if args.json:
        terminal.print_json({"name": args.name, outcome: True})
    else:
        terminal.print_result(f"{args.name}: {outcome}")


def _print_secrets(secrets: list[Secret], *, as_json: bool) -> None:
    if as_json:
        terminal.print_json({"secrets": [_as_data(each) for each in secrets]})
    elif secrets:
        table = Table(box=None, pad_edge=False)
        for heading in ("NAME", "UPDATED", "STATE"):
            table.add_column(heading, no_wrap=True)
        for each in secrets:
            table.add_row(text(each.name), _local_time(each.updated), _state(each))
        console().print(table)
    else:
        terminal.say("There are no secrets yet. `amlstack secret set NAME` stores one.")


def _as_data(secret: Secret) -> dict[str, Any]:
    return {
        key: value.isoformat().replace("+00:00", "Z") if isinstance(value, datetime) else value
        for key, value in dataclasses.asdict(secret).items()
    }


def _state(secret: Secret) -> str:
    if not secret.enabled:
        return "disabled"
    if not secret.expires:
        return "enabled"
    verb = "expired" if secret.expires < datetime.now(UTC) else "expires"
    return f"{verb} {_local_time(secret.expires)}"


def _local_time(time: datetime | None) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}" if time else ""
