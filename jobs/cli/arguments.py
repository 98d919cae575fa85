"""The verbs and their flags."""

import argparse
from collections.abc import Sequence
from pathlib import Path

_DESCRIPTION = (
    "Run Azure ML job files on several nodes. With no --stack, the nodes are on this machine."
)


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    args = parser.parse_args(argv)
    # --set takes several pairs, so it also swallows a job file that follows them.
    pairs = getattr(args, "overrides", [])
    if args.verb == "submit" and not (args.job or args.file):
        jobs = [word for word in pairs[1:] if "=" not in word]
        if len(jobs) == 1 and jobs[0] == pairs[-1]:
            args.job = pairs.pop()
    return args


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="amlstack", description=_DESCRIPTION, allow_abbrev=False)
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")

    def verb(
        name: str, summary: str, example: str, *, on_stack: bool = True
    ) -> argparse.ArgumentParser:
        sub = verbs.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  amlstack {name} {example}".rstrip(),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if on_stack:
            sub.add_argument("--stack", default="local", metavar="NAME", help="default: local")
        if example.startswith("NAME"):
            sub.add_argument("name", metavar="NAME", help="the job's name, as `list` shows it")
        if name != "logs":
            sub.add_argument("--json", action="store_true", help="print the result as one object")
        return sub

    submit = verb("submit", "run a job", "job.yml --nodes 2 --set inputs.lr=0.1 inputs.epochs=3")
    job = submit.add_mutually_exclusive_group()
    job.add_argument("job", nargs="?", metavar="JOB", help="a YAML file, quickstart or imagenette")
    job.add_argument("-f", "--file", metavar="JOB", help="the same, as `az ml` spells it")
    _add_overrides(submit)
    submit.add_argument("--dry-run", action="store_true", help="print the plan and run nothing")

    check = verb("check", "validate job files", "jobs/*.yml", on_stack=False)
    check.add_argument("jobs", nargs="+", metavar="JOB")
    _add_overrides(check)

    verb("list", "list jobs, the newest first", "")
    verb("show", "show a job's status, versions and metrics", "NAME --json")

    logs = verb("logs", "print a rank's log", "NAME --follow --rank 1")
    logs.add_argument("--follow", action="store_true", help="go on until the job ends")
    logs.add_argument("--rank", type=int, default=0, metavar="N", help="default: 0")

    verb("cancel", "stop a job", "NAME")

    download = verb("download", "copy a job's outputs and logs", "NAME --download-path results")
    download.add_argument(
        "-p", "--download-path", type=Path, metavar="DIR", help="a new folder; default: ./NAME"
    )

    rerun = verb("rerun", "run a job again, from the snapshot that it ran from", "NAME")
    for starter in (submit, rerun):
        starter.add_argument("--detach", action="store_true", help="start it, and don't follow it")
    return parser


def _add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        dest="overrides",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="change keys of the job; null removes one",
    )
    parser.add_argument(
        "--nodes", type=int, metavar="N", help="the node count and all that follows"
    )
    parser.add_argument("--compute", metavar="NAME", help="the cluster; ignored locally")
