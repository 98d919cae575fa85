"""The flags that name a job and shape it."""

import argparse
from pathlib import Path
from typing import Any

from jobs.cli import completers, terminal
from jobs.cli._verbs import Parser, seconds
from jobs.findings import Findings
from jobs.shipped import builtin_names

_REPEATABLE: dict[str, Any] = {"action": "append", "default": []}
_KINDS = (
    "a Python or shell script, an Azure ML job file (YAML), a Kedro project's folder or a built-in "
    f"job: {', '.join(builtin_names())}"
)


class _StoreCompute(argparse.Action):
    """Keeps the last --compute, and if the flag is repeated says how to list several clusters."""

    def __call__(
        self,
        parser: Parser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        earlier, findings = namespace.compute, Findings()
        if earlier and values and earlier != values:
            findings.note(
                "--compute",
                f"Only the last one counts, so {values} replaces {earlier}. To try several "
                f"clusters in order, write --compute {earlier},{values}.",
            )
        terminal.report(findings)
        namespace.compute = values


def add_job_to_submit(submit: Parser) -> None:
    """Add the ways to name the one job that `submit` runs, and the flags that shape it."""
    what = submit.add_argument_group("what to run")
    either = what.add_mutually_exclusive_group()
    default = "(default: quickstart, or imagenette on a Pulumi stack)"
    job = either.add_argument("job", nargs="?", metavar="JOB", help=f"{_KINDS} {default}")
    either.add_argument("-f", "--file", metavar="JOB", help="the same as JOB, as `az ml` spells it")
    _add_module_and_command(what)
    completers.complete_with(job, completers.jobs_to_submit)
    _add_job_options(submit)


def add_jobs_to_check(check: Parser) -> None:
    """Add the jobs that `check` validates, and the flags that shape them."""
    what = check.add_argument_group("what to check")
    jobs = what.add_argument("jobs", nargs="*", metavar="JOB", help=_KINDS)
    _add_module_and_command(what)
    completers.complete_with(jobs, completers.jobs_to_submit)
    _add_job_options(check)


def _add_module_and_command(group: Any) -> None:
    """Add the flags that stand in for a job. `parse_arguments` refuses them beside another."""
    group.add_argument(
        "-m", "--module", metavar="MODULE", help="in place of JOB, a module to run with `python -m`"
    )
    group.add_argument(
        "--command", metavar="TEXT", help="in place of JOB, shell code to run once on each node"
    )


def _add_job_options(parser: Parser) -> None:
    _add_settings(parser.add_argument_group("the job's settings"))
    _add_script_flags(
        parser.add_argument_group(
            "for a script, -m or --command",
            "The script's own arguments follow --. Repeat --data or --output for several.",
        )
    )
    _add_variables(parser.add_argument_group("environment variables and secrets (repeatable)"))
    _add_monitor(parser.add_argument_group("jobs that hang"))
    _add_sweep(
        parser.add_argument_group(
            "sweeps",
            "A sweep runs a script, -m, --command or a built-in training job many times,\n"
            "with other values each time. Each of those runs is a trial.",
        )
    )
    kedro = parser.add_argument_group("for a Kedro project, as in `kedro run`")
    kedro.add_argument(
        "--pipeline", metavar="NAME", help="the pipeline to run (default: __default__)"
    )
    kedro.add_argument(
        "--params", metavar="KEY=VALUE,...", help="override the project's parameters", **_REPEATABLE
    )


def _add_settings(group: Any) -> None:
    group.add_argument(
        "--nodes",
        type=int,
        metavar="N",
        help="the number of nodes; the process counts are adjusted to match (default: as in the "
        "job file, or else 1)",
    )
    group.add_argument(
        "--compute",
        action=_StoreCompute,
        metavar="NAME,...",
        help="the cluster on Azure; of several, the first that suits the job and has quota is used "
        "(default: the job file's, or else the stack's default)",
    )
    add_set(group)
    add_requirements(group)


def _add_script_flags(group: Any) -> None:
    group.add_argument(
        "--data",
        metavar="NAME=PATH",
        help="give the job a file, a folder or a data asset; the script gets --NAME and its path "
        "on the node",
        **_REPEATABLE,
    )
    group.add_argument(
        "--output",
        dest="outputs",
        metavar="NAME",
        help="give the job a folder that all nodes share and that survives an eviction, as for "
        "checkpoints; the script gets --NAME and its path",
        **_REPEATABLE,
    )
    group.add_argument(
        "--arg-style",
        choices=["space", "equals", "plain", "hydra"],
        help="how the script takes the values of --data, --output and --sweep: as --NAME VALUE, "
        "--NAME=VALUE, NAME=VALUE or a Hydra override (default: detected from its source)",
    )


def _add_variables(group: Any) -> None:
    group.add_argument(
        "--var",
        dest="variables",
        metavar="NAME[=VALUE]",
        help="set a variable; with NAME alone, its value is taken from your shell",
        **_REPEATABLE,
    )
    group.add_argument(
        "--var-file",
        dest="variable_files",
        metavar="FILE",
        help="set variables from a file of NAME=VALUE lines, such as .env",
        **_REPEATABLE,
    )
    group.add_argument(
        "--secret",
        dest="secrets",
        metavar="NAME",
        help="set a variable whose value isn't stored with the job, and is masked in its logs; a "
        "local job takes it from your shell, and a job on Azure from the key vault (see `amlstack "
        "secret`)",
        **_REPEATABLE,
    )


def _add_monitor(group: Any) -> None:
    group.add_argument(
        "--monitor",
        action=argparse.BooleanOptionalAction,
        help="have the nodes report when and where the job hangs (default: on, except for your own "
        "job file on Azure)",
    )
    group.add_argument(
        "--max-idle",
        type=seconds,
        metavar="SECONDS",
        help="stop the job once no rank has made progress for this long; this turns the monitor on "
        "(default: no limit)",
    )


def _add_sweep(group: Any) -> None:
    group.add_argument(
        "--sweep",
        metavar="NAME=VALUES",
        help="the values to try for the script's --NAME, as in lr=0.1,0.01 or "
        "'lr=loguniform(1e-5,1e-2)'; repeat it for each parameter",
        **_REPEATABLE,
    )
    goal = group.add_mutually_exclusive_group()
    for flag, best in (("--maximize", "highest"), ("--minimize", "lowest")):
        goal.add_argument(
            flag, metavar="METRIC", help=f"the best trial has the {best} value of this metric"
        )
    group.add_argument(
        "--max-trials",
        type=int,
        metavar="N",
        help="run at most N trials (default: every combination if all values are listed, or "
        "else 10)",
    )
    group.add_argument(
        "--max-concurrent-trials",
        type=int,
        metavar="N",
        help="run at most N trials at a time (default: 4)",
    )


def add_set(group: Any) -> None:
    """Add --set to a parser, or to one of its groups."""
    group.add_argument(
        "--set",
        dest="overrides",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="change keys of the job, as in inputs.lr=0.1 limits.timeout=600; the value null "
        "removes a key",
    )


def add_requirements(group: Any) -> None:
    """Add --requirements to a parser, or to one of its groups."""
    group.add_argument(
        "--requirements",
        type=Path,
        metavar="FILE",
        help="Python packages to add to the job's image, from a requirements file, a "
        "pyproject.toml or its lock file; a local job gets them only with --env container "
        "(default for a script: its project's)",
    )
