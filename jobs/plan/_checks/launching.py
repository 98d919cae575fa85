"""Find where a command starts its processes so that those of several nodes would never meet.

A rehearsal often hides this, since all its nodes are `localhost`.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from jobs.plan._command import launchers
from jobs.plan._command.invocations import (
    OWN_HOST,
    UNKNOWN,
    Invocation,
    filled_command,
    find_invocations,
)
from jobs.plan._command.launchers import Launcher, find_launcher, is_python, launcher_of
from jobs.plan._files.tree import Tree
from jobs.spec._script.launch import LAUNCHER_MODULE, runs_shell_code
from jobs.spec.job import BaseJob

_OWN_NODE = re.compile(rf"(localhost|127(\.\d+){{3}}|0\.0\.0\.0|\[?::1\]?|{OWN_HOST})(:[^:]*)?")
_FIXED_ADDRESS = re.compile(r"\d+(\.\d+){3}(:[^:]*)?")
_HOSTS_OF_MPI = ("H", "host", "hosts", "hostfile", "f", "machinefile", "host_discovery_script")


class Mistake(NamedTuple):
    """What is wrong with one invocation."""

    call: Invocation
    message: str
    # "repeated": a launcher is started for each process. "nodes": its count of nodes is wrong.
    kind: Literal["repeated", "nodes", "other"] = "other"
    is_first: bool = False  # whether it is about the first launcher in the command's own text


def find_mistakes(job: BaseJob, code: Tree, gpus: int | None) -> Iterator[Mistake]:
    """Yield the mistakes in how a job starts its processes."""
    calls = find_invocations(job, code)
    started = [(call, launcher_of(call, code)) for call in calls]
    found = [(call, launcher) for call, launcher in started if launcher]
    typed = find_launcher(filled_command(job) or "")
    first = next((call for call, _ in found if typed and not call.script), None)
    if typed and not first:  # The launcher is in a part that we skip, such as a here-document.
        first = Invocation([])
        found.insert(0, (first, _as_typed(typed, job)))
    spans_nodes = any(_seems_to_span_nodes(launcher) for _, launcher in found)
    for call, launcher in found:
        if call.is_conditional and call is not first:
            continue
        may_work_alone = call is not first or runs_shell_code(job)
        if job.processes_per_node > 1:
            repeated = (
                f"{launcher.name} starts a node's processes itself, and would be started "
                f"{job.processes_per_node} times on each node. Set process_count_per_instance to "
                "1."
            )
            yield Mistake(call, repeated, "repeated")
        elif spans_nodes and may_work_alone and not _seems_to_span_nodes(launcher):
            continue  # Before or after the training, each node may well work alone.
        elif launcher.has("standalone") and runs_shell_code(job) and job.nodes > 1:
            if not call.is_conditional:
                others = [each for _, each in found if each is not launcher]
                yield Mistake(
                    call, _about_standalone(launcher, others, job), "nodes", call is first
                )
        elif message := _wrong_node_count(launcher, job):
            yield Mistake(call, message, "nodes", call is first)
        elif job.nodes > 1 and not call.is_conditional:
            earlier = calls[: next((at for at, each in enumerate(calls) if each is call), 0)]
            if message := _why_nodes_stay_apart(launcher, job, earlier, gpus):
                yield Mistake(call, message)
    for call, other in started:
        if not other and not call.is_conditional:
            if not spans_nodes:
                yield from (Mistake(call, each) for each in _wrong_variables(call, job))
            if message := _wrong_count_for_our_launcher(call, job):
                yield Mistake(call, message)


def _as_typed(typed: Launcher, job: BaseJob) -> Launcher:
    """Return a launcher with only its count of nodes, which is unknown if PET_NNODES is set."""
    nodes = typed.nodes if "PET_NNODES" not in job.environment_variables else None
    return Launcher(typed.name, {"nnodes": str(nodes)}, is_complete=False)


def _seems_to_span_nodes(launcher: Launcher) -> bool:
    counts = (launcher.flags.get(name, "1") for name in ("nnodes", "num_machines", "num_nodes"))
    is_told_of_others = any(count != "1" for count in counts) or launcher.has(*_HOSTS_OF_MPI)
    return is_told_of_others or not launcher.is_complete


def _about_standalone(launcher: Launcher, others: Sequence[Launcher], job: BaseJob) -> str:
    otherwise = "To train on one node, use --nodes 1."
    if any(_seems_to_span_nodes(each) and not each.has("standalone") for each in others):
        otherwise = "If each node is meant to run this part alone, give it --nnodes 1."
    return (
        f"{_why_standalone_fails(launcher, job)} Remove --standalone and any --nnodes, as amlstack "
        f"already gives it the job's nodes. {otherwise}"
    )


def _why_standalone_fails(launcher: Launcher, job: BaseJob) -> str:
    return (
        f"With --standalone, {launcher.name} looks for its peers on its own node, so the "
        f"{job.nodes} nodes would never meet."
    )


def _without_the_launcher(launcher: Launcher, job: BaseJob) -> str:
    """Return what to use in place of a launcher that needs a list of hosts."""
    if not runs_shell_code(job):
        return "Run the script with `python`, and let the distribution start its processes."
    if launcher.name in launchers.DEEPSPEED:
        return "Start the same script with `torchrun`, which gets the job's nodes from amlstack."
    return (
        "Start the script with `torchrun`. If it calls MPI, use a job file with `distribution: "
        "{type: mpi}` instead."
    )


def _how_to_tell(launcher: Launcher, remedies: Mapping[str, str]) -> str:
    """Return the advice to give a launcher these flags. `remedies` spells each with a variable.

    Passing a variable is no use where shell code has overwritten it, so that must go first.
    """
    overwritten, missing = [], []
    for flag, remedy in remedies.items():
        name = "".join(re.findall(r"\$(\w+)", remedy)[:1])
        value = launcher.variables.get(name, UNKNOWN)
        if UNKNOWN not in value or value == OWN_HOST:
            overwritten.append(name)
        if name not in overwritten or launcher.flags.get(flag, "").partition(":")[0] != value:
            missing.append(remedy)
    sentences = [f"Don't set {name}, as the job sets it." for name in overwritten]
    return " ".join(sentences + [f"Give it {' and '.join(missing)}."] * bool(missing))


def _wrong_node_count(launcher: Launcher, job: BaseJob) -> str | None:
    told: int | str | None = launcher.nodes
    elastic = re.fullmatch(r"(\d{1,9}):(\d{1,9})", launcher.flags.get("nnodes", ""))
    if elastic and not int(elastic[1]) <= job.nodes <= int(elastic[2]):
        told = f"{elastic[1]} to {elastic[2]}"
    if told in (None, job.nodes) or _passes_ranks_through(launcher):
        return None
    flag = "--num_machines" if launcher.name in launchers.ACCELERATE else "--num_nodes"
    flag = "--nnodes" if launcher.name in launchers.TORCH else flag
    message = f"{launcher.name} is set up for {told} node(s), but the job has {job.nodes}. "
    if runs_shell_code(job) and launcher.variables.get("NNODES", "") == str(told):
        message += _how_to_tell(launcher, {flag.removeprefix("--"): f"{flag} $NNODES"})
    elif runs_shell_code(job):
        message += f"Give it {flag} $NNODES, so that --nodes sets both."
    elif "num_machines" in job.inputs:
        message += f"Give it {flag} ${{{{inputs.num_machines}}}}, so that --nodes sets both."
    else:
        message += (
            f"Give it {flag} {job.nodes}. To have --nodes set both, pass it an input named "
            "num_machines instead."
        )
    return message + (" Remove --standalone too." * (launcher.has("standalone") and job.nodes > 1))


def _passes_ranks_through(launcher: Launcher) -> bool:
    """Return whether a config file has accelerate run one process, with the variables as given."""
    is_single = launcher.flags.get("distributed_type") == "NO" and not _starts_torchrun(launcher)
    return is_single and launcher.number("num_processes") in (None, 1) and launcher.nodes == 1


def _why_nodes_stay_apart(
    launcher: Launcher, job: BaseJob, earlier: Sequence[Invocation], gpus: int | None
) -> str | None:
    """Return what keeps a launcher's nodes from meeting, with the remedy, or None."""

    def was_mentioned(pattern: str) -> bool:
        texts = (" ".join([*call.words, *call.written, *call.variables]) for call in earlier)
        return any(re.search(pattern, text) for text in texts)

    if launcher.name in launchers.TORCH:
        return _check_torchrun(launcher, job)
    if launcher.name in launchers.ACCELERATE:
        if not launcher.has("config_file") and was_mentioned("default_config|accelerate config"):
            return None
        return _check_accelerate(launcher, job, gpus)
    if launcher.name in launchers.FABRIC:
        return _check_meeting(launcher, job, "main_address", "node_rank")
    if not launcher.is_complete:
        return None
    has_hosts = launcher.has(*_HOSTS_OF_MPI, "default_hostfile") or was_mentioned("(?i)host_?file")
    if not has_hosts:
        return (
            f"{launcher.name} is given no list of hosts, so each of the {job.nodes} nodes would "
            f"train alone. {_without_the_launcher(launcher, job)}"
        )
    if launcher.has("no_ssh"):  # Without an address, deepspeed takes the first of the hosts.
        master = "master_addr" if launcher.has("master_addr") else None
        return _check_meeting(launcher, job, master, "node_rank")
    return (
        f"{launcher.name} starts the processes on all hosts itself, but each of the {job.nodes} "
        f"nodes would run it. {_without_the_launcher(launcher, job)}"
    )


