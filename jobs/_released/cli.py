"""Released functions of the command line, whose work `amlstack.Client` now does."""

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, Self, TextIO

from amlstack import Client, _following
from amlstack._options import as_request
from amlstack._stack import ChosenStack
from jobs import settings
from jobs.backend import Backend, Run
from jobs.cli._client import job_options
from jobs.cli._following import LogPrinter, address_in
from jobs.cli._starting import start_and_show
from jobs.cli.progress import TerminalProgress
from jobs.cli.terminal import ExitStatus
from jobs.comparison import ComparedJob, Comparison, compare_jobs
from jobs.plan.plan import AnyPlan, Plan
from jobs.spec.load import Request

if TYPE_CHECKING:
    from jobs.azure.backend import AzureBackend


def _stack(args: argparse.Namespace) -> ChosenStack:
    home, progress, vault = settings.home(), TerminalProgress(), getattr(args, "vault", None)
    return ChosenStack(args.stack, args.stack_outputs, home, progress, address_in(args), vault)


def is_local(args: argparse.Namespace) -> bool:
    return _stack(args).is_local


def open_backend(args: argparse.Namespace) -> Backend:
    return _stack(args).backend(getattr(args, "env", None), getattr(args, "preempt_after", None))


def open_azure(args: argparse.Namespace) -> "AzureBackend":
    return _stack(args).azure_backend()


def request_of(args: argparse.Namespace, job: str) -> Request:
    return as_request(job, job_options(args))


CANCELS, GOES_ON = True, False  # each back end's `cancels_on_interrupt`


class _GivenBackend(NamedTuple):
    """Stands in for a client's stack, where the caller has opened a back end already."""

    given: Backend

    @property
    def is_local(self) -> bool:
        return bool(getattr(self.given, "cancels_on_interrupt"))  # noqa: B009

    def backend(self) -> Backend:
        return self.given


def start(
    backend: Backend, plan: AnyPlan, args: argparse.Namespace, resume: str | None = None
) -> ExitStatus:
    client = Client(progress=TerminalProgress())
    client._stack = _GivenBackend(backend)  # type: ignore[assignment]
    run = backend.submit(plan, detach=args.detach, resume=resume)
    return start_and_show(client, args, lambda _: run)


def stream_log(backend: Backend, name: str, rank: int, out: TextIO, *, follow: bool) -> Run:
    progress = TerminalProgress()
    with LogPrinter(out) as printer:
        if follow:
            return _following.drain(_following.follow(backend, name, rank, progress), printer.write)
        for text in _following.read_logs(backend, name, rank, progress):
            printer.write(text)
    return backend.get(name)


class Side(NamedTuple):
    backend: Backend
    run: Run
    parts: Mapping[str, Plan]

    @classmethod
    def of(cls, backend: Backend, name: str) -> Self:
        job = ComparedJob.load(backend, name)
        return cls(backend, job.run, {step or "": plan for step, plan in job.plans.items()})


def compare(first: Side, second: Side) -> Comparison:
    def converted(side: Side) -> ComparedJob:
        return ComparedJob(side.backend, side.run, {k or None: v for k, v in side.parts.items()})

    return compare_jobs(converted(first), converted(second))
