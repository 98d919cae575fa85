"""The flags that say where in Azure a command works. Those for a workspace are as in `az ml`."""

import argparse
from pathlib import Path
from typing import Any, Literal

from jobs.cli import completers

# Where a verb works: here or in Azure, only in Azure, only on a Pulumi stack, or only here.
Works = Literal["anywhere", "azure", "pulumi", "here"]
_HOW_TO_CHOOSE: dict[Works, str] = {
    "anywhere": "With none of these flags, the command works on this machine.",
    "azure": "This command needs --stack, or --stack-outputs, or -g with -w.",
    "pulumi": "This command needs --stack.",
}


def add_stack(parser: argparse.ArgumentParser, works: Works, *, with_vault: bool) -> None:
    """Add the flags that choose a stack or a workspace.

    The help lists only those that the verb can use. The others are still parsed, so that the client
    can say why they don't apply.
    """
    where = parser.add_argument_group("Azure stack or workspace", _HOW_TO_CHOOSE.get(works))
    saved = "" if works == "pulumi" else ", or a workspace that `amlstack connect` has saved"
    stack = where.add_argument("--stack", metavar="NAME", help=f"a Pulumi stack{saved}")
    completers.complete_with(stack, completers.stack_names)
    outputs = where.add_argument(
        "--stack-outputs",
        type=Path,
        metavar="FILE",
        help="a file from `pulumi stack output --json`, so that Pulumi isn't needed",
    )
    others = [outputs, *_add_workspace(where)]
    if with_vault:
        where.add_argument(
            "--vault", metavar="NAME", help="with -g and -w, the key vault that has jobs' secrets"
        )
    for hidden in {"pulumi": others, "here": [stack, *others]}.get(works, []):
        hidden.help = argparse.SUPPRESS


def add_workspace_to_connect(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `connect`."""
    name = parser.add_argument(
        "name",
        metavar="NAME",
        help="the name to save the workspace under; a name that is saved already is updated",
    )
    completers.complete_with(name, completers.workspace_names)
    _add_workspace(parser)
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="in place of -g and -w, the config.json that Azure ML studio offers for download "
        "(default for a new NAME: the nearest one in or above this folder)",
    )
    parser.add_argument(
        "--compute",
        metavar="NAME",
        help="the cluster for jobs that name none; '' removes it (default: as saved, or else "
        "serverless compute)",
    )
    parser.add_argument(
        "--vault",
        metavar="NAME",
        help="the key vault that has jobs' secrets; '' removes it (default: as saved, or none)",
    )


def _add_workspace(group: Any) -> list[argparse.Action]:
    return [
        group.add_argument(
            "-g", "--resource-group", metavar="GROUP", help="the workspace's resource group"
        ),
        group.add_argument(
            "-w", "--workspace-name", metavar="WORKSPACE", help="an existing Azure ML workspace"
        ),
        group.add_argument(
            "--subscription",
            metavar="ID",
            help="the id or the name of the workspace's subscription (default: the Azure CLI's)",
        ),
    ]
