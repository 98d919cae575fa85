"""Count the processes that a job really runs, including those that its launcher starts."""

from typing import NamedTuple

from jobs.plan._command import launchers, programs
from jobs.plan._command.invocations import ACTIVATION, Invocation, find_invocations
from jobs.plan._command.launchers import Launcher, is_python, launcher_of
from jobs.plan._command.script_files import is_shell_script, read_script
from jobs.plan._files.tree import Tree
from jobs.spec._script.launch import runs_shell_code
from jobs.spec.job import BaseJob

_COUNTS = ("nproc_per_node", "num_gpus", "devices", "num_processes")


class Processes(NamedTuple):
    """The processes that train. A count is None if it shows only once the job runs."""

    nodes: int
    gpus: int  # on each node
    per_node: int | None
    total: int | None
    launcher: str | None = None  # the program that starts them, unless Azure does


def count_processes(job: BaseJob, code: Tree, gpus: int) -> Processes:
    """Return the processes of a job whose nodes each have this many GPUs."""
    calls = find_invocations(job, code, gpus)
    found = [launcher for call in calls if (launcher := launcher_of(call, code))]
    if not found:
        is_once_a_node = runs_shell_code(job) and job.processes_per_node == 1
        if is_once_a_node and any(may_hide_a_launcher(call, code) for call in calls):
            return Processes(job.nodes, gpus, None, None)
        return Processes(job.nodes, gpus, job.layout.trainers_per_node, job.layout.world_size)
    counts = {_per_node(launcher, job.nodes, gpus) for launcher in found}
    is_sure = len(counts) == 1 and job.processes_per_node == 1
    per_node = counts.pop() if is_sure else None
    return Processes(job.nodes, gpus, per_node, per_node and per_node * job.nodes, found[0].name)


def may_hide_a_launcher(call: Invocation, code: Tree) -> bool:
    """Return whether a program, such as `make`, may start others that we can't see."""
    program, at = call.program, programs.program_position(call.words)
    if is_python(program) or program.endswith(".py") or programs.is_utility(program):
        return False
    if program in ("source", ".", "eval"):
        return call.path_of("".join(call.words[at + 1 : at + 2])) not in code and not (
            ACTIVATION.search(" ".join(call.words))
        )
    if programs.is_shell(program):
        given = programs.read_shell_options(call.words, at + 1)
        return not given.code and read_script(code, call.path_of(given.file or "")) is None
    content = read_script(code, call.path_of(program)) if "/" in program else None
    return not (content and is_shell_script(content))


def _per_node(launcher: Launcher, nodes: int, gpus: int) -> int | None:
    number = launcher.processes_per_node(nodes)
    given = next((launcher.flags[name] for name in _COUNTS if launcher.has(name)), None)
    if number or not launcher.is_complete:
        return number
    if given is None and launcher.name in (*launchers.TORCH, *launchers.FABRIC):
        return 1
    takes_all = launcher.name in launchers.DEEPSPEED and not launcher.has("include", "exclude")
    return (gpus or None) if given in ("gpu", "auto") or (given is None and takes_all) else None