def _check_torchrun(launcher: Launcher, job: BaseJob) -> str | None:
    if launcher.has("standalone"):
        return (
            f"{_why_standalone_fails(launcher, job)} Give it {_remedy(job, 'master_addr')} and "
            f"{_remedy(job, 'node_rank')} instead."
        )
    backend = launcher.flags.get("rdzv_backend", "static")
    if backend == "static":
        master = "rdzv_endpoint" if launcher.flags.get("rdzv_endpoint") else "master_addr"
        return _check_meeting(launcher, job, master, "node_rank")
    # The other back ends hand out the ranks themselves, and pass over --master_addr.
    return _check_meeting(launcher, job, "rdzv_endpoint", None) if backend == "c10d" else None


def _check_accelerate(launcher: Launcher, job: BaseJob, gpus: int | None) -> str | None:
    is_torchrun = _starts_torchrun(launcher)
    processes = launcher.number("num_processes")
    if not launcher.has("num_machines"):
        # With one process and at most one GPU, it leaves the distribution's variables as they are.
        is_sure = is_torchrun or (processes or 1) > 1
        if not launcher.is_complete or (
            not is_sure and (gpus == 1 or launcher.has("num_processes"))
        ):
            return None
        flags = (
            f"--num_machines {job.nodes}, {_remedy(job, 'main_process_ip')} and "
            f"{_remedy(job, 'machine_rank')}"
        )
        unless = "" if is_sure else ", unless each has exactly one GPU"
        return (
            f"{launcher.name} isn't told that the job has {job.nodes} nodes, so they wouldn't "
            f"train together{unless}. Give it "
            f"{'$ACCELERATE_FLAGS' if runs_shell_code(job) else flags}."
        )
    is_deepspeed = launcher.has("use_deepspeed") or _type_of(launcher) == "DEEPSPEED"
    over_ssh = is_deepspeed and launcher.flags.get("deepspeed_multinode_launcher") != "standard"
    if over_ssh or launcher.has("mpirun_hostfile") or launcher.nodes == 1:
        return None
    is_static = launcher.flags.get("rdzv_backend", "static") == "static"
    # It turns to torchrun by itself where a node has several GPUs.
    has_many = not launcher.has("cpu", "config_file") and (processes or 0) > job.nodes
    needs_rank = (is_torchrun or has_many) and (is_static or not launcher.has("machine_rank"))
    return _check_meeting(launcher, job, "main_process_ip", "machine_rank" if needs_rank else None)


