"""Tell a job's nodes how many GPUs they should have, so that one without them fails at once."""

import re
from typing import TypeVar

from amlstack_runtime._monitor import settings
from amlstack_runtime._monitor.gpus import VISIBLE_DEVICES, hides_all_gpus
from infra.catalogue import Hardware
from infra.outputs import StackOutputs
from jobs.azure._preflight.clusters import find_target
from jobs.findings import Findings
from jobs.plan.planner import Draft
from jobs.spec._containers import OneJob
from jobs.spec._monitor import is_monitored_on_azure
from jobs.spec._script.launch import LAUNCHER
from jobs.spec.job import BaseJob, CommandJob

J = TypeVar("J", bound=OneJob)

# Azure's list of sizes names no maker, so for a size outside the catalogue its name must tell.
_WHOLE_NVIDIA_GPUS = re.compile(r"(?i)_(T4|A100|H100|H200)_")
_AMD_GPUS = re.compile(r"(?i)_(MI\d+X?|V620|V710)_|NV\d+as_v4")


def with_gpu_count(one: J, outputs: StackOutputs) -> J:
    """Return a draft or a plan with its cluster's number of GPUs, unless the job gives its own.

    Call this just before the job is sent. The stored plan then has only a number that the user
    gave, and a rerun gets that of the cluster as it is by then.
    """
    job, target = one.job, find_target(one.job, outputs)
    if not isinstance(job, CommandJob) or not target or not _checks_its_gpus(job):
        return one
    variables, count = job.environment_variables, _nvidia_gpus(target.cluster.size)
    if not count or settings.GPUS in variables or hides_all_gpus(variables.get(VISIBLE_DEVICES)):
        return one
    return one.with_job(environment_variables=variables | {settings.GPUS: str(count)})


def check_gpu_count(draft: Draft, outputs: StackOutputs, findings: Findings) -> Draft:
    """Refuse a job whose own number of GPUs no node of its cluster has, and return the job."""
    job, target = draft.job, find_target(draft.job, outputs)
    if not isinstance(job, CommandJob) or not _checks_its_gpus(job):
        return draft
    given = job.environment_variables.get(settings.GPUS, "0").strip()
    where = draft.document.where("environment_variables", settings.GPUS)
    if not re.fullmatch(r"[0-9]{1,4}", given):
        findings.refuse(
            where, f"{settings.GPUS} is the number of GPUs that a node must have. Give 0 or more."
        )
    elif target and int(given) > target.cluster.size.gpus:
        size = target.cluster.size
        findings.refuse_unless_forced(
            where,
            f"{settings.GPUS} asks for {given} GPU(s) on each node, and {size.name} has "
            f"{size.gpus}, so the job would fail at its start. Remove the variable, and amlstack "
            "sets it to suit the cluster.",
        )
    return draft


def _checks_its_gpus(job: BaseJob) -> bool:
    """Return whether a job's nodes count their GPUs, as the monitor and a script's launcher do."""
    return is_monitored_on_azure(job) or (isinstance(job, CommandJob) and LAUNCHER in job.command)


def _nvidia_gpus(size: Hardware) -> int:
    """Return how many GPUs nvidia-smi lists on a node of this size, or 0 if that isn't sure."""
    is_nvidia = size.compute_capability or _WHOLE_NVIDIA_GPUS.search(size.name)
    return size.gpus if is_nvidia and not _AMD_GPUS.search(size.name) else 0
