"""Check a job's processes against its nodes' GPUs.

A command may start them itself, through a launcher such as torchrun. The counts are then read from
the launcher's flags, as far as the command's text shows them.
"""

import itertools
import re
from dataclasses import dataclass

from infra.catalogue import Hardware
from jobs.findings import Findings
from jobs.plan._command.shell import simple_commands
from jobs.plan.planner import Draft
from jobs.spec._layout import Layout

_LAUNCHERS = ("accelerate-launch", "deepspeed", "horovodrun", "mpiexec", "mpirun", "torchrun")
_MODULES = ("torch.distributed.launch", "torch.distributed.run")
# The words that may come before a launcher's name.
_PREFIX = re.compile(r"\w+=.*|-\w+|conda|env|exec|nohup|run|time|uv|(.*/)?python[\d.]*", re.DOTALL)
# With these distributions a process uses one GPU. With the others it may use all of its node's.
_ONE_GPU_PER_PROCESS = (None, "pytorch", "mpi")


@dataclass(frozen=True)
class Launcher:
    """A program in a job's command that starts the training processes."""

    name: str
    flags: dict[str, str]  # those before the script's name, spelt with _ in place of -

    def number(self, *names: str) -> int | None:
        """Return the value of the first of these flags that is given a whole number."""
        values = (self.flags.get(name, "") for name in names)
        return next((int(value) for value in values if re.fullmatch(r"\d{1,9}", value)), None)

    @property
    def nodes(self) -> int | None:
        """The number of nodes that it is told of, or None if a variable or a file has it."""
        names = ("nnodes", "num_machines", "num_nodes")
        if self.flags.keys().isdisjoint(names) and self.name in ("torchrun", *_MODULES):
            return 1
        return self.number(*names)

    def processes_per_node(self, nodes: int) -> int | None:
        """Return how many processes it starts on a node, or None if it counts the GPUs itself."""
        per_node = self.number("nproc_per_node", "num_gpus")
        if per_node:
            return per_node
        total = self.number("num_processes", "np", "n")
        return Layout(nodes, launched_processes=total).trainers_per_node if total else total


def check_processes(draft: Draft, command: str, size: Hardware, findings: Findings) -> None:
    """Refuse counts of processes that can't work on this size, and warn of idle GPUs."""
    job, where = draft.job, draft.document.where
    at = where("distribution", "process_count_per_instance")
    per_node: int | None = job.layout.trainers_per_node
    launcher = find_launcher(command)
    if launcher:
        if job.processes_per_node > 1:
            findings.refuse_unless_forced(
                at,
                f"{launcher.name} starts a node's processes itself, and would be started "
                f"{job.processes_per_node} times on each. Set process_count_per_instance to 1.",
            )
            return
        at, per_node = where("command"), launcher.processes_per_node(job.nodes)
        is_told_by_variable = "PET_NNODES" in job.environment_variables
        if launcher.nodes not in (None, job.nodes) and not is_told_by_variable:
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
    elif per_node < size.gpus and job.layout.distribution in _ONE_GPU_PER_PROCESS:
        findings.warn(
            at,
            f"Each node runs {per_node} process(es) on {size.gpus} GPUs, so some may sit idle. "
            f"Run {size.gpus} on each, or choose a smaller cluster.",
        )


def find_launcher(command: str) -> Launcher | None:
    """Return the first launcher that a shell command runs, if it runs any."""
    for words in simple_commands(command):
        program, *arguments = list(itertools.dropwhile(_PREFIX.fullmatch, words)) or [""]
        name = program.rpartition("/")[2]
        if name == "accelerate" and arguments[:1] == ["launch"]:
            return Launcher("accelerate launch", _own_flags(arguments[1:]))
        if name in (*_LAUNCHERS, *_MODULES):
            return Launcher(name, _own_flags(arguments))
    return None


def _own_flags(arguments: list[str]) -> dict[str, str]:
    """Return a launcher's flags, which end where the script or the module is named."""
    flags = {}
    for word, following in itertools.pairwise([*arguments, ""]):
        if word.endswith(".py") or word in ("-m", "--module"):
            break
        if word.startswith("-"):
            name, equals, value = word.lstrip("-").partition("=")
            flags[name.replace("-", "_")] = value if equals else following
    return flags
