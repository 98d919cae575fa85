"""From `--stack` to a back end."""

import argparse
import os

from jobs import settings
from jobs.backend import Backend
from jobs.findings import refusal


def open_backend(args: argparse.Namespace) -> Backend:
    if args.stack != "local":
        raise refusal(
            f"--stack {args.stack}",
            "This release runs jobs only on the local stack. For Azure, save what --dry-run "
            "prints and pass it to `az ml job create`.",
        )
    if os.name != "posix":
        raise refusal("--stack local", "Local jobs need Linux or macOS. On Windows, use WSL.")
    from jobs.local.backend import LocalBackend

    return LocalBackend(settings.home())
