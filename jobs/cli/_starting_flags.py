"""The verbs that check and start jobs, with the flags that say how a job is run."""

import argparse
from typing import Any

from jobs.cli._job_flags import add_job_to_submit, add_jobs_to_check
from jobs.cli._stack_flags import add_stack
from jobs.cli._verbs import Parser, add_job_verb, add_verb, seconds

_ABOUT_SUBMIT = """\
The job runs on this machine, unless you name a stack or a workspace in Azure.
The command prints the log of rank 0 until the job ends. For example, this
runs train.py on two nodes, and passes it --lr 0.1:

  amlstack submit train.py --nodes 2 -- --lr 0.1"""
_ABOUT_CHECK = """\
This checks each job's settings, command and files. It needs no login, and
runs and writes nothing. The flags mean what they do for `amlstack submit`."""
_ISOLATE = "give each node its own files, variables, host name and network; Linux only"


def add_starting_verbs(verbs: Any) -> None:
    """Add `submit`, `check` and `rerun`."""
    _add_submit(verbs)
    check = add_verb(
        verbs,
        "check",
        "find the mistakes in jobs without running them",
        "jobs/*.yml",
        "train.py --nodes 2 --strict -- --lr 0.1",
        about=_ABOUT_CHECK,
        works=None,
    )
    check.usage = "%(prog)s JOB [JOB ...] [options] [-- SCRIPT_ARGUMENTS]"
    add_jobs_to_check(check)
    _add_strict(check)
    _add_rerun(verbs)


def _add_submit(verbs: Any) -> None:
    submit = add_verb(
        verbs,
        "submit",
        "run a script or a job file",
        "train.py --nodes 2 --data images=./photos --output checkpoints",
        "train.py --output checkpoints --preempt-after 10",
        "train.py --secret HF_TOKEN --stack dev -- --lr 0.1",
        "train.py --sweep lr=0.1,0.01 --minimize val_loss",
        "job.yml --stack dev --nodes 2 --set inputs.lr=0.1",
        about=_ABOUT_SUBMIT,
        works=None,
    )
    submit.usage = "%(prog)s [JOB] [options] [-- SCRIPT_ARGUMENTS]"
    submit.add_argument(
        "--dry-run", action="store_true", help="print the resolved job file, and run nothing"
    )
    _add_how_to_start(submit)
    add_job_to_submit(submit)
    add_stack(submit, "anywhere", with_vault=True)
    local = submit.add_argument_group("for a job on this machine")
    local.add_argument(
        "--env",
        choices=["host", "conda", "container"],
        help="run the job in this Python, in its conda environment or in its image (default: host)",
    )
    local.add_argument("--isolate", action="store_true", help=_ISOLATE)
    _add_link_and_eviction(local, default_link="no limit")
    _add_retries(submit).add_argument(
        "--max-wait",
        type=seconds,
        metavar="SECONDS",
        help="move a job that has been queued for this long to the next cluster in --compute "
        "(default: no limit)",
    )


def _add_rerun(verbs: Any) -> None:
    rerun = add_job_verb(
        verbs,
        "rerun",
        "run a job again with the same code, image and data",
        "",
        "--resume --nodes 4 --stack dev",
        about="The new job gets a new name. Later edits to your code don't reach it.",
    )
    rerun.add_argument(
        "--resume",
        action="store_true",
        help="continue a failed or canceled job from its mounted outputs, such as its checkpoints",
    )
    rerun.add_argument(
        "--nodes", type=int, metavar="N", help="the number of nodes (default: as before)"
    )
    _add_how_to_start(rerun)
    local = rerun.add_argument_group("for a job on this machine")
    local.add_argument(
        "--isolate", action=argparse.BooleanOptionalAction, help=f"{_ISOLATE} (default: as before)"
    )
    _add_link_and_eviction(local, default_link="as before")
    _add_retries(rerun)


def _add_how_to_start(parser: Parser) -> None:
    parser.add_argument(
        "--detach", action="store_true", help="start the job, print its name and return at once"
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="start a valid job even if the checks expect it to fail or to waste money",
    )
    _add_strict(parser)


def _add_strict(parser: Parser) -> None:
    parser.add_argument(
        "--strict", action="store_true", help="fail on any warning that .amlaccept doesn't list"
    )


def _add_link_and_eviction(group: Any, default_link: str) -> None:
    group.add_argument(
        "--link",
        metavar="RATE",
        help="with --isolate, each node's network speed in bits a second, as in 100mbit or 1gbit "
        f"(default: {default_link})",
    )
    group.add_argument(
        "--preempt-after",
        type=seconds,
        metavar="SECONDS",
        help="rehearse the eviction of a spot node: kill the job's first node after this long, and "
        "restart the job",
    )
    group.add_argument(
        "--preempt-on",
        metavar="OUTPUT/PATTERN",
        help="rehearse an eviction once the job has written a file that matches, as in "
        "'checkpoints/*.pt'",
    )


def _add_retries(parser: Parser) -> Any:
    """Add --retries in a group of its own, and return the group."""
    group = parser.add_argument_group(
        "submitting the job again",
        "This works only while the command keeps running, and so not with --detach.",
    )
    group.add_argument(
        "--retries",
        type=int,
        metavar="N",
        help="if the job fails because it lost a node, resume it up to N times (default: 0)",
    )
    return group
