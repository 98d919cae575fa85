"""The verbs and their flags."""

import argparse
from pathlib import Path
from typing import Any

from jobs.cli import completers
from jobs.cli._housekeeping_flags import add_housekeeping_verbs
from jobs.cli._job_flags import add_requirements, add_set
from jobs.cli._stack_flags import add_workspace_to_connect
from jobs.cli._starting_flags import add_starting_verbs
from jobs.cli._verbs import STYLE, add_command, add_job_verb, add_verb, give_examples, seconds
from jobs.cli.terminal import print_result

Parser = argparse.ArgumentParser
_DESCRIPTION = """\
Run distributed training jobs on Azure ML, and rehearse them on this machine.

A command works on this machine, unless you name a stack or a workspace in
Azure. A stack is a workspace with its clusters, as `pulumi up` has made them.
`amlstack VERB --help` describes each verb."""
_ABOUT_SHOW = "For a job that failed, this also shows the end of its log and the likely cause."
_ABOUT_INSPECT = """\
Use this on a job that seems to hang. It prints each rank's Python stack, and
each node's use of CPU, memory and GPUs. For a job that has ended, it prints
what was last seen."""
_ABOUT_REGISTER = """\
The job must have completed. Its output becomes the model's next version, which
a later job can take as the input azureml:MODEL@latest."""
_ABOUT_COST = """\
The estimate is in US dollars at list price. It leaves out idle nodes,
start-up, storage, discounts and regional prices."""
_ABOUT_SECRET = """\
A job on Azure reads these secrets with `amlstack submit --secret NAME`. A
local job needs no vault, as it takes the value from your shell."""
_ABOUT_SECRET_SET = """\
Type the value at the prompt, give it on standard input, or use --from-env. It
is never an argument, which would stay in your shell's history."""
_ABOUT_DOCTOR = """\
This checks your tools, login, resource providers, roles and quota. It changes
nothing, and also works before a stack's first `pulumi up`."""
_ABOUT_DRIFT = """\
This compares a stack's resources with Pulumi's state, and changes nothing.
The exit status is 1 if they differ."""
_ABOUT_VERIFY = """\
The jobs cost money, so the command first states the cost and asks. It then
reports whether each of amlstack's assumptions about Azure holds there."""
_ABOUT_INIT = """\
The project has a training script, its job file, a Dockerfile, and a Pulumi
program with its stack files. No existing file is replaced."""
_ABOUT_CONNECT = """\
After this, --stack NAME means that workspace. The command writes
.amlworkspaces/NAME.json in your project, and changes nothing in Azure."""


