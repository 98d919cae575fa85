"""Keep the counts that follow from the number of nodes in step with it.

A job that starts a launcher on each node tells it the size of the job through the inputs
`num_machines` and `num_processes`.
"""

from jobs.findings import Findings, refusal
from jobs.plan.plan import AnyPlan, Plan
from jobs.spec.job import Job
from jobs.spec.load import LoadedJob
from jobs.spec.script import launches_a_script

MACHINES, PROCESSES = "num_machines", "num_processes"


def follow_node_count(loaded: LoadedJob, gpus_per_node: int, findings: Findings) -> Job:
    job, document = loaded.job, loaded.document
    nodes_changed = document.place("resources", "instance_count").overridden

    def follows(*path: str) -> bool:
        return nodes_changed and not document.place(*path).overridden

    distribution = job.distribution
    if distribution and distribution.worker_count and follows("distribution", "worker_count"):
        job = job.replace(distribution=distribution.replace(worker_count=job.nodes))
    elif (
        distribution and gpus_per_node and launches_a_script(job) and distribution.type == "pytorch"
    ):
        per_node = distribution.process_count_per_instance or gpus_per_node
        job = job.replace(distribution=distribution.replace(process_count_per_instance=per_node))

    machines, processes = _count(job, MACHINES), _count(job, PROCESSES)
    if machines is None:
        return job
    if machines != job.nodes and not follows("inputs", MACHINES):
        findings.object_to(
            document.where("inputs", MACHINES),
            f"inputs.{MACHINES} is {machines}, but the job has {job.nodes} nodes. "
            "Set the count with --nodes, which changes both.",
        )
        return job
    inputs = job.inputs | {MACHINES: str(job.nodes)}
    if processes is None:
        return job.replace(inputs=inputs)

    if not document.place("inputs", PROCESSES).overridden:
        if job.processes_per_node > 1:
            processes = job.nodes * job.processes_per_node
        elif loaded.builtin:
            processes = job.nodes * max(1, gpus_per_node)
        elif nodes_changed and machines:
            processes = job.nodes * max(1, processes // machines)
    if processes < job.nodes or processes % job.nodes:
        findings.object_to(
            document.where("inputs", PROCESSES),
            f"inputs.{PROCESSES} is {processes}, which {job.nodes} nodes can't share evenly. "
            f"It counts the processes of all nodes, so make it a multiple of {job.nodes}.",
        )
    return job.replace(inputs=inputs | {PROCESSES: str(processes)})


def on_nodes(plan: AnyPlan, nodes: int | None) -> AnyPlan:
    """With its distributed parts on another number of nodes, and as many processes on each."""
    if nodes is None:
        return plan
    if nodes < 1 or (nodes > 1 and not any(part.job.distribution for part in plan.parts.values())):
        raise refusal("--nodes", "Give 1 or more, and more only for a job with a distribution.")
    return plan.map(
        lambda _, part: (
            Plan(_resized(part.job, nodes), part.versions) if part.job.distribution else part
        )
    )


def _resized(job: Job, nodes: int) -> Job:
    counts = {MACHINES: nodes, PROCESSES: nodes * (world_size(job) // job.nodes)}
    declared = [name for name in counts if _count(job, MACHINES) and _count(job, name)]
    distribution = job.distribution
    if distribution and distribution.worker_count:
        distribution = distribution.replace(worker_count=nodes)
    return job.replace(
        resources=job.resources.replace(instance_count=nodes),
        distribution=distribution,
        inputs=job.inputs | {name: str(counts[name]) for name in declared},
    )


def world_size(job: Job) -> int:
    """All the job's processes, with those that a launcher starts."""
    launched = _count(job, PROCESSES) if _count(job, MACHINES) else None
    return max(job.nodes * job.processes_per_node, launched or 0)


def _count(job: Job, name: str) -> int | None:
    text = job.inputs.get(name)
    is_count = isinstance(text, str) and text.removeprefix("-").isdecimal() and len(text) < 20
    return int(str(text)) if is_count else None
