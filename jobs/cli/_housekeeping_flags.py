"""The verbs that look after many jobs at once."""

from typing import Any

from jobs.cli import completers
from jobs.cli._verbs import Parser, add_verb

_ABOUT_DELETE = """\
A local job is removed for good, with its outputs, logs and MLflow runs. An
archived job keeps its files, and is only left out of `amlstack list`."""
_ABOUT_CLEAN = """\
This removes the copies of code and the cached data that no local job needs.
It deletes no job, so use `amlstack delete` first. Nothing in Azure changes."""


def add_housekeeping_verbs(verbs: Any) -> None:
    """Add `list`, `delete` and `clean`."""
    _add_list(verbs)
    summary = "delete local jobs, or archive jobs in Azure"
    delete = add_verb(verbs, "delete", summary, "NAME OTHER", about=_ABOUT_DELETE)
    names = delete.add_argument(
        "names", nargs="+", metavar="NAME", help="a job's name, as `amlstack list` shows it"
    )
    completers.complete_with(names, completers.job_names)
    _add_yes(delete)

    summary, examples = "free disk space on this machine", ("--dry-run", "--conda --yes")
    clean = add_verb(verbs, "clean", summary, *examples, about=_ABOUT_CLEAN, works="here")
    clean.add_argument("--dry-run", action="store_true", help="only list what would be removed")
    clean.add_argument(
        "--build-contexts",
        action="store_true",
        help="also remove the copies of Docker build contexts and conda files, which a job file "
        "saved from `submit --dry-run` may still name",
    )
    clean.add_argument(
        "--conda",
        action="store_true",
        help="also remove the conda environments that amlstack built, for any of your projects",
    )
    _add_yes(clean)


def _add_list(verbs: Any) -> None:
    examples = ("--stack dev", "--status failed --since 2d", "--metric val_loss --ascending")
    listing = add_verb(verbs, "list", "list jobs, the newest first", *examples)
    status = listing.add_argument(
        "--status",
        action="append",
        metavar="STATUS",
        help="only jobs with this status, such as running, or with any of several, as in "
        "failed,canceled",
    )
    completers.complete_with(status, completers.statuses)
    listing.add_argument("--experiment", metavar="NAME", help="only this experiment's jobs")
    listing.add_argument(
        "--since",
        metavar="AGE|DATE",
        help="only jobs created since then, as in 30m, 2h, 7d or 2026-11-30",
    )
    listing.add_argument(
        "--metric",
        metavar="NAME",
        help="show this metric's last value, and sort by it with the highest first",
    )
    listing.add_argument(
        "--ascending", action="store_true", help="with --metric, put the lowest value first"
    )
    listing.add_argument(
        "--max-results",
        type=int,
        default=100,
        metavar="N",
        help="list at most N jobs (default: 100)",
    )


def _add_yes(parser: Parser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="don't ask for confirmation")
