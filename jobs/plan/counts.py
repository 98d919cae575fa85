"""Keep the counts that follow from the number of nodes in step with it.

A job that starts a launcher on each node tells it the size of the job through the inputs
`num_machines` and `num_processes`.
"""

from dataclasses import replace

from pydantic import ValidationError

from jobs.findings import Findings, refusal
from jobs.plan.plan import AnyPlan, Plan
from jobs.spec._fields import Distribution, Resources
from jobs.spec._layout import MACHINES, PROCESSES
from jobs.spec._script.launch import runs_shell_code
from jobs.spec.job import BaseJob, CommandJob
from jobs.spec.load import LoadedJob
from jobs.spec.script import launches_a_script


def follow_node_count(loaded: LoadedJob, gpus_per_node: int, findings: Findings) -> CommandJob:
    """Return the job with its process and worker counts adjusted to its number of nodes.

    A count that the user set on the command line stays, and is refused if it doesn't fit.
    """
    job, document = loaded.job, loaded.document
    assert isinstance(job, CommandJob)
    nodes_place = document.place("resources", "instance_count")
    nodes_changed = nodes_place.overridden

    def follows(*path: str) -> bool:
        """Return whether a flag changed the number of nodes, and none set this key."""
        return nodes_changed and not document.place(*path).overridden

    distribution = job.distribution
    if distribution and distribution.worker_count and follows("distribution", "worker_count"):
        worker_count = _worker_count(job, nodes_in_file=nodes_place.replaced)
        job = job.replace(distribution=distribution.replace(worker_count=worker_count))
    elif distribution and gpus_per_node and starts_once_for_each_gpu(job):
        per_node = distribution.process_count_per_instance or gpus_per_node
        job = job.replace(distribution=distribution.replace(process_count_per_instance=per_node))

    machines, processes = job.count_input(MACHINES), job.count_input(PROCESSES)
    if machines is None:
        return job
    if machines != job.nodes and not follows("inputs", MACHINES):
        findings.refuse_unless_forced(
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
            processes = job.layout.workers
        elif loaded.builtin:
            processes = job.nodes * max(1, gpus_per_node)
        elif nodes_changed and machines:
            processes = job.nodes * max(1, processes // machines)
    if processes < job.nodes or processes % job.nodes:
        findings.refuse_unless_forced(
            document.where("inputs", PROCESSES),
            f"inputs.{PROCESSES} is {processes}, which {job.nodes} nodes can't share evenly. "
            f"It counts the processes of all nodes, so make it a multiple of {job.nodes}.",
        )
    return job.replace(inputs=inputs | {PROCESSES: str(processes)})


def starts_once_for_each_gpu(job: BaseJob) -> bool:
    """Return whether a job's command is started for each GPU, unless the job gives a count."""
    is_python = launches_a_script(job) and not runs_shell_code(job)
    return is_python and job.layout.distribution == "pytorch"


def on_nodes(plan: AnyPlan, nodes: int | None) -> AnyPlan:
    """Return the plan with each distributed job on this many nodes, at the same count per node."""
    if nodes is None:
        return plan
    is_distributed = any(each.job.distribution for each in plan.all_jobs.values())
    if nodes < 1 or (nodes > 1 and not is_distributed):
        raise refusal("--nodes", "Give 1 or more, and more only for a job with a distribution.")
    return plan.map_jobs(lambda _, each: _resized(each, nodes))


def with_explicit_counts(plan: AnyPlan) -> AnyPlan:
    """Return the plan with the number of processes stated in each distribution.

    Microsoft's examples all state it, and then nothing rests on Azure's default. A stored plan
    leaves the count unset, so that it follows the GPUs of whichever cluster runs it next.
    """

    def stated(job: BaseJob) -> Distribution | None:
        distribution = job.distribution
        if not distribution or distribution.type == "ray":
            return distribution
        if distribution.type == "tensorflow":
            return distribution.replace(worker_count=job.layout.workers)
        return distribution.replace(process_count_per_instance=job.processes_per_node)

    return plan.map_jobs(lambda _, each: each.with_job(distribution=stated(each.job)))


def _resized(plan: Plan, nodes: int) -> Plan:
    """Return one job's plan on this many nodes, or unchanged if it has no distribution."""
    job = plan.job
    if not job.distribution:
        return plan
    layout = job.layout.on_nodes(nodes)
    counts = {MACHINES: nodes} if job.count_input(MACHINES) else {}
    if layout.launched_processes:
        counts[PROCESSES] = layout.launched_processes
    distribution = job.distribution
    if layout.worker_count:
        distribution = distribution.replace(worker_count=layout.worker_count)
    return plan.with_job(
        resources=job.resources.replace(instance_count=nodes),
        distribution=distribution,
        inputs=job.inputs | {name: str(count) for name, count in counts.items()},
    )


def _worker_count(job: CommandJob, nodes_in_file: object) -> int | None:
    """Return the job's `worker_count`, scaled from the file's number of nodes to the job's.

    A file that gives no valid `instance_count` states no share for a node, so each gets one worker.
    """
    try:
        nodes = Resources.model_validate({"instance_count": nodes_in_file or 0}).instance_count
    except ValidationError:
        return job.nodes
    return replace(job.layout, nodes=nodes).on_nodes(job.nodes).worker_count
