"""Find the cluster on which a job will run, and say what it will cost there."""

from dataclasses import dataclass

from infra.outputs import ClusterOutput, StackOutputs
from jobs.azure._preflight.own_computes import find_compute
from jobs.spec.job import BaseJob


@dataclass(frozen=True)
class Target:
    """A job's cluster. `logical` is its name in the stack's config, rather than in Azure."""

    logical: str
    cluster: ClusterOutput


def compute_name(job: BaseJob, outputs: StackOutputs) -> str | None:
    """Return the name of the job's cluster, or None if the job is serverless.

    It is empty if the job names no cluster and the stack has no default one. In a team's own
    workspace such a job is serverless, as it is for `az ml`.
    """
    if not job.compute and "instance_type" in job.resources.to_data():
        return None
    name = job.compute.removeprefix("azureml:") if job.compute else outputs.default_cluster or ""
    if job.compute and name == "serverless":
        return None
    if outputs.made_by_pulumi:
        return name
    return find_compute(name, outputs) or name or None


def find_target(job: BaseJob, outputs: StackOutputs) -> Target | None:
    """Return the job's cluster, by its logical name or by the physical one in a printed plan."""
    name = compute_name(job, outputs)
    for logical, cluster in outputs.clusters.items():
        if name in (logical, cluster.name):
            return Target(logical, cluster)
    return None


def describe_cost(job: BaseJob, cluster: ClusterOutput) -> str:
    """Return a sentence with the job's cost for an hour, and the most that its timeout allows."""
    size, nodes = cluster.size, f"{job.nodes} x {cluster.size.name}"
    at_once = max(1, min(job.concurrent_runs, cluster.max_nodes // job.nodes))
    count, timeout = job.nodes * at_once, job.longest_seconds(at_once)
    if job.has_children:
        nodes = f"{at_once} trial(s) at a time on {nodes}"
    if size.usd_per_hour is None:
        return f"{nodes}, whose price isn't known."
    hourly = size.usd_per_hour * count
    if timeout:
        most = f"at most ${hourly * timeout / 3600:.2f} within its timeout"
    else:
        most = "with no limits.timeout to bound it"
    price = f"list price of {size.price_date}" if size.price_date else "undated list price"
    spot = "; spot is usually less" if cluster.priority == "spot" else ""
    return f"{nodes} cost ${hourly:.2f} an hour, {most} ({price}{spot})."
