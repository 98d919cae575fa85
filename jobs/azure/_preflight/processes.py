"""Check a job's processes against its nodes' GPUs.

A command may start them itself, through a launcher such as torchrun. The counts are then read from
the launcher's flags, as far as the command and its shell scripts show them.
"""

from infra.catalogue import Hardware
from jobs.findings import Findings
from jobs.plan._command.invocations import filled_command, find_invocations
from jobs.plan._command.launchers import find_launcher, launcher_of
from jobs.plan._command.processes import count_processes
from jobs.plan.planner import Draft
from jobs.spec._script.launch import runs_shell_code

# With these distributions a process uses one GPU. With the others it may use all of its node's.
_ONE_GPU_PER_PROCESS = (None, "pytorch", "mpi")


def check_processes(draft: Draft, size: Hardware, findings: Findings) -> None:
    """Refuse counts of processes that can't work on this size, and warn of idle GPUs."""
    job, where = draft.job, draft.document.where
    at = where("distribution", "process_count_per_instance")
    per_node: int | None = job.layout.trainers_per_node
    # TensorFlow's workers can share a GPU, if each is told to take only part of its memory.
    is_certain = job.layout.distribution != "tensorflow"
    launcher = find_launcher(filled_command(job) or "")
    if runs_shell_code(job) and job.processes_per_node == 1:
        at = where("command")
        per_node = count_processes(job, draft.sources.code or {}, size.gpus).per_node
        typed = launcher.processes_per_node(job.nodes) if launcher else None
        per_node, is_certain = typed or per_node, bool(typed)
    elif launcher:
        if job.processes_per_node > 1:  # That is among the job's objections.
            return
        at, per_node, is_certain = where("command"), launcher.processes_per_node(job.nodes), True
    elif per_node == 1:
        code = draft.sources.code or {}
        counts = {
            found.processes_per_node(job.nodes) if not call.is_conditional else None
            for call in find_invocations(job, code)
            if (found := launcher_of(call, code))
        }
        if counts:
            at, per_node = where("command"), counts.pop() if len(counts) == 1 else None
            is_certain = False
    if not size.gpus or per_node is None:
        return
    if per_node > size.gpus:
        report = findings.refuse_unless_forced if is_certain else findings.warn
        report(
            at,
            f"Each node would run {per_node} processes, but {size.name} has {size.gpus} GPU(s), so "
            f"ranks would share one. Run {size.gpus} on each, or choose a larger cluster.",
        )
    elif per_node < size.gpus and job.layout.distribution in _ONE_GPU_PER_PROCESS:
        findings.warn(
            at,
            f"Each node runs {per_node} process(es) on {size.gpus} GPUs, so some may sit idle. "
            f"Run {size.gpus} on each, or choose a smaller cluster.",
        )