class _PrintVersion(argparse.Action):
    """Looks up the version only when asked. argparse's own action needs it for every command."""

    def __call__(self, parser: Parser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print_result(f"amlstack {version('amlstack')}")
        parser.exit()


def build_parser() -> Parser:
    """Return the parser of the whole command line."""
    parser = Parser(prog="amlstack", description=_DESCRIPTION, **STYLE)
    give_examples(
        parser,
        "submit train.py --nodes 2 -- --lr 0.1",
        "submit train.py --nodes 2 --stack dev -- --lr 0.1",
        "submit --help",
    )
    parser.add_argument(
        "--version", action=_PrintVersion, nargs=0, help="print the version and exit"
    )
    verbs = parser.add_subparsers(title="verbs", dest="verb", required=True, metavar="VERB")
    add_starting_verbs(verbs)
    _add_job_verbs(verbs)
    add_housekeeping_verbs(verbs)
    _add_cost(verbs)
    _add_stack_verbs(verbs)
    _add_setup_verbs(verbs)
    return parser


def _add_job_verbs(verbs: Any) -> None:
    summary = "show a job's status, metrics and curves"
    show = add_job_verb(verbs, "show", summary, "", "--metric val_loss", about=_ABOUT_SHOW)
    show.add_argument(
        "--metric",
        dest="metrics",
        action="append",
        default=[],
        metavar="NAME",
        help="draw this metric's curve; repeat it for several (default: up to 8 that change)",
    )
    about = "This compares their code, image, data and settings, and their last metrics."
    compare = add_verb(
        verbs, "compare", "show what differs between two jobs", "NAME OTHER", about=about
    )
    for name, which in (("A", "first"), ("B", "second")):
        job = compare.add_argument(name.lower(), metavar=name, help=f"the {which} job's name")
        completers.complete_with(job, completers.job_names)
    ui = add_command(verbs, "ui", "serve MLflow's web UI for the local jobs", "--port 5001")
    ui.add_argument(
        "--port", type=int, default=5000, metavar="N", help="the port on 127.0.0.1 (default: 5000)"
    )
    _add_logs(verbs)
    summary = "show where each rank is, and what each node uses"
    add_job_verb(verbs, "inspect", summary, "", about=_ABOUT_INSPECT)
    add_job_verb(verbs, "cancel", "stop a job, and wait until it has stopped", "")
    summary = "copy an ended job's outputs and logs to a folder"
    download = add_job_verb(verbs, "download", summary, "-p results")
    download.add_argument(
        "-p",
        "--download-path",
        type=Path,
        metavar="DIR",
        help="a new or empty folder (default: ./NAME)",
    )
    summary = "register a job's output as a model"
    register = add_job_verb(verbs, "register", summary, "--as classifier", about=_ABOUT_REGISTER)
    register.add_argument(
        "--as", dest="model", required=True, metavar="MODEL", help="the model's name"
    )
    register.add_argument(
        "--output",
        metavar="KEY",
        help="the output to register, or a path in one, as in outputs/model (default: the output "
        "that looks like a model)",
    )


def _add_logs(verbs: Any) -> None:
    logs = add_job_verb(verbs, "logs", "print a job's log", "--follow", "--rank all")
    logs.add_argument(
        "--follow",
        action="store_true",
        help="keep printing until the job ends, and exit with status 1 unless it completed",
    )
    logs.add_argument(
        "--rank",
        type=_rank,
        default=0,
        metavar="N|all",
        help="the rank whose log to print; all prints every rank's lines with a label (default: 0)",
    )


def _rank(text: str) -> int | str:
    try:
        return text.lower() if text.lower() == "all" else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a rank's number nor all") from None


def _add_cost(verbs: Any) -> None:
    summary = "estimate what a month's jobs on Azure cost"
    examples = ("--stack dev", "--stack dev --month 2026-11")
    cost = add_verb(verbs, "cost", summary, *examples, about=_ABOUT_COST, works="azure")
    cost.add_argument(
        "--month", metavar="YYYY-MM", help="the month, in UTC (default: the current one)"
    )


def _add_actions(verbs: Any, name: str, summary: str, *examples: str, about: str = "") -> Any:
    """Add a verb that has commands of its own, and return what those are added to."""
    verb = add_command(verbs, name, summary, *examples, about=about)
    return verb.add_subparsers(title="actions", dest="action", required=True, metavar="ACTION")


def _add_stack_verbs(verbs: Any) -> None:
    _add_data(verbs)
    _add_image(verbs)
    _add_secret(verbs)
    summary = "check that you can create or use a stack or a workspace"
    add_verb(verbs, "doctor", summary, "--stack dev", about=_ABOUT_DOCTOR, works="azure")
    summary = "find what was changed in Azure outside Pulumi"
    drift = add_verb(verbs, "drift", summary, "--stack dev", about=_ABOUT_DRIFT, works="pulumi")
    drift.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="SETTING",
        help="don't report changes to this setting, such as tags.owner; * matches any text; repeat "
        "it for several",
    )
    _add_verify(verbs)


def _add_data(verbs: Any) -> None:
    examples = ("pack photos packed", "push imagenette --stack dev")
    data = _add_actions(verbs, "data", "pack images, or upload a stack's data assets", *examples)
    push = add_verb(
        data,
        "push",
        "upload the data assets that a stack's config declares",
        "imagenette --stack dev",
        about="`amlstack submit` also uploads what a job needs. This does so ahead of time.",
        works="azure",
    )
    push.add_argument(
        "assets",
        nargs="*",
        metavar="NAME[:VERSION]",
        help="an asset to upload (default: the newest version of every asset)",
    )
    pack = add_verb(
        data,
        "pack",
        "pack labelled images into a few large files",
        "photos packed",
        about="Mounted storage is slow with small files. The built-in jobs read this format.",
        works=None,
    )
    pack.add_argument(
        "source",
        type=Path,
        metavar="SOURCE",
        help="a folder with a subfolder for each class or with a labels.csv, or an archive of one",
    )
    pack.add_argument("target", type=Path, metavar="TARGET", help="a new folder for the result")
    pack.add_argument(
        "--labels",
        type=Path,
        metavar="FILE",
        help="take the labels from this CSV file, with the columns path and label",
    )


