"""The verbs and their flags."""

import argparse
import contextlib
import math
from pathlib import Path
from typing import Any

from jobs.cli import completers
from jobs.cli._job_flags import add_job_to_submit, add_jobs_to_check, add_requirements, add_set
from jobs.cli._stack_flags import add_stack, add_workspace_to_connect
from jobs.cli.terminal import print_result

Parser = argparse.ArgumentParser
_STYLE: dict[str, Any] = {
    "formatter_class": argparse.RawDescriptionHelpFormatter,
    "allow_abbrev": False,
}
_VERBS_WITH_SECRETS = ("submit", "rerun", "doctor", "verify")
_DESCRIPTION = (
    "Run Azure ML jobs on several nodes.\n"
    "With no stack or workspace, the nodes are on this machine."
)


class _PrintVersion(argparse.Action):
    """Looks up the version only when asked, as argparse's own action would for every command."""

    def __call__(self, parser: Parser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print_result(f"amlstack {version('amlstack')}")
        parser.exit()


def build_parser() -> Parser:
    """Return the parser of the whole command line."""
    parser = Parser(prog="amlstack", description=_DESCRIPTION, **_STYLE)
    _give_examples(parser, "submit train.py --nodes 2 -- --lr 0.1", "submit --help")
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="print the version")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    _add_starting_verbs(verbs)
    _add_job_verbs(verbs)
    _add_stack_verbs(verbs)
    _add_setup_verbs(verbs)
    return parser


def _give_examples(parser: Parser, *examples: str) -> None:
    lines = (f"\n  {parser.prog} {example}".rstrip() for example in examples)
    parser.epilog = f"example{'s' * (len(examples) > 1)}:{''.join(lines)}"


def _command(verbs: Any, name: str, summary: str, *examples: str) -> Parser:
    description = f"{summary[0].upper()}{summary[1:]}."
    parser: Parser = verbs.add_parser(name, help=summary, description=description, **_STYLE)
    _give_examples(parser, *examples)
    return parser


def _verb(verbs: Any, name: str, summary: str, *examples: str, on_stack: bool = True) -> Parser:
    """Add a command that takes --json, and unless told otherwise the flags that name a stack."""
    parser = _command(verbs, name, summary, *examples)
    if on_stack:
        add_stack(parser, with_vault=name in _VERBS_WITH_SECRETS or " secret " in parser.prog)
    if name != "logs":
        parser.add_argument("--json", action="store_true", help="print the result as one object")
    return parser


def _job_verb(verbs: Any, name: str, summary: str, example: str = "") -> Parser:
    """Add a verb that takes a job's name."""
    parser = _verb(verbs, name, summary, f"NAME {example}")
    job = parser.add_argument("name", metavar="NAME", help="the job's name, as `list` shows it")
    completers.complete_with(job, completers.job_names)
    return parser


def _add_starting_verbs(verbs: Any) -> None:
    submit = _verb(
        verbs,
        "submit",
        "run a job",
        "train.py --nodes 2 --data images=./photos --output checkpoints -- --lr 0.1",
        "job.yml --stack dev --nodes 2 --set inputs.lr=0.1",
    )
    submit.add_argument("--dry-run", action="store_true", help="print the job file and run nothing")
    submit.add_argument(
        "--env", choices=["host", "conda", "container"], help="locally; default: host"
    )
    check = _verb(verbs, "check", "validate jobs, and run nothing", "jobs/*.yml", on_stack=False)
    add_job_to_submit(submit)
    add_jobs_to_check(check)

    rerun = _job_verb(verbs, "rerun", "run a job again, from the versions that it ran from")
    rerun.add_argument("--nodes", type=int, metavar="N", help="run it on another number of nodes")
    rerun.add_argument("--resume", action="store_true", help="go on from its mounted outputs")
    apart = "locally, give each node its own files, variables and address"
    submit.add_argument("--isolate", action="store_true", help=apart)
    rerun.add_argument(
        "--isolate", action=argparse.BooleanOptionalAction, help=f"{apart}; default: as before"
    )
    for parser in (submit, rerun):
        parser.add_argument(
            "--link", metavar="RATE", help="with --isolate, each node's network speed, as in 1gbit"
        )
        parser.add_argument(
            "--preempt-after",
            type=_seconds,
            metavar="SECONDS",
            help="locally, rehearse an eviction",
        )
        parser.add_argument(
            "--preempt-on",
            metavar="OUTPUT/PATTERN",
            help="or rehearse it once the job has written such a file",
        )
        parser.add_argument("--detach", action="store_true", help="start it, and don't follow it")
        parser.add_argument("--force", action="store_true", help="go on despite the preflight")
    for parser in (submit, check, rerun):
        parser.add_argument("--strict", action="store_true", help="fail on any warning")


