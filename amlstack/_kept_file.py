"""Add comments on the number of processes to the job file that `--dry-run` prints for a script.

That file sets no count, so that it suits any cluster. Without the comments, a reader would take it
to run one process on each node.
"""

import re

from jobs.plan._command.processes import Processes
from jobs.plan.counts import starts_once_for_each_gpu
from jobs.plan.plan import AnyPlan

_DISTRIBUTION = re.compile(r"(?m)^((?:  )?)distribution:\n")  # A sweep has it under `trial`.


def with_processes_stated(text: str, kept: AnyPlan, processes: Processes | None, stack: str) -> str:
    """Return a job file's text with comments on its processes, at its top and its distribution."""
    if not processes:
        return text
    job = kept.all_jobs[None].job
    who = "each trial" if job.has_children else "it"
    place = "On this machine" if stack == "local" else f"On the stack {stack}"
    nodes = f"{processes.nodes} node(s)" + f" with {processes.gpus} GPU(s)" * bool(processes.gpus)
    if processes.total:
        count = f"{processes.total} process(es): {processes.per_node} on each of {nodes}"
        count += f", started by {processes.launcher}" * bool(processes.launcher)
    else:
        count = (
            f"on {nodes}, with as many processes as {processes.launcher or 'its command'} starts"
        )
    remarks = []
    distribution = job.distribution
    if distribution and not distribution.process_count_per_instance:
        if starts_once_for_each_gpu(job):
            remarks = [
                f"process_count_per_instance: {processes.per_node}",
                "If this is unset, amlstack starts a process for each GPU, but az ml only one.",
            ]
        else:
            remarks = ["The command starts once on each node."]

    def with_remarks(match: re.Match[str]) -> str:
        return match[0] + "".join(f"{match[1]}  # {remark}\n" for remark in remarks)

    return f"# {place}, {who} runs {count}.\n{_DISTRIBUTION.sub(with_remarks, text, count=1)}"