def _add_image(verbs: Any) -> None:
    image = _add_actions(verbs, "image", "build a job's container image", "build --stack dev")
    build = add_verb(
        image,
        "build",
        "build a job's container image on this machine",
        "",
        "job.yml --stack dev",
        about="This needs Docker, Podman or buildah. With a stack or a workspace, the image is\n"
        "also pushed to its registry, and later jobs use it without a build in Azure.",
    )
    build.add_argument(
        "job",
        nargs="?",
        default="imagenette",
        metavar="JOB",
        help="the job whose image to build (default: the image of the built-in jobs)",
    )
    add_set(build)
    add_requirements(build)


def _add_secret(verbs: Any) -> None:
    summary, example = "store, list or delete secrets in a key vault", "HF_TOKEN --stack dev"
    secret = _add_actions(verbs, "secret", summary, f"set {example}", about=_ABOUT_SECRET)
    examples = (example, "HF_TOKEN --from-env --stack dev")
    store = add_verb(
        secret, "set", "store a secret", *examples, about=_ABOUT_SECRET_SET, works="azure"
    )
    store.add_argument(
        "--from-env", action="store_true", help="take the value from your shell's variable NAME"
    )
    add_verb(secret, "list", "list the secrets, without their values", "--stack dev", works="azure")
    delete = add_verb(secret, "delete", "delete a secret", example, works="azure")
    for parser in (store, delete):
        parser.add_argument("name", metavar="NAME", help="the secret's name, as --secret gives it")


def _add_verify(verbs: Any) -> None:
    summary = "test a stack or a workspace by running small jobs"
    examples = ("--stack dev", "--stack dev --gpu --only driver --yes")
    verify = add_verb(verbs, "verify", summary, *examples, about=_ABOUT_VERIFY, works="azure")
    verify.add_argument(
        "--compute",
        metavar="NAME",
        help="the cluster to run on (default: the cheapest, preferring one with two CPU nodes)",
    )
    verify.add_argument(
        "--gpu",
        nargs="?",
        const=True,
        default=False,
        metavar="NAME",
        help="also test a GPU cluster: the one named, or else the cheapest",
    )
    verify.add_argument(
        "--only",
        nargs="+",
        action="extend",
        default=[],
        metavar="ASSUMPTION",
        help="run only the jobs that test these assumptions, such as logs or secret (default: all)",
    )
    verify.add_argument(
        "--timeout",
        type=seconds,
        default=7200,
        metavar="SECONDS",
        help="the time limit for all the jobs together (default: 7200)",
    )
    verify.add_argument("-y", "--yes", action="store_true", help="accept the cost without asking")


def _add_setup_verbs(verbs: Any) -> None:
    summary = "write a small project to start from"
    init = add_verb(verbs, "init", summary, "my-project", about=_ABOUT_INIT, works=None)
    init.add_argument(
        "folder", type=Path, metavar="DIR", help="the project's folder, which is made if need be"
    )
    init.add_argument(
        "--github",
        action="store_true",
        help="also write a GitHub Actions workflow, and the Pulumi policy pack that it runs",
    )
    connect = add_verb(
        verbs,
        "connect",
        "save an existing Azure ML workspace under a name",
        "team -g ml-group -w ml-workspace --compute gpu-cluster",
        "team --config config.json",
        "team",
        about=_ABOUT_CONNECT,
        works=None,
    )
    add_workspace_to_connect(connect)
    summary = "print the script that sets up a shell's Tab completion"
    completion = add_command(verbs, "completion", summary, "bash >> ~/.bashrc")
    completion.add_argument(
        "shell", choices=["bash", "fish", "powershell", "zsh"], help="your shell"
    )