def _add_job_verbs(verbs: Any) -> None:
    listing = _verb(verbs, "list", "list jobs, the newest first", "--stack dev")
    listing.add_argument("--max-results", type=int, default=100, metavar="N", help="default: 100")
    show = _job_verb(verbs, "show", "show a job's status, versions and curves", "--metric loss")
    show.add_argument(
        "--metric",
        dest="metrics",
        action="append",
        default=[],
        metavar="NAME",
        help="draw this one",
    )
    compare = _verb(verbs, "compare", "show what differs between two jobs", "NAME OTHER")
    for name in ("A", "B"):
        job = compare.add_argument(name.lower(), metavar=name, help="a job's name")
        completers.complete_with(job, completers.job_names)
    ui = _command(verbs, "ui", "serve MLflow's own UI for the local jobs", "--port 5001")
    ui.add_argument("--port", type=int, default=5000, metavar="N", help="default: 5000")
    logs = _job_verb(verbs, "logs", "print a rank's log", "--follow --rank 1")
    logs.add_argument("--follow", action="store_true", help="go on until the job ends")
    logs.add_argument("--rank", type=int, default=0, metavar="N", help="default: 0")
    _job_verb(verbs, "cancel", "stop a job")
    download = _job_verb(verbs, "download", "copy a job's outputs and logs", "-p results")
    download.add_argument(
        "-p", "--download-path", type=Path, metavar="DIR", help="a new folder; default: ./NAME"
    )
    register = _job_verb(verbs, "register", "make a job's output a model", "--as classifier")
    register.add_argument("--as", dest="model", required=True, metavar="MODEL", help="its name")
    register.add_argument("--output", metavar="KEY", help="which output, if the job has several")


def _add_stack_verbs(verbs: Any) -> None:
    def actions(name: str, summary: str, example: str) -> Any:
        group = _command(verbs, name, summary, example)
        return group.add_subparsers(dest="action", required=True, metavar="ACTION")

    data = actions("data", "pack data, and stage it in Azure", "pack photos packed")
    push = _verb(data, "push", "stage declared data assets", "imagenette --stack dev")
    push.add_argument(
        "assets", nargs="*", metavar="NAME[:VERSION]", help="default: each one's newest"
    )
    pack = _verb(data, "pack", "pack class folders into shards", "photos packed", on_stack=False)
    pack.add_argument("source", type=Path, metavar="SOURCE", help="a folder, or an archive of one")
    pack.add_argument("target", type=Path, metavar="TARGET", help="a new folder")

    image = actions("image", "build a job's image on this machine", "build --stack dev")
    build = _verb(image, "build", "build an image, and with --stack push and pin it", "--stack dev")
    build.add_argument(
        "job", nargs="?", default="imagenette", metavar="JOB", help="default: our image"
    )
    add_set(build)
    add_requirements(build)

    secret = actions("secret", "keep a stack's secrets", "set HF_TOKEN --stack dev")
    summary = "store a secret, from a prompt or standard input"
    store = _verb(secret, "set", summary, "HF_TOKEN --stack dev", "HF_TOKEN --from-env --stack dev")
    store.add_argument("--from-env", action="store_true", help="take the shell's variable NAME")
    _verb(secret, "list", "list the secrets' names", "--stack dev")
    delete = _verb(secret, "delete", "delete a secret", "HF_TOKEN --stack dev")
    for parser in (store, delete):
        parser.add_argument("name", metavar="NAME", help="as a job names it in --secret")

    _verb(verbs, "doctor", "check tools, login, providers, roles and quota", "--stack dev")
    _add_verify(verbs)


def _add_verify(verbs: Any) -> None:
    summary = "try a stack with small jobs, and judge each assumption about Azure"
    verify = _verb(verbs, "verify", summary, "--stack dev", "--stack dev --gpu --only driver --yes")
    verify.add_argument("--compute", metavar="NAME", help="the cluster; default: the cheapest")
    verify.add_argument(
        "--gpu",
        nargs="?",
        const=True,
        default=False,
        metavar="NAME",
        help="also try a GPU cluster; default: the cheapest",
    )
    verify.add_argument(
        "--only",
        nargs="+",
        action="extend",
        default=[],
        metavar="ASSUMPTION",
        help="run only the jobs that try these",
    )
    verify.add_argument(
        "--timeout", type=_seconds, default=7200, metavar="SECONDS", help="for all; default: 7200"
    )
    verify.add_argument("-y", "--yes", action="store_true", help="accept the cost without asking")


def _add_setup_verbs(verbs: Any) -> None:
    init = _verb(verbs, "init", "write a small project to start from", "my-project", on_stack=False)
    init.add_argument("folder", type=Path, metavar="DIR", help="no file in it is replaced")
    init.add_argument("--github", action="store_true", help="with a workflow and the policy pack")
    connect = _verb(
        verbs,
        "connect",
        "save a workspace that you have already, so that --stack NAME means it",
        "team -g ml-group -w ml-workspace --compute gpu-cluster",
        "team --config config.json",
        "team",
        on_stack=False,
    )
    add_workspace_to_connect(connect)
    completion = _command(
        verbs, "completion", "print a shell's completion script", "bash >> ~/.bashrc"
    )
    completion.add_argument("shell", choices=["bash", "fish", "powershell", "zsh"])


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} isn't a number of seconds above 0")
