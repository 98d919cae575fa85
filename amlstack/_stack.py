"""The stack that a client works on, and the back end for each of its operations."""

import dataclasses
import functools
import os
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from amlstack._options import as_seconds
from jobs.backend import Backend
from jobs.findings import Findings, refusal
from jobs.plan.plan import Env
from jobs.progress import Progress

if TYPE_CHECKING:
    from jobs.azure.backend import AzureBackend
    from jobs.stacks._address import Address as Address
    from jobs.stacks.outputs import Stack


@dataclass
class ChosenStack:
    """The local stack, a stack by its name or its saved outputs, or a workspace by its address.

    Each operation gets a new back end. A back end remembers answers, such as the version that
    `@latest` means, which may no longer hold for the next job.
    """

    name: str | None
    saved_outputs: Path | None
    home: Path
    progress: Progress
    address: "Address | None" = None
    vault: str | None = None  # for the workspace at `address`

    def __post_init__(self) -> None:
        if self.name == "" and not self.saved_outputs:
            raise refusal("--stack", "It is empty. Give a name, or leave it out for this machine.")
        if self.address and (self.name is not None or self.saved_outputs):
            other = "--stack-outputs" if self.saved_outputs else "--stack"
            raise refusal(other, "It doesn't go with -g and -w. Keep one or the other.")
        if self.vault is not None and not self.address:
            raise refusal(
                "--vault",
                "It goes with -g and -w. For a workspace that you have saved, run `amlstack "
                "connect NAME --vault VAULT` once.",
            )
        if self.vault is not None:
            from jobs.stacks._address import as_vault_name

            self.vault = as_vault_name(self.vault)
        if self.name == "local" and self.saved_outputs:
            raise refusal(
                "--stack-outputs", "The local stack has no outputs. Leave out --stack local."
            )

    @property
    def is_local(self) -> bool:
        return self.name in (None, "local") and not self.saved_outputs and not self.address

    @property
    def is_own_workspace(self) -> bool:
        """Whether it is a team's own workspace. Finding out takes neither Azure nor Pulumi."""
        from jobs.stacks._saved import find_saved

        if self.saved_outputs:
            return not self._stack.outputs.made_by_pulumi
        return bool(self.address or (not self.is_local and find_saved(str(self.name))))

    def command(self, *words: str) -> str:
        """Return an `amlstack` command on this stack, ready for a shell."""
        return command_on_stack(words, self.name, self.saved_outputs, self.address)

    def backend(
        self,
        env: Env | None = None,
        preempt_after: float | None = None,
        preempt_on: str | None = None,
        isolate: bool | None = None,
        link: str | None = None,
        *,
        is_retried: bool = False,
        report: Callable[[Findings], None] | None = None,
    ) -> Backend:
        """Return a back end for one operation. The arguments but `report` are for local jobs only.

        With `is_retried`, a rehearsed eviction ends the job. `report` is as for `azure_backend`.
        """
        if self.is_local:
            return self.local_backend(env, preempt_after, preempt_on, isolate, link, is_retried)
        for flag, value in (("--preempt-after", preempt_after), ("--preempt-on", preempt_on)):
            if value is not None:
                raise refusal(flag, "Only a local job can rehearse an eviction. Remove it.")
        if isolate or link is not None:
            flag = "--isolate" if isolate else "--link"
            raise refusal(
                flag, "It is for local jobs; on Azure each node is a machine of its own. Remove it."
            )
        if env:
            raise refusal(
                "--env", "It is for local jobs; on Azure a job runs in its image. Remove it."
            )
        return self.azure_backend(report)

    def local_backend(
        self,
        env: Env | None = None,
        preempt_after: float | None = None,
        preempt_on: str | None = None,
        isolate: bool | None = None,
        link: str | None = None,
        is_retried: bool = False,
    ) -> Backend:
        """Return a back end for this machine's jobs, whichever stack is chosen."""
        if os.name != "posix":
            raise refusal("--stack local", "Local jobs need Linux or macOS. On Windows, use WSL.")
        if env and env not in get_args(Env):
            raise refusal("--env", f"It can't be {env!r}. Use one of {', '.join(get_args(Env))}.")
        if preempt_after is not None:
            preempt_after = as_seconds("--preempt-after", preempt_after)
        if preempt_after is not None and preempt_on is not None:
            raise refusal("--preempt-on", "It doesn't go with --preempt-after. Keep one.")
        from jobs.local._isolation.settings import bits_per_second
        from jobs.local.backend import LocalBackend  # it doesn't load on Windows

        return LocalBackend(
            self.home,
            self.progress,
            env=env or "host",
            preempt_after=preempt_after,
            preempt_on=preempt_on,
            fails_when_evicted=is_retried,
            isolate=isolate,
            link=None if link is None else bits_per_second(link),
        )

    def azure_backend(self, report: Callable[[Findings], None] | None = None) -> "AzureBackend":
        """Return a back end for an operation that has no local counterpart.

        Give `report` for an operation that uses computes or the registry. A team's own workspace is
        then described anew, and `report` gets a note if its saved description is out of date. This
        can't wait for the preflight, as a job's process counts follow its cluster's GPUs.
        """
        if self.is_local:
            raise refusal(
                "--stack",
                "This is for a stack in Azure. Name one, as in --stack dev, or a workspace, with "
                "-g GROUP -w WORKSPACE.",
            )
        is_new = self.address and "_azure" not in vars(self)  # so it is about to be described
        if report and not is_new and not self._azure.outputs.made_by_pulumi:
            self._azure, findings = self._azure.described_anew(), Findings()
            self._note_changes(findings)
            report(findings)
        return self._azure.fresh()

    def _note_changes(self, findings: Findings) -> None:
        """Note how the workspace differs from its file. Jobs ask Azure, so it is harmless."""
        from jobs.stacks._address import Address
        from jobs.stacks._saved import describe_changes, shown

        stack, live = None if self.address else self._stack, self._azure.outputs
        changes = describe_changes(stack.outputs, live) if stack else ""
        if stack and stack.file and changes:
            flags = Address.of(live).flags if self.saved_outputs else []
            command = shlex.join(["amlstack", "connect", stack.name, *flags])
            findings.note(
                shown(stack.file),
                f"This is out of date: {changes}. Jobs use what Azure has now, but dry runs use "
                f"this file. Run `{command}`.",
            )

    @property
    def _flags(self) -> str:
        return self.command().removeprefix("amlstack ")

    @functools.cached_property
    def _stack(self) -> "Stack":
        """The stack that has this name or these saved outputs, as it was first read."""
        from jobs.stacks.outputs import read_stack

        return dataclasses.replace(read_stack(self.name, self.saved_outputs), flags=self._flags)

    @functools.cached_property
    def _azure(self) -> "AzureBackend":
        """The stack's outputs and the login, each of which takes a second or more to get."""
        from jobs.azure.backend import AzureBackend

        if not self.address:
            return AzureBackend(self._stack, self.home, self.progress)
        from jobs.azure._service.discovery import discover
        from jobs.stacks.outputs import Stack

        outputs, session = discover(self.address)
        outputs = outputs.model_copy(update={"secrets_vault": self.vault})
        stack = Stack(outputs.workspace, outputs, Path.cwd(), flags=self._flags)
        return AzureBackend(stack, self.home, self.progress, session)


def address_of(
    resource_group: str | None, workspace: str | None, subscription: str | None
) -> "Address | None":
    """Return the workspace that these name, if any. Local commands are spared the import."""
    if resource_group is None and workspace is None and subscription is None:
        return None
    from jobs.stacks._address import Address

    return Address.given(resource_group, workspace, subscription)


def command_on_stack(
    words: Iterable[str],
    stack: str | None,
    saved_outputs: Path | None,
    address: "Address | None" = None,
) -> str:
    """Return an `amlstack` command with the flags that choose a stack, ready for a shell."""
    flags = {"--stack": stack, "--stack-outputs": saved_outputs}
    given = [text for flag, value in flags.items() if value for text in (flag, str(value))]
    return shlex.join(["amlstack", *words, *given, *(address.flags if address else [])])
