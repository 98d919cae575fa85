"""Report what this machine can't run, and where it runs a job differently from Azure."""

import importlib.util
import sys
from collections.abc import Callable, Collection, Iterable, Mapping

from amlstack_runtime._monitor.settings import MAX_IDLE
from jobs import settings
from jobs.data._models import is_model_type
from jobs.data.assets import AssetVersion
from jobs.findings import Findings
from jobs.image.building import build_context, plain_image
from jobs.local._environments.conda import conda_file_of
from jobs.local._isolation.network import MOST_NODES
from jobs.local._nodes.variables import DISTRIBUTIONS
from jobs.plan._command.values import pasted_text
from jobs.plan.plan import Env
from jobs.plan.planner import Draft
from jobs.plan.references import Reference
from jobs.spec._azure_only import AzureOnlyJob
from jobs.spec.checks import check_parameter_servers
from jobs.spec.job import BaseJob, DataInput, Model, is_remote
from jobs.spec.pipeline import sources_of
from jobs.spec.sweep import SweepJob

Where = Callable[..., str]  # takes a key's path, and returns its place, such as job.yml:3
_AZURE_ONLY_KEYS = {"docker_args", "identity", "path_on_compute", "services", "shm_size"}


def check_size(job: BaseJob, gpus: int, where: Where, findings: Findings) -> None:
    """Refuse a job with too many processes or parameter servers, and warn of too few GPUs."""
    if not check_parameter_servers(job, where, findings.refuse):
        return
    processes, trainers = job.layout.processes, job.layout.trainers_per_node
    gpus_per_node = gpus // job.nodes
    limit = settings.max_local_processes()
    at = where("resources", "instance_count")
    if processes > limit:
        findings.refuse(
            at,
            f"The job has {processes} processes, and a local job may have {limit}. Rehearse on "
            "fewer with --nodes or --set, or raise AMLSTACK_MAX_PROCESSES.",
        )
    elif 0 < gpus < job.nodes:
        findings.warn(
            at,
            f"{job.nodes} nodes can't share {gpus} GPU(s), so the job runs on CPUs. "
            f"Use --nodes {gpus} to run on the GPUs.",
        )
    elif 0 < gpus_per_node < trainers:
        findings.warn(
            at,
            f"Each node has {trainers} processes but {gpus_per_node} GPU(s). Use fewer processes, "
            "or set CUDA_VISIBLE_DEVICES to an empty string to run on CPUs.",
        )


def check_runnable(
    draft: Draft,
    fetchable: Collection[str],
    report: Callable[[str, str], None],
    only_in_azure: Mapping[str, AssetVersion] | None = None,
) -> None:
    """Report each part of a job that only Azure can run or reach.

    `fetchable` names the remote inputs that we can copy to this machine. Such jobs are right for
    Azure, so a dry run passes a `report` that only warns. `only_in_azure` has the declared asset of
    each input whose bytes are in a datastore.
    """
    job, where = draft.job, draft.document.where
    prefix = f"jobs.{draft.step}." if draft.step else ""
    match job:
        case AzureOnlyJob(described=what):
            report(where(), f"This is {what}, which only Azure can run. Submit it with --stack.")
            return
        case SweepJob():
            _check_samplable(job, where, report)
    if job.distribution and job.distribution.type not in DISTRIBUTIONS:
        report(
            where("distribution", "type"),
            f"The local back end can't run the {job.distribution.type} distribution, only "
            f"{', '.join(DISTRIBUTIONS)}. Try one process with --nodes 1 --set distribution=null.",
        )
    if job.code and is_remote(job.code):
        report(where("code"), "The code isn't on this machine. Name a copy with --set code=FOLDER.")
    for name, data in job.data_inputs.items():
        needs_files = pasted_text(data) is None  # Otherwise the command gets only its address.
        will_be_here = name in fetchable or name in sources_of(job)
        if is_remote(data.path) and needs_files and not will_be_here:
            what = "FILE" if data.type == "uri_file" else "FOLDER"
            asset, more = (only_in_azure or {}).get(name), _how_to_register(data)
            if asset:
                what = "FILE" if asset.format == "file" else "FOLDER"
                more = f" {asset} is at {asset.declared.path}, which a job reads only with --stack."
            report(
                where("inputs", name, "path"),
                f"Input '{name}' isn't on this machine. Name a local copy with "
                f"--set {prefix}inputs.{name}.path={what}.{more}",
            )


