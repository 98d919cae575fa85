"""The verbs and their flags."""

import argparse
import contextlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Parser = argparse.ArgumentParser
_DESCRIPTION = "Run Azure ML jobs on several nodes. With no --stack, the nodes are on this machine."


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    args = build_parser().parse_args(argv)
    # --set takes several pairs, so it also swallows a job file that follows them.
    pairs = getattr(args, "overrides", [])
    if args.verb == "submit" and not (args.job or args.file):
        jobs = [word for word in pairs[1:] if "=" not in word]
        if len(jobs) == 1 and jobs[0] == pairs[-1]:
            args.job = pairs.pop()
    return args


def build_parser() -> Parser:
    parser = Parser(prog="amlstack", description=_DESCRIPTION, allow_abbrev=False)
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    _add_starting_verbs(verbs)
    _add_job_verbs(verbs)
    _add_stack_verbs(verbs)
    return parser


def _verb(verbs: Any, name: str, summary: str, example: str, *, on_stack: bool = True) -> Parser:
    parser: Parser = verbs.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.epilog = f"example:\n  {parser.prog} {example}".rstrip()
    if on_stack:
        parser.add_argument("--stack", metavar="NAME", help="a Pulumi stack; default: local")
        parser.add_argument(
            "--stack-outputs",
            type=Path,
            metavar="FILE",
            help="its saved outputs, in place of Pulumi",
        )
    if name != "logs":
        parser.add_argument("--json", action="store_true", help="print the result as one object")
    return parser


def _job_verb(verbs: Any, name: str, summary: str, example: str = "") -> Parser:
    parser = _verb(verbs, name, summary, f"NAME {example}")
    parser.add_argument("name", metavar="NAME", help="the job's name, as `list` shows it")
    return parser


def _add_starting_verbs(verbs: Any) -> None:
    submit = _verb(
        verbs, "submit", "run a job", "job.yml --stack dev --nodes 2 --set inputs.lr=0.1"
    )
    job = submit.add_mutually_exclusive_group()
    job.add_argument(
        "job", nargs="?", metavar="JOB", help="a YAML file, a Kedro project or a built-in job"
    )
    job.add_argument("-f", "--file", metavar="JOB", help="the same, as `az ml` spells it")
    _add_requirements(submit)
    submit.add_argument("--dry-run", action="store_true", help="print the plan and run nothing")
    submit.add_argument(
        "--env", choices=["host", "conda", "container"], help="locally; default: host"
    )

    check = _verb(verbs, "check", "validate job files", "jobs/*.yml", on_stack=False)
    check.add_argument("jobs", nargs="+", metavar="JOB")
    for parser in (submit, check):
        _add_set(parser)
        parser.add_argument(
            "--nodes", type=int, metavar="N", help="the node count and all that follows"
        )
        parser.add_argument("--compute", metavar="NAME", help="the cluster; ignored locally")
        parser.add_argument("--pipeline", metavar="NAME", help="which of a Kedro project's")
        parser.add_argument(
            "--params",
            action="append",
            default=[],
            metavar="KEY=VALUE,...",
            help="a Kedro project's parameters, as for `kedro run`",
        )

    rerun = _job_verb(verbs, "rerun", "run a job again, from the versions that it ran from")
    rerun.add_argument("--nodes", type=int, metavar="N", help="run it on another number of nodes")
    rerun.add_argument("--resume", action="store_true", help="go on from its mounted outputs")
    for parser in (submit, rerun):
        parser.add_argument(
            "--preempt-after",
            type=_seconds,
            metavar="SECONDS",
            help="locally, rehearse an eviction",
        )
        parser.add_argument("--detach", action="store_true", help="start it, and don't follow it")
        parser.add_argument("--force", action="store_true", help="go on despite the preflight")


def _add_job_verbs(verbs: Any) -> None:
    listing = _verb(verbs, "list", "list jobs, the newest first", "--stack dev")
    listing.add_argument("--max-results", type=int, default=100, metavar="N", help="default: 100")
    _job_verb(verbs, "show", "show a job's status, versions and metrics", "--json")
    logs = _job_verb(verbs, "logs", "print a rank's log", "--follow --rank 1")
    logs.add_argument("--follow", action="store_true", help="go on until the job ends")
    logs.add_argument("--rank", type=int, default=0, metavar="N", help="default: 0")
    _job_verb(verbs, "cancel", "stop a job")
    download = _job_verb(verbs, "download", "copy a job's outputs and logs", "-p results")
    download.add_argument(
        "-p", "--download-path", type=Path, metavar="DIR", help="a new folder; default: ./NAME"
    )


def _add_stack_verbs(verbs: Any) -> None:
    def actions(name: str, summary: str) -> Any:
        group = verbs.add_parser(name, help=summary)
        return group.add_subparsers(dest="action", required=True, metavar="ACTION")

    data = actions("data", "pack data, and stage it in Azure")
    push = _verb(data, "push", "stage declared data assets", "imagenette --stack dev")
    push.add_argument(
        "assets", nargs="*", metavar="NAME[:VERSION]", help="default: each one's newest"
    )
    pack = _verb(data, "pack", "pack class folders into shards", "photos packed", on_stack=False)
    pack.add_argument("source", type=Path, metavar="SOURCE", help="a folder, or an archive of one")
    pack.add_argument("target", type=Path, metavar="TARGET", help="a new folder")

    image = actions("image", "build a job's image on this machine")
    build = _verb(image, "build", "build an image, and with --stack push and pin it", "--stack dev")
    build.add_argument(
        "job", nargs="?", default="imagenette", metavar="JOB", help="default: our image"
    )
    _add_set(build)
    _add_requirements(build)

    _verb(verbs, "doctor", "check tools, login, providers, roles and quota", "--stack dev")


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} isn't a number of seconds above 0")


def _add_set(parser: Parser) -> None:
    parser.add_argument(
        "--set",
        dest="overrides",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="change keys of the job; null removes one",
    )


def _add_requirements(parser: Parser) -> None:
    parser.add_argument(
        "--requirements", type=Path, metavar="FILE", help="packages to layer on the job's image"
    )
