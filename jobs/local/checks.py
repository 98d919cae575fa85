"""What this machine can't run, and where it runs a job differently from Azure."""

from collections.abc import Callable, Container

from jobs import settings
from jobs.findings import Findings
from jobs.image.building import build_context, plain_image
from jobs.plan.command import pasted_text
from jobs.plan.counts import world_size
from jobs.spec.job import Job, Part, is_remote

Where = Callable[..., str]  # from a key's path to its place
_AZURE_ONLY = {"docker_args", "identity", "path_on_compute", "services", "shm_size"}


def check_size(job: Job, gpus: int, where: Where, findings: Findings) -> None:
    processes, limit = world_size(job), settings.max_local_processes()
    at = where("resources", "instance_count")
    if processes > limit:
        findings.refuse(
            at,
            f"The job has {processes} processes, and a local one may have {limit}. Rehearse on "
            "fewer with --nodes or --set, or raise AMLSTACK_MAX_PROCESSES.",
        )
    elif 0 < gpus < job.nodes:
        findings.warn(
            at,
            f"{job.nodes} nodes can't share {gpus} GPU(s), so the job runs on CPUs. "
            f"Use --nodes {gpus} to run on the GPUs.",
        )
    elif 0 < gpus // job.nodes < processes // job.nodes:
        findings.warn(
            at,
            f"Each node has {processes // job.nodes} processes but {gpus // job.nodes} GPU(s). Use "
            "fewer processes, or set CUDA_VISIBLE_DEVICES to an empty string to run on CPUs.",
        )


def check_runnable(
    job: Job, fetchable: Container[str], where: Where, report: Callable[[str, str], None]
) -> None:
    """These jobs are right for Azure, so a dry run reports them and goes on."""
    if job.distribution and job.distribution.type != "pytorch":
        report(
            where("distribution", "type"),
            f"The local back end can't run the {job.distribution.type} distribution, only "
            "pytorch. Try one process with --nodes 1 --set distribution=null.",
        )
    if job.code and is_remote(job.code):
        report(where("code"), "The code isn't on this machine. Name a copy with --set code=FOLDER.")
    for name, data in job.data_inputs.items():
        if is_remote(data.path) and pasted_text(data) is None and name not in fetchable:
            report(
                where("inputs", name, "path"),
                f"Input '{name}' isn't on this machine. Name a local copy with "
                f"--set inputs.{name}.path={'FILE' if data.type == 'uri_file' else 'FOLDER'}.",
            )


def check_environment(job: Job, where: Where, findings: Findings, *, in_container: bool) -> None:
    if not in_container:
        findings.note(
            where("environment"), "Locally the job runs in this Python, not in its image."
        )
    elif not build_context(job) and not plain_image(job):
        findings.refuse(
            where("environment"),
            "Only Azure can make this environment's image. For --env container, give an `image` "
            "with no conda file, or a local `build`.",
        )


def note_differences(job: Job, where: Where, findings: Findings) -> None:
    parts: dict[tuple[str, ...], Part] = {(): job, ("resources",): job.resources}
    parts |= {("inputs", name): data for name, data in job.data_inputs.items()}
    for path, part in parts.items():
        for key in sorted(_AZURE_ONLY & part.to_data().keys()):
            findings.note(where(*path, key), f"{key} has no effect locally.")
    for name, output in job.outputs.items():
        if output.path:
            findings.note(
                where("outputs", name, "path"),
                f"Locally, output '{name}' goes to the job's named-outputs/{name}.",
            )
