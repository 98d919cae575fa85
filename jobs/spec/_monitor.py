"""Which jobs have the monitor, and the command that starts it.

A plan holds only the monitor's variables. A script's launcher starts the monitor by itself, and
before any other command a back end puts the start at the last moment.
"""

import math
import re
import shlex
from collections.abc import Sequence
from typing import TypeVar

from amlstack_runtime._monitor import settings
from jobs.findings import Findings
from jobs.spec._containers import OneJob
from jobs.spec._script.launch import LAUNCHER
from jobs.spec._variables import Variable, set_variables
from jobs.spec.document import Document
from jobs.spec.job import BaseJob, CommandJob, is_remote

J = TypeVar("J", bound=OneJob)
START_SCRIPT = "amlstack_runtime/_monitor/start.py"
# In an image with no Python, `true` stands in for it, and the job runs without a monitor.
_PYTHON = '"$(command -v python3 || command -v python || echo true)" -I -S'


def start_code(script: str = START_SCRIPT, arguments: Sequence[str] = ()) -> str:
    """Return the shell code that starts the monitor for the commands that follow it."""
    words = " ".join([shlex.quote(script), "$$", *map(shlex.quote, arguments)])
    return f'eval "$({_PYTHON} {words})"; '


def is_monitored_on_azure(job: BaseJob) -> bool:
    """Return whether a job's nodes start the monitor, which a script's do by default."""
    if not isinstance(job, CommandJob):
        return False
    default = "on" if LAUNCHER in job.command else "off"
    return job.environment_variables.get(settings.SWITCH, default) == "on"


def with_start(one: J) -> J:
    """Return a draft or a plan for Azure whose command starts the monitor, if it is to have one."""
    job = one.job
    if isinstance(job, CommandJob) and is_monitored_on_azure(job) and LAUNCHER not in job.command:
        return one.with_job(command=start_code() + job.command)
    return one


def without_start(command: str) -> str:
    """Return the job's own command from one that a dry run has printed, and any other as it is."""
    return command.removeprefix(start_code())


def set_monitor_variables(
    documents: Sequence[Document],
    monitor: bool | None,
    max_idle: float | None,
    findings: Findings,
    *,
    builtin: bool,
) -> None:
    """Turn `--monitor` and `--max-idle` into variables of a job, or of each step with a command."""
    takers = [each for each in documents if each.get("command")]
    flag = "--max-idle" if max_idle is not None else "--monitor" if monitor else "--no-monitor"
    if monitor is False and max_idle is not None:
        findings.refuse(
            flag,
            "This flag needs the monitor, which is what stops an idle job. Leave out --no-monitor.",
        )
    elif not takers and (monitor or max_idle is not None):
        findings.refuse(flag, "This flag is for a job that has a command. Remove it.")
    elif len(takers) < len(documents) and (monitor or max_idle is not None):
        findings.note(flag, "This flag applies only to the steps that have a command.")
    for document in takers:
        given = {}
        if max_idle is not None:
            given[settings.MAX_IDLE] = Variable(f"{max_idle:.10g}", flag)
        has_limit = given or document.get("environment_variables", settings.MAX_IDLE) is not None
        has_switch = document.get("environment_variables", settings.SWITCH) is not None
        if monitor is not None or given or ((builtin or has_limit) and not has_switch):
            given[settings.SWITCH] = Variable("off" if monitor is False else "on", flag)
        set_variables([document], given, findings)


def check_monitor_variables(job: BaseJob, document: Document, findings: Findings) -> None:
    """Refuse a value that the monitor couldn't use, and a monitor that couldn't reach the node."""
    variables = job.environment_variables if isinstance(job, CommandJob) else {}

    def refuse(name: str, message: str) -> None:
        findings.refuse(document.where("environment_variables", name), message)

    if variables.get(settings.SWITCH, "on") not in ("on", "off"):
        refuse(settings.SWITCH, f'Give {settings.SWITCH} as "on" or "off", in quotes.')
    for name in sorted(variables.keys() & {settings.MAX_IDLE, settings.WARN_IDLE}):
        is_number = re.fullmatch(r"[0-9]+(\.[0-9]+)?(e\+?[0-9]+)?", variables[name])
        if not is_number or not settings.SHORTEST_IDLE_SECONDS <= float(variables[name]) < math.inf:
            refuse(name, f"Give a number of seconds, at least {settings.SHORTEST_IDLE_SECONDS}.")
    if variables.get(settings.SWITCH) == "off" and settings.MAX_IDLE in variables:
        refuse(
            settings.MAX_IDLE,
            f"{settings.MAX_IDLE} needs the monitor, which is off. Turn it on with --monitor, or "
            "remove this variable.",
        )
    if variables.get(settings.SWITCH) == "on" and job.code and is_remote(job.code):
        refuse(
            settings.SWITCH,
            "A monitored job needs local code, as the monitor travels in its snapshot. Check the "
            "code out, and set `code` to that folder.",
        )
