"""`amlstack connect`"""

import argparse
import dataclasses
import os

from amlstack import Connection
from jobs.cli import terminal
from jobs.cli._client import open_client
from jobs.cli.terminal import ExitStatus


def run(args: argparse.Namespace) -> ExitStatus:
    # The flags may name only part of the workspace, so they go to `connect` and not to the client.
    connection = open_client(argparse.Namespace()).connect(
        args.name,
        resource_group=args.resource_group,
        workspace=args.workspace_name,
        subscription=args.subscription,
        config=args.config,
        vault=args.vault,
        compute=args.compute,
    )
    if args.json:
        terminal.print_json(dataclasses.asdict(connection) | {"file": str(connection.file)})
    else:
        _print(connection)
    return ExitStatus.OK


def _print(connection: Connection) -> None:
    name, default = connection.name, connection.default_compute
    lines = [f"{name} is the workspace {connection.workspace} in {connection.resource_group}."]
    width = max(map(len, connection.computes), default=0)
    lines += [f"  {compute:<{width}}  {what}" for compute, what in connection.computes.items()]
    if default:
        lines.append(f"A job that names no compute goes to {default}.")
    else:
        choose = f" To change that: amlstack connect {name} --compute NAME"
        lines.append(f"A job that names no compute is serverless.{choose * bool(width)}")
    if connection.vault:
        lines.append(f"Its jobs' secrets are in the vault {connection.vault}.")
    for line in lines:
        terminal.print_result(terminal.as_line(line))
    terminal.say(
        f"\nSaved in {os.path.relpath(connection.file)}, which holds no key and can be committed."
        f"\nTry it: amlstack doctor --stack {name}"
    )
