"""From `--stack` and `--stack-outputs` to a back end."""

import argparse
import os
import shlex
from typing import TYPE_CHECKING

from jobs import settings
from jobs.backend import Backend
from jobs.cli.progress import TerminalProgress
from jobs.findings import refusal

if TYPE_CHECKING:
    from jobs.azure.backend import AzureBackend


def is_local(args: argparse.Namespace) -> bool:
    if args.stack == "local" and args.stack_outputs:
        raise refusal("--stack-outputs", "The local stack has no outputs. Leave out --stack local.")
    return args.stack in (None, "local") and not args.stack_outputs


def open_backend(args: argparse.Namespace) -> Backend:
    env = getattr(args, "env", None)
    preempt_after = getattr(args, "preempt_after", None)
    if not is_local(args):
        if preempt_after:
            raise refusal(
                "--preempt-after", "Only a local job can rehearse an eviction. Remove it."
            )
        if env:
            raise refusal(
                "--env", "It is for local jobs; on Azure a job runs in its image. Remove it."
            )
        return open_azure(args)
    if os.name != "posix":
        raise refusal("--stack local", "Local jobs need Linux or macOS. On Windows, use WSL.")
    from jobs.local.backend import LocalBackend

    return LocalBackend(
        settings.home(),
        TerminalProgress(),
        env=env or "host",
        preempt_after=preempt_after,
        preempt_on=getattr(args, "preempt_on", None),
    )


def open_azure(args: argparse.Namespace) -> "AzureBackend":
    if is_local(args):
        raise refusal("--stack", "This is for a stack in Azure. Name one, as in --stack dev.")
    from jobs.azure.backend import AzureBackend
    from jobs.stacks.outputs import read_stack

    stack = read_stack(args.stack, args.stack_outputs)
    return AzureBackend(stack, settings.home(), TerminalProgress())


def command_for(args: argparse.Namespace, *words: str) -> str:
    """An amlstack command on the same stack, ready to paste."""
    flags = {"--stack": args.stack, "--stack-outputs": args.stack_outputs}
    given = [text for flag, value in flags.items() if value for text in (flag, str(value))]
    return shlex.join(["amlstack", *words, *given])
