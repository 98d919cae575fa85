"""What a command tells a launcher such as torchrun, as far as its text shows."""

import itertools
import re
from dataclasses import dataclass

from jobs.plan._command.shell import simple_commands

_LAUNCHERS = ("accelerate-launch", "deepspeed", "horovodrun", "mpiexec", "mpirun", "torchrun")
_MODULES = ("torch.distributed.launch", "torch.distributed.run")
_PREFIX = re.compile(r"\w+=.*|-\w+|conda|env|exec|nohup|run|time|uv|(.*/)?python[\d.]*", re.DOTALL)


@dataclass(frozen=True)
class Launcher:
    name: str
    flags: dict[str, str]  # its own, not the script's; with _ for -

    def number(self, *names: str) -> int | None:
        values = (self.flags.get(name, "") for name in names)
        return next((int(value) for value in values if re.fullmatch(r"\d{1,9}", value)), None)

    @property
    def nodes(self) -> int | None:
        """None where a variable or a config file has the count."""
        names = ("nnodes", "num_machines", "num_nodes")
        if self.flags.keys().isdisjoint(names) and self.name in ("torchrun", *_MODULES):
            return 1
        return self.number(*names)

    def processes_per_node(self, nodes: int) -> int | None:
        """None where it is left to count the GPUs."""
        total = self.number("num_processes", "np", "n")
        return self.number("nproc_per_node", "num_gpus") or (total and -(-total // nodes))


def find_launcher(command: str) -> Launcher | None:
    for words in simple_commands(command):
        program, *arguments = list(itertools.dropwhile(_PREFIX.fullmatch, words)) or [""]
        name = program.rpartition("/")[2]
        if name == "accelerate" and arguments[:1] == ["launch"]:
            return Launcher("accelerate launch", _own_flags(arguments[1:]))
        if name in (*_LAUNCHERS, *_MODULES):
            return Launcher(name, _own_flags(arguments))
    return None


def _own_flags(arguments: list[str]) -> dict[str, str]:
    flags = {}
    for word, following in itertools.pairwise([*arguments, ""]):
        if word.endswith(".py") or word in ("-m", "--module"):
            break
        if word.startswith("-"):
            name, equals, value = word.lstrip("-").partition("=")
            flags[name.replace("-", "_")] = value if equals else following
    return flags
