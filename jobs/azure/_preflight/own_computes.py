"""The computes of a team's own workspace, among them those whose hardware we don't know.

A job goes to any of them as `az ml job create` would send it, with whatever checks are possible.
"""

from infra.outputs import OtherCompute, StackOutputs
from jobs.findings import Findings
from jobs.stacks._address import Address

_KINDS = {
    "AmlCompute": "a cluster whose settings can't be read",
    "ComputeInstance": "a compute instance",
    "Kubernetes": "an attached Kubernetes cluster",
    "VirtualMachine": "an attached virtual machine",
}


def compute_names(outputs: StackOutputs) -> list[str]:
    """Return the names of all the computes, with the clusters first."""
    others = outputs.other_computes
    return [*outputs.clusters, *sorted(others, key=lambda name: not others[name].size_name)]


def find_compute(name: str, outputs: StackOutputs) -> str | None:
    """Return the compute that a name or a resource's id means. Azure ignores letter case."""
    prefix = f"{Address.of(outputs).resource_id}/computes/"
    wanted = name.lower().removeprefix(prefix.lower())
    return next((each for each in compute_names(outputs) if each.lower() == wanted), None)


def describe_kind(compute: OtherCompute) -> str:
    """Return what a compute is, as in "a compute instance"."""
    if compute.size_name:
        return f"a cluster of {compute.size_name}, whose hardware isn't known"
    return _KINDS.get(compute.type, f"an attached compute of the type {compute.type}")


def describe_computes(outputs: StackOutputs) -> dict[str, str]:
    """Return a line about each compute, by its name."""

    def describe(name: str) -> str:
        if name in outputs.clusters:
            cluster = outputs.clusters[name]
            size = cluster.size
            has = f"{size.gpus} GPU(s)" if size.gpus else f"{size.vcpus} cores"
            return f"up to {cluster.max_nodes} {cluster.priority} {size.name}, each with {has}"
        other = outputs.other_computes[name]
        if other.size_name:
            return f"up to {other.max_nodes} {other.priority} {other.size_name}"
        return describe_kind(other)

    return {name: describe(name) for name in compute_names(outputs)}


def note_unknown_sizes(outputs: StackOutputs, findings: Findings) -> None:
    """Say which clusters get only a part of the preflight, and how they can get all of it."""
    unknown = [name for name, each in outputs.other_computes.items() if each.size_name]
    if unknown:
        findings.note(
            ", ".join(unknown),
            "A job on this cluster can run, but its GPUs, quota and cost aren't checked, as the VM "
            "size isn't in amlstack's catalogue and Azure didn't describe it. Listing Azure's "
            "sizes may need Reader on the subscription. If you use the cluster, ask someone who "
            "has it to run `amlstack connect`, and to commit the file that it writes.",
        )
