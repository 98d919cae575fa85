"""The flags that say where in Azure a command works. Those for a workspace are as in `az ml`."""

import argparse
from pathlib import Path
from typing import Any

from jobs.cli import completers


def add_stack(parser: argparse.ArgumentParser, *, with_vault: bool) -> None:
    """Add the flags that choose a stack or a workspace."""
    where = parser.add_argument_group("in Azure, rather than on this machine")
    stack = where.add_argument(
        "--stack", metavar="NAME", help="a Pulumi stack, or a workspace that `connect` has saved"
    )
    completers.complete_with(stack, completers.stack_names)
    where.add_argument(
        "--stack-outputs", type=Path, metavar="FILE", help="its saved outputs, in place of Pulumi"
    )
    _add_workspace(where)
    if with_vault:
        where.add_argument("--vault", metavar="NAME", help="with -w, the key vault for secrets")


def add_workspace_to_connect(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `connect`."""
    name = parser.add_argument(
        "name",
        metavar="NAME",
        help="a name of your choice; one that is saved is brought up to date",
    )
    completers.complete_with(name, completers.workspace_names)
    _add_workspace(parser)
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="the studio's config.json; default: the nearest"
    )
    parser.add_argument(
        "--compute", metavar="NAME", help="for jobs that name none; default: serverless"
    )
    parser.add_argument("--vault", metavar="NAME", help="the key vault for jobs' secrets")


def _add_workspace(group: Any) -> None:
    group.add_argument("-g", "--resource-group", metavar="GROUP", help="a workspace's group")
    group.add_argument("-w", "--workspace-name", metavar="WORKSPACE", help="the workspace in it")
    group.add_argument(
        "--subscription", metavar="ID", help="its id or name; default: the Azure CLI's"
    )