def _type_of(launcher: Launcher) -> str:
    return launcher.flags.get("distributed_type", "NO")


def _starts_torchrun(launcher: Launcher) -> bool:
    """Return whether accelerate is told to start several processes, which it does with torchrun."""
    is_asked = launcher.has("multi_gpu", "use_fsdp", "use_deepspeed", "use_megatron_lm")
    is_configured = _type_of(launcher) not in ("NO", "MULTI_CPU", "XLA")
    return (is_asked or is_configured) and not launcher.has("cpu")


def _check_meeting(
    launcher: Launcher, job: BaseJob, master: str | None, rank: str | None
) -> str | None:
    """Check the flags with these names, which give the first node's address and a node's rank."""
    problems = {}
    if master:
        address = launcher.flags.get(master)
        if not address and launcher.is_complete:
            problems[master] = "isn't told the first node's address"
        elif address and _OWN_NODE.fullmatch(address):
            problems[master] = f"is told that the first node is {_shown(address)}"
        elif address and _FIXED_ADDRESS.fullmatch(address):
            problems[master] = f"is told the fixed address {_shown(address)}"
    if rank and not launcher.has(rank) and launcher.is_complete:
        problems[rank] = "isn't told its node's rank"
    elif rank and launcher.number(rank) is not None:
        problems[rank] = f"has the rank {launcher.number(rank)} on every node"
    if not problems:
        return None
    remedy = _how_to_tell(launcher, {flag: _remedy(job, flag) for flag in problems})
    return (
        f"{launcher.name} {' and '.join(problems.values())}, so the {job.nodes} nodes would never "
        f"meet. {remedy}"
    )


