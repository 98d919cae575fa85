"""The checks that need only the stack's outputs, and so also run in a dry run."""

from infra.outputs import StackOutputs
from jobs.azure._preflight.clusters import Target, compute_name, describe_cost, find_target
from jobs.azure._preflight.gpu_builds import check_gpu_support
from jobs.azure._preflight.own_computes import compute_names, describe_kind
from jobs.azure._preflight.processes import check_processes
from jobs.findings import Findings, suggest
from jobs.plan._checks.objections import find_objections
from jobs.plan._command.invocations import filled_command
from jobs.plan.planner import Draft

_SERVERLESS = "The job is serverless, so its GPUs, quota and cost aren't checked."


def preflight(
    draft: Draft, outputs: StackOutputs, findings: Findings, *, is_current: bool = True
) -> Draft:
    """Check a job against its cluster, and return it with the physical name and its defaults.

    `is_current` is False if `outputs` is a saved description of a team's own workspace, which may
    have gained computes since.
    """
    command, target = filled_command(draft.job), find_target(draft.job, outputs)
    _report_objections(draft, target, findings)
    if target is None:
        name = compute_name(draft.job, outputs)
        if name in outputs.other_computes:
            return _pass_through(draft, str(name), outputs, findings)
        if outputs.made_by_pulumi:
            _report_no_cluster(draft, outputs, findings)
        else:
            _report_no_compute(draft, outputs, findings, is_current=is_current)
        if name and not draft.job.compute:  # The default is gone, and --force mustn't hide that.
            return draft.with_job(compute=f"azureml:{name}")
        # A step that names no compute has to say that it is serverless.
        if draft.step and not draft.job.compute and command is not None:
            return draft.with_job(compute="azureml:serverless")
        return draft
    job, size = draft.job, target.cluster.size
    at = draft.document.where("resources", "instance_count")
    _check_nodes(draft, target.logical, target.cluster.max_nodes, outputs, findings)
    findings.note(
        f"{draft.step} on {target.logical}" if draft.step else target.logical,
        describe_cost(job, target.cluster),
    )
    draft = draft.with_job(compute=f"azureml:{target.cluster.name}")
    if command is None:
        return draft
    check_processes(draft, size, findings)
    if size.gpus:
        check_gpu_support(draft, command, size, findings)
        if job.nodes > 1 and not size.infiniband:
            findings.note(at, f"{size.name} has no InfiniBand, so more nodes may add little speed.")
    _check_spot(draft, target.logical, target.cluster.priority, findings)
    # Azure's 2 GB is too little for data loaders. The size is a limit, and reserves nothing.
    shm_size = job.resources.shm_size or f"{max(2, int(size.memory_gib) // 2)}g"
    return draft.with_job(resources=job.resources.replace(shm_size=shm_size))


def _report_objections(draft: Draft, target: Target | None, findings: Findings) -> None:
    """Report what `check` and a local job warn of, and refuse what surely wastes money."""
    gpus = target.cluster.size.gpus if target else None
    for each in find_objections(draft.job, draft.document, draft.sources, gpus):
        report = findings.refuse_unless_forced if each.is_certain else findings.warn
        report(each.where, each.message)


def _check_nodes(
    draft: Draft, name: str, most: int, outputs: StackOutputs, findings: Findings
) -> None:
    """Refuse more nodes than the cluster may have."""
    if draft.job.nodes <= most:
        return
    more = "raise the cluster's maximum in the studio"
    if outputs.made_by_pulumi:
        more = f"raise clusters.{name}.max_nodes"
    findings.refuse_unless_forced(
        draft.document.where("resources", "instance_count"),
        f"The job needs {draft.job.nodes} nodes, and {name} has at most {most}. Use fewer, or "
        f"{more}.",
    )


def _pass_through(draft: Draft, name: str, outputs: StackOutputs, findings: Findings) -> Draft:
    """Return a job for a compute whose hardware isn't known, after the checks that need none."""
    compute, distribution = outputs.other_computes[name], draft.job.distribution
    message = f"It is {describe_kind(compute)}, so the job's GPUs, quota and cost aren't checked."
    if distribution and distribution.type == "pytorch" and draft.job.layout.trainers_per_node == 1:
        message += (
            " If a node has several GPUs and your code starts no processes of its own, add --set "
            "distribution.process_count_per_instance=N."
        )
    findings.note(f"{draft.step} on {name}" if draft.step else name, message)
    if compute.max_nodes is not None:
        _check_nodes(draft, name, compute.max_nodes, outputs, findings)
    if filled_command(draft.job) is not None:
        _check_spot(draft, name, compute.priority, findings)
    return draft.with_job(compute=f"azureml:{name}")


def _report_no_compute(
    draft: Draft, outputs: StackOutputs, findings: Findings, *, is_current: bool
) -> None:
    """Say why a job has none of the computes of a team's own workspace, and refuse a wrong name."""
    job, where, names = draft.job, draft.document.where("compute"), compute_names(outputs)
    name = compute_name(job, outputs)
    others = f"The workspace has: {', '.join(names)}. {_how_to_choose(draft)}" if names else ""
    if name is None and not job.compute and "instance_type" not in job.resources.to_data():
        message = "The job names no compute, so it is serverless, on a size that Azure chooses."
        findings.note(where, f"{message} {others}".strip())
    elif name is None:
        findings.note(where, _SERVERLESS)
    elif "/" in name:  # as a virtual cluster is named
        findings.note(
            where, "The compute is outside the workspace, so GPUs, quota and cost aren't checked."
        )
    elif name.lower() == "local":
        findings.refuse(where, f"To run locally, name no stack or workspace. {others}".strip())
    else:
        remedy = suggest(name, names, others or "Leave it out, and the job is serverless.")
        if is_current:
            findings.refuse_unless_forced(where, f"The workspace has no compute '{name}'. {remedy}")
        else:
            findings.warn(
                where,
                f"The workspace had no compute '{name}' when it was saved, and a dry run doesn't "
                f"ask Azure. If it is new, run `amlstack connect` again. {remedy}",
            )


def _report_no_cluster(draft: Draft, outputs: StackOutputs, findings: Findings) -> None:
    """Say why the job has no cluster of the stack's, and refuse it unless it is serverless."""
    name, where = compute_name(draft.job, outputs), draft.document.where("compute")
    clusters = f"It has: {', '.join(outputs.clusters) or 'none'}."
    if name is None:
        findings.note(where, _SERVERLESS)
    elif name.lower() == "local":
        findings.refuse(where, f"Leave out --stack to run locally, or name a cluster. {clusters}")
    elif not name:
        findings.refuse_unless_forced(
            where, "The stack has no cluster. Enable one, and run `pulumi up`."
        )
    else:
        remedy = suggest(name, outputs.clusters, f"{clusters} {_how_to_choose(draft)}")
        findings.refuse_unless_forced(where, f"The stack has no cluster '{name}'. {remedy}")


def _how_to_choose(draft: Draft) -> str:
    return "Name one as the step's `compute`." if draft.step else "Choose one with --compute."


def _check_spot(draft: Draft, name: str, priority: str | None, findings: Findings) -> None:
    """Warn if an eviction from spot nodes would lose all of the job's progress."""
    mounted = any(output.is_mounted for output in draft.job.outputs.values())
    if priority == "spot" and not mounted:
        findings.warn(
            draft.document.where("compute"),
            f"{name} has spot nodes, and the job has no mounted output, so an eviction "
            "loses all its progress. Write checkpoints to one.",
        )
