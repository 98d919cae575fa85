"""What the stack's outputs alone can tell about a job: its cluster, its layout and its cost."""

from dataclasses import dataclass

from infra.catalogue import Hardware
from infra.outputs import ClusterOutput, StackOutputs
from jobs.azure._preflight.gpu_builds import check_gpu_support, check_layered_torch
from jobs.azure._preflight.launchers import find_launcher
from jobs.findings import Findings, suggest
from jobs.plan._command.values import pasted_text
from jobs.plan.planner import Draft
from jobs.spec import expressions
from jobs.spec._azure_only import AzureOnlyJob
from jobs.spec.job import BaseJob, CommandJob

MAX_CONTEXT_FILES, MAX_CONTEXT_BYTES = 100, 10**6
# Frameworks that use all of a node's GPUs from one process are welcome to.
_PER_PROCESS = ("pytorch", "mpi")


@dataclass(frozen=True)
class Target:
    logical: str
    cluster: ClusterOutput


def compute_name(job: BaseJob, outputs: StackOutputs) -> str | None:
    """None for serverless compute."""
    if job.compute:
        name = job.compute.removeprefix("azureml:")
        return None if name == "serverless" else name
    return None if "instance_type" in job.resources.to_data() else outputs.default_cluster or ""


def find_target(job: BaseJob, outputs: StackOutputs) -> Target | None:
    """By its logical name, or by the physical one that a printed plan has."""
    name = compute_name(job, outputs)
    found = (
        Target(key, each) for key, each in outputs.clusters.items() if name in (key, each.name)
    )
    return next(found, None)


def preflight(draft: Draft, outputs: StackOutputs, findings: Findings) -> Draft:
    """The job with its physical cluster and its defaults."""
    _check_build_context(draft, findings)
    check_layered_torch(draft, findings)
    target = find_target(draft.job, outputs)
    if target is None:
        _report_no_cluster(draft, outputs, findings)
        needs_a_name = (
            draft.step and not draft.job.compute and not isinstance(draft.job, AzureOnlyJob)
        )
        return draft.with_job(compute="azureml:serverless") if needs_a_name else draft
    job, size = draft.job, target.cluster.size
    at = draft.document.where("resources", "instance_count")
    if job.nodes > target.cluster.max_nodes:
        findings.refuse_unless_forced(
            at,
            f"The job needs {job.nodes} nodes, and {target.logical} has at most "
            f"{target.cluster.max_nodes}. Use fewer, or raise clusters.{target.logical}.max_nodes.",
        )
    findings.note(
        f"{draft.step} on {target.logical}" if draft.step else target.logical,
        describe_cost(job, target.cluster),
    )
    draft = draft.with_job(compute=f"azureml:{target.cluster.name}")
    if not isinstance(job, CommandJob):
        return draft
    command = _filled_command(job)
    _check_layout(draft, command, size, findings)
    if size.gpus:
        check_gpu_support(draft, command, size, findings)
        if job.nodes > 1 and not size.infiniband:
            findings.note(at, f"{size.name} has no InfiniBand, so more nodes may add little speed.")
    _check_spot(draft, target, findings)
    # Azure's 2 GB is too little for data loaders. It is a limit, and reserves nothing.
    shm_size = job.resources.shm_size or f"{max(2, int(size.memory_gib) // 2)}g"
    return draft.with_job(resources=job.resources.replace(shm_size=shm_size))