def _shown(address: str) -> str:
    if address.startswith(OWN_HOST):
        return "each node's own host name"
    return address.partition(f":{UNKNOWN}")[0].replace(UNKNOWN, "")


def _remedy(job: BaseJob, flag: str) -> str:
    """Return a flag, with the variables that hold its value under the job's distribution."""
    is_mpi = job.layout.distribution == "mpi"
    if flag.endswith("_rank"):
        return f"--{flag} {'$OMPI_COMM_WORLD_RANK' if is_mpi else '$NODE_RANK'}"
    address = "${AZ_BATCH_MASTER_NODE%:*}" if is_mpi else "$MASTER_ADDR"
    port = "29500" if is_mpi else "$MASTER_PORT"
    if flag == "rdzv_endpoint":
        return f"--{flag} {address}:{port}"
    return f"--{flag} {address} --{flag.rpartition('_')[0]}_port {port}"


def _wrong_variables(call: Invocation, job: BaseJob) -> Iterator[str]:
    """Yield a message for each variable that makes a Python program the first node everywhere."""
    is_alone = job.nodes == 1 or call.variables.get("WORLD_SIZE") == "1"
    if is_alone or not is_python(call.program) or "pip" in call.words:
        return
    if job.layout.distribution == "pytorch":
        remedy = "Don't set it, as the job's distribution does so."
    else:
        remedy = "Use `distribution: {type: pytorch}`, which sets it."
    address = call.variables.get("MASTER_ADDR", "")
    if _OWN_NODE.fullmatch(address) or _FIXED_ADDRESS.fullmatch(address):
        yield (
            f"MASTER_ADDR is set to {_shown(address)}, so the {job.nodes} nodes would never meet. "
            f"{remedy}"
        )
    for name in ("NODE_RANK", "RANK"):
        if call.variables.get(name, "").isdecimal():
            yield (
                f"{name} is set to {call.variables[name]} on every node, so the {job.nodes} nodes "
                f"would never meet. {remedy}"
            )


def _wrong_count_for_our_launcher(call: Invocation, job: BaseJob) -> str | None:
    told = re.search(rf" -m {LAUNCHER_MODULE} --nodes (\d{{1,9}}) ", " ".join(call.words))
    if not told or int(told[1]) == job.nodes or job.count_input("num_machines") == int(told[1]):
        return None  # An input that disagrees with the nodes has been reported as such.
    return (
        f"{LAUNCHER_MODULE} is set up for {told[1]} node(s), but the job has {job.nodes}. Give it "
        "--nodes ${{inputs.num_machines}}, with an input of that name."
    )
