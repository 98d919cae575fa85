"""Read what a command tells a launcher, which is a program such as torchrun that starts ranks.

The flags, their defaults and the variables are those in the source of PyTorch 2.14, accelerate
1.16, DeepSpeed 0.20 and Lightning 2.6.
"""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from jobs.findings import Findings, RefusedError
from jobs.plan._command import programs
from jobs.plan._command.invocations import UNKNOWN, Invocation
from jobs.plan._command.shell import ASSIGNMENT, TooComplexError, simple_commands
from jobs.plan._files.tree import Tree
from jobs.spec._layout import Layout
from jobs.spec.yaml_reader import read_document

TORCH = ("torchrun", "torch.distributed.launch", "torch.distributed.run")
ACCELERATE = ("accelerate launch", "accelerate-launch", "accelerate.commands.launch")
DEEPSPEED = ("deepspeed", "deepspeed.launcher.runner")
FABRIC = ("fabric run",)
MPI = ("horovodrun", "mpiexec", "mpirun")
_LAUNCHERS = (*TORCH, *ACCELERATE, *DEEPSPEED, *FABRIC, *MPI)
# The flags that take no value. No launcher has a flag of the same name that does take one.
_SWITCHES = frozenset(
    """bind_cores_to_rank cpu debug downcast_bf16 dynamo_use_dynamic dynamo_use_fullgraph
    dynamo_use_regional_compilation enable_cpu_affinity force_multi fp8_use_autocast_during_eval m
    module multi_gpu no_local_rank no_python no_ssh no_ssh_check no_tpu_cluster q quiet run_path
    same_network save_pid standalone tpu tpu_cluster tpu_use_sudo use_deepspeed use_env use_fsdp
    use_megatron_lm use_parallelism_config virtual_local_rank""".split()  # noqa: SIM905
)
# torchrun accepts any prefix of these flags, and reads their defaults from PET_NNODES and so on.
_TORCH_FLAGS = (
    "nnodes", "nproc_per_node", "node_rank", "master_addr", "rdzv_backend", "rdzv_endpoint",
    "standalone", "module", "no_python",
)  # fmt: skip
# Behind any other wrapper, or by another name, a launcher is only ever warned of.
_PLAIN_WRAPPERS = ("conda", "env", "exec", "nohup", "run", "time", "uv")
_OTHER_NAMES = ("accelerate.commands.launch", "deepspeed.launcher.runner", *FABRIC)


@dataclass(frozen=True)
class Launcher:
    """A program in a job's command that starts the training processes."""

    name: str
    flags: dict[str, str]  # those before the script's name, spelt with _ in place of -
    script: str | None = None  # or the module, or the program
    is_complete: bool = True  # False if it may be told more than `flags` has
    variables: Mapping[str, str] = field(default_factory=dict, compare=False)  # its environment

    def has(self, *names: str) -> bool:
        """Return whether it is given any of these flags."""
        return not self.flags.keys().isdisjoint(names)

    def number(self, *names: str) -> int | None:
        """Return the value of the first of these flags that is given a whole number."""
        values = (self.flags.get(name, "") for name in names)
        return next((int(value) for value in values if re.fullmatch(r"\d{1,9}", value)), None)

    @property
    def nodes(self) -> int | None:
        """The number of nodes that it is set up for, or None if a variable or a file has it."""
        names = ("nnodes", "num_machines", "num_nodes")
        if not self.has(*names) and self.name in (*TORCH, *FABRIC) and self.is_complete:
            return 1
        return self.number(*names)

    def processes_per_node(self, nodes: int) -> int | None:
        """Return how many processes it starts on a node, or None if it counts the GPUs itself."""
        per_node = self.number("nproc_per_node", "num_gpus", "devices")
        if per_node:
            return per_node
        total = self.number("num_processes", "np", "n")
        return Layout(nodes, launched_processes=total).trainers_per_node if total else total


def find_launcher(command: str) -> Launcher | None:
    """Return the first launcher that a command plainly names, with its flags as they are typed."""
    with contextlib.suppress(TooComplexError):
        for words in simple_commands(command):
            at, launcher = _find_in(words)
            if launcher and launcher.name not in _OTHER_NAMES and all(map(_is_plain, words[:at])):
                return launcher
    return None