def describe_cost(job: BaseJob, cluster: ClusterOutput) -> str:
    size, nodes = cluster.size, f"{job.nodes} x {cluster.size.name}"
    at_once = max(1, min(job.concurrent_runs, cluster.max_nodes // job.nodes))
    count, timeout = job.nodes * at_once, job.longest_seconds(at_once)
    if job.has_children:
        nodes = f"{at_once} trial(s) at a time on {nodes}"
    if size.usd_per_hour is None:
        return f"{nodes}, whose price isn't known."
    hourly = size.usd_per_hour * count
    most = (
        f"at most ${hourly * timeout / 3600:.2f} within its timeout"
        if timeout
        else "with no limits.timeout to bound it"
    )
    price = f"list price of {size.price_date}" if size.price_date else "undated list price"
    spot = "; spot is usually less" if cluster.priority == "spot" else ""
    return f"{nodes} cost ${hourly:.2f} an hour, {most} ({price}{spot})."


def _report_no_cluster(draft: Draft, outputs: StackOutputs, findings: Findings) -> None:
    name, where = compute_name(draft.job, outputs), draft.document.where("compute")
    clusters = f"It has: {', '.join(outputs.clusters) or 'none'}."
    if name is None:
        findings.note(where, "The job is serverless, so its layout, quota and cost aren't checked.")
    elif name.lower() == "local":
        findings.refuse(where, f"Leave out --stack to run locally, or name a cluster. {clusters}")
    elif not name:
        findings.refuse_unless_forced(
            where, "The stack has no cluster. Enable one, and run `pulumi up`."
        )
    else:
        choose = "Name one there." if draft.step else "Choose one with --compute."
        remedy = suggest(name, outputs.clusters, f"{clusters} {choose}")
        findings.refuse_unless_forced(where, f"The stack has no cluster '{name}'. {remedy}")


def _filled_command(job: CommandJob) -> str:
    def fill(slot: expressions.Slot) -> str:
        text = pasted_text(job.inputs.get(slot.name)) if slot.section == "inputs" else None
        return "PATH" if text is None else text

    return expressions.substitute(job.command, fill)


def _check_layout(draft: Draft, command: str, size: Hardware, findings: Findings) -> None:
    job, where = draft.job, draft.document.where
    at = where("distribution", "process_count_per_instance")
    per_node: int | None = job.layout.trainers_per_node
    if launcher := find_launcher(command):
        if job.processes_per_node > 1:
            findings.refuse_unless_forced(
                at,
                f"{launcher.name} starts a node's processes itself, and would be started "
                f"{job.processes_per_node} times on each. Set process_count_per_instance to 1.",
            )
            return
        at, per_node = where("command"), launcher.processes_per_node(job.nodes)
        if (
            launcher.nodes not in (None, job.nodes)
            and "PET_NNODES" not in job.environment_variables
        ):
            findings.refuse_unless_forced(
                at,
                f"{launcher.name} is told of {launcher.nodes} node(s), but the job has "
                f"{job.nodes}. Give it ${{{{inputs.num_machines}}}}, which follows --nodes.",
            )
    if not size.gpus or per_node is None:
        return
    if per_node > size.gpus:
        # TensorFlow's workers can share a GPU, if each is told to take only part of its memory.
        may_share = job.layout.distribution == "tensorflow" and not launcher
        report = findings.warn if may_share else findings.refuse_unless_forced
        report(
            at,
            f"Each node would run {per_node} processes, but {size.name} has {size.gpus} GPU(s), so "
            f"ranks would share one. Run {size.gpus} on each, or choose a larger cluster.",
        )
    elif per_node < size.gpus and (not job.distribution or job.distribution.type in _PER_PROCESS):
        findings.warn(
            at,
            f"Each node runs {per_node} process(es) on {size.gpus} GPUs, so some may sit idle. "
            f"Run {size.gpus} on each, or choose a smaller cluster.",
        )


def _check_spot(draft: Draft, target: Target, findings: Findings) -> None:
    mounted = any(output.is_mounted for output in draft.job.outputs.values())
    if target.cluster.priority == "spot" and not mounted:
        findings.warn(
            draft.document.where("compute"),
            f"{target.logical} has spot nodes, and the job has no mounted output, so an eviction "
            "loses all its progress. Write checkpoints to one.",
        )


def _check_build_context(draft: Draft, findings: Findings) -> None:
    files = draft.sources.environment or {}
    size = sum(file.stat().st_size for file in files.values())
    if len(files) > MAX_CONTEXT_FILES or size > MAX_CONTEXT_BYTES:
        findings.refuse_unless_forced(
            draft.document.where("environment"),
            f"The build context has {len(files)} files and {size / 1e6:.1f} MB, and Azure builds "
            f"up to {MAX_CONTEXT_FILES} files and 1 MB. Keep code and data out of it.",
        )
