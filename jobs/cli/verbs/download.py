import argparse
import re
import shutil
import tempfile
from pathlib import Path

from jobs.backend import Backend, Run, Status
from jobs.cli import terminal
from jobs.cli.display import run_as_data
from jobs.cli.stacks import command_for, open_backend
from jobs.cli.terminal import ExitStatus
from jobs.findings import refusal


def run(args: argparse.Namespace) -> ExitStatus:
    backend = open_backend(args)
    run = backend.get(args.name)
    if not run.status.is_final:
        raise refusal(
            run.name,
            f"The job is {run.status}, and outputs are collected at its end. "
            f"Wait for it with: {command_for(args, 'logs', run.name, '--follow')}",
        )
    target: Path = args.download_path or Path(run.name)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise refusal(
            str(target), "This isn't an empty folder. Name a new one with --download-path."
        )
    # Fetched aside, so that a download that was cut short never looks whole.
    target.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=target.absolute().parent) as scratch:
        _fetch(backend, run, whole := Path(scratch, "job"), named_outputs=True)
        if not args.download_path:  # in the project by chance, and so no part of its next job
            (whole / ".amlignore").write_text("*\n")
        target.mkdir(exist_ok=True)
        for entry in whole.iterdir():
            shutil.move(entry, target)
    if args.json:
        terminal.print_json(run_as_data(run) | {"dir": str(target.resolve())})
    else:
        terminal.print_result(str(target))
    return ExitStatus.OK


def _fetch(backend: Backend, run: Run, target: Path, *, named_outputs: bool) -> None:
    """With its children's logs, but not what they only hand to each other, which may be vast."""
    backend.download(run.name, target, named_outputs=named_outputs)
    for key, child in run.children.items():
        if child.status is not Status.NOT_STARTED:
            below = (
                target
                / ("trials" if run.type == "sweep" else "steps")
                / re.sub(r"[^\w-]", "_", key)
            )
            _fetch(backend, child, below, named_outputs=False)