def launcher_of(call: Invocation, code: Tree) -> Launcher | None:
    """Return the launcher that is invoked, if any, with what it reads from variables and files."""
    launcher = _find_in(call.words)[1]
    launcher = launcher and replace(launcher, variables=call.variables)
    if launcher and launcher.name in TORCH:
        values = {name: call.variables.get(f"PET_{name.upper()}") for name in _TORCH_FLAGS}
        defaults = {
            name: value
            for name, value in values.items()
            if value is not None and not (name in _SWITCHES and value in ("0", UNKNOWN))
        }
        is_complete = launcher.is_complete and not call.has_other_variables
        return replace(launcher, flags=defaults | launcher.flags, is_complete=is_complete)
    if launcher and launcher.name in ACCELERATE and launcher.has("config_file"):
        return _with_config_file(launcher, call, code)
    return launcher


def python_target(words: Sequence[str], start: int) -> tuple[int, bool]:
    """Read Python's options from `start`. Return where its script is, and whether it is a module.

    With `-c`, or with nothing to run, the position is past the last word.
    """
    at = start
    while at < len(words) and words[at].startswith("-"):
        if re.fullmatch(r"-[A-Za-z]*m", words[at]):
            return at + 1, True
        if not re.fullmatch(r"-[bBdEiIOPqsSuvx]+|-[WX].*", words[at]):
            return len(words), False
        at += 2 if words[at] in ("-W", "-X") else 1
    return at, False


def is_python(word: str) -> bool:
    return bool(re.fullmatch(r"python[\d.]*", programs.program_name(word)))


def _is_plain(word: str) -> bool:
    return bool(ASSIGNMENT.match(word) or re.fullmatch(r"-\w+", word)) or word in _PLAIN_WRAPPERS


def _find_in(words: Sequence[str]) -> tuple[int, Launcher | None]:
    """Return the position of the launcher's first word in a simple command, and the launcher."""
    program = programs.program_position(words)
    if programs.wrappers_in(words) & {"command", *programs.DECLARING}:  # as in `command -v`
        return program, None
    starts = [at for at in range(program) if programs.program_name(words[at]) in MPI] + [program]
    if not any(map(is_python, words[program : program + 1])):
        # `env -i torchrun` reads as if torchrun were the value of -i.
        starts += reversed(range(program))
    for start in starts:
        name, *arguments = [*words[start:], ""]
        name, arguments = programs.program_name(name), arguments[:-1]
        if is_python(name):
            at, is_module = python_target(words, start + 1)
            name, *arguments = words[at:] if is_module and words[at:] else [""]
        elif f"{name} {''.join(arguments[:1])}" in _LAUNCHERS:
            name = f"{name} {arguments.pop(0)}"
        elif name == "deepspeed" and start < program:  # More likely an environment or a package.
            continue
        if name in _LAUNCHERS and not set(arguments) <= {"-h", "--help", "-V", "--version"}:
            return start, _read_flags(name, arguments)
    return program, None


def _read_flags(launcher: str, arguments: Sequence[str]) -> Launcher:
    """Read a launcher's flags, which end where the script or the module is named."""
    flags: dict[str, str] = {}
    waiting = list(reversed(arguments))
    while waiting:
        word = waiting.pop()
        if word.startswith("-"):
            name, equals, value = word.lstrip("-").partition("=")
            name = _full_name(launcher, name.replace("-", "_"))
            has_value = waiting and not re.match(r"-\D|.*\.py$", waiting[-1])
            takes_next = not equals and name not in _SWITCHES and has_value
            flags[name] = waiting.pop() if takes_next else value
        elif word.endswith(".py"):
            return Launcher(launcher, flags, word)
        elif re.search(rf"[{UNKNOWN}$`]", word):  # It may stand for more flags.
            return Launcher(launcher, flags, is_complete=False)
        elif launcher not in MPI:  # Some of mpirun's flags take two values.
            return Launcher(launcher, flags, word)
    return Launcher(launcher, flags)


def _full_name(launcher: str, flag: str) -> str:
    completions = [name for name in _TORCH_FLAGS if name.startswith(flag)]
    return completions[0] if launcher in TORCH and len(completions) == 1 else flag


def _with_config_file(launcher: Launcher, call: Invocation, code: Tree) -> Launcher:
    """Return accelerate's launcher with its config file's keys as the defaults of its flags."""
    file = code.get(call.path_of(launcher.flags["config_file"]) or "")
    try:
        config = read_document(file, Findings()) if file else None
    except RefusedError:
        config = None
    if not config:
        return replace(launcher, is_complete=False)
    texts = config.texts()
    keys = {str(path[-1]): text for path, text in texts if text.lower() not in ("", "null", "~")}
    defaults = {"num_machines": "1", "machine_rank": "0"}
    return replace(launcher, flags=defaults | keys | launcher.flags)