def _how_to_register(data: DataInput) -> str:
    """Return the sentence that follows the remedy for an input which could be a local model."""
    model = Reference.parse(data.path)
    if not model or model.registry or (data.type and not is_model_type(data.type)):
        return ""
    return f" If it is a model, `amlstack register JOB --as {model.name}` registers it locally."


def _check_samplable(sweep: SweepJob, where: Where, report: Callable[[str, str], None]) -> None:
    """Report a search space or a sampling rule that the local sampler can't draw from."""
    for name, expression in sweep.search_space.items():
        if not all(isinstance(value, str) for value in expression.values):
            report(
                where("search_space", name),
                f"'{name}' is a choice of nested spaces, which only Azure samples. Submit it with "
                "--stack, or sweep each branch by itself.",
            )
    if sweep.sampling_algorithm.rule == "sobol" and not importlib.util.find_spec("scipy"):
        report(where("sampling_algorithm", "rule"), "Locally, sobol needs SciPy. Install it.")


def check_environment(job: BaseJob, env: Env, where: Where, findings: Findings) -> None:
    """Refuse a job that can't run in a container, or note what it runs in instead of one."""
    if env != "container":
        findings.note_once(where("environment"), _environment_note(job, env))
    elif job.layout.distribution == "mpi":
        findings.refuse(
            where("distribution", "type"),
            "--env container can't run the mpi distribution, as one mpirun must start all ranks. "
            "Use --env conda or --env host.",
        )
    elif not build_context(job) and not plain_image(job):
        findings.refuse(
            where("environment"),
            "Only Azure can make this environment's image. For --env container, give an `image` "
            "with no conda file, or a local `build`.",
        )


def _environment_note(job: BaseJob, env: Env) -> str:
    """Return the note that says what a job runs in, in place of its image."""
    on_host = "Locally the job runs in this Python, not in its image."
    if not conda_file_of(job):
        return f"{on_host} It has no conda_file for --env conda." if env == "conda" else on_host
    if env == "conda":
        return "Locally the job runs in its conda environment, but not on its image."
    return f"{on_host} --env conda builds its conda_file."


def check_isolatable(jobs: Iterable[BaseJob], env: Env | None, findings: Findings) -> None:
    """Refuse jobs whose nodes no machine could isolate."""
    if env == "container":
        findings.refuse(
            "--isolate", "It doesn't go with --env container. Use --env host or --env conda."
        )
    if any(job.nodes > MOST_NODES for job in jobs):
        findings.refuse("--isolate", f"It can isolate at most {MOST_NODES} nodes. Lower --nodes.")


def note_differences(
    job: BaseJob, where: Where, findings: Findings, *, is_isolated: bool = False
) -> None:
    """Note each of the job's settings that has no effect locally, or another effect."""
    without_effect = _AZURE_ONLY_KEYS - {"shm_size"} if is_isolated else _AZURE_ONLY_KEYS
    sections: dict[tuple[str, ...], Model] = {(): job, ("resources",): job.resources}
    sections |= {("inputs", name): data for name, data in job.data_inputs.items()}
    for path, section in sections.items():
        for key in sorted(without_effect & section.to_data().keys()):
            findings.note(where(*path, key), f"{key} has no effect locally.")
    if MAX_IDLE in job.environment_variables and sys.platform != "linux":
        findings.note(
            where("environment_variables", MAX_IDLE),
            "It has no effect here, as the monitor that stops a stuck job needs Linux.",
        )
    for name, output in job.outputs.items():
        if output.path:
            findings.note(
                where("outputs", name, "path"),
                f"Locally, output '{name}' goes to the job's named-outputs/{name}.",
            )
