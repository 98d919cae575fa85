"""What amlstack knows about programs: which start another program, and which run shell code.

These functions take a simple command's words, after the shell has expanded them.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jobs.plan._command.shell import ASSIGNMENT

STANDARD_INPUT = "/dev/stdin"
DECLARING = ("declare", "export", "local", "readonly", "typeset")
PRINTING_THEIR_ARGUMENTS = (
    "basename", "dirname", "echo", "printf", "readlink", "realpath", "type", "which", "yes",
)  # fmt: skip
PRINTING_THEIR_INPUT = ("awk", "cat", "cut", "envsubst", "grep", "head", "sort", "tail", "tr")
# These neither train nor start a program that might.
_UTILITIES = (
    *PRINTING_THEIR_ARGUMENTS, *PRINTING_THEIR_INPUT, "", ":", "cd", "chmod", "cp", "curl", "date",
    "df", "du", "free", "git", "hostname", "ln", "ls", "mkdir", "mv", "nproc", "nvidia-smi", "pip",
    "pip3", "popd", "printenv", "pushd", "pwd", "rm", "rsync", "sed", "sleep", "sync", "tar", "tee",
    "test", "touch", "true", "ulimit", "unzip", "wc", "wget", "activate", "apt-get", "install",
)  # fmt: skip
# These take some options or assignments, and then start the program that follows.
_WRAPPERS = (
    *DECLARING, "builtin", "busybox", "chrt", "command", "conda", "coproc", "doas", "env", "exec",
    "flock", "ionice", "mamba", "micromamba", "mpiexec", "mpirun", "nice", "nohup", "numactl",
    "poetry", "run", "setsid", "srun", "stdbuf", "sudo", "taskset", "time", "timeout", "uv",
    "xargs",
)  # fmt: skip
_SHELL = re.compile(r"(?:.*[/\s])?(?:r?ba|da|a|m?k|z|t?c)?sh[\d.-]*", re.DOTALL)
_SHELL_OPTION = re.compile(r"[-+][\w-]*")
# These give all their arguments to a shell.
_RUN_THEIR_ARGUMENTS = ("alias", "eval", "parallel", "pdsh", "sg", "ssh", "tmux", "trap", "watch")
# These do so from a certain option on.
_RUN_FROM_AN_OPTION = {
    **dict.fromkeys(["fish", "flock", "runuser", "script", "su"], r"-\w*c|--(\w+-)?command"),
    "env": r"-[iv0]*S|--split-string",
    "sudo": r"-\w*[is]$|--login|--shell",
}


@dataclass(frozen=True)
class ShellCall:
    """A shell that a command starts, and where that shell's code comes from."""

    code: range = range(0)  # the words that are code
    file: str | None = None  # a file of code
    first_argument: int | None = None  # the word that becomes its `$1`


def program_position(words: Sequence[str]) -> int:
    """Return the position of the program in a command, past assignments and wrappers.

    In `A=1 timeout -s KILL 60 env B=2 python train.py`, that is `python`. A command of assignments
    alone gives its length.
    """
    is_wrapped = False
    for position, word in enumerate(words):
        # `run` is the second word of `uv run`. With a folder before it, it is the user's script.
        if program_name(word) in _WRAPPERS and not word.endswith("/run"):
            is_wrapped = True
        elif not ASSIGNMENT.match(word) and not (is_wrapped and re.match(r"[-\d]", word)):
            follows_option = is_wrapped and re.fullmatch(r"--?\w[\w-]*", words[position - 1])
            if not follows_option:
                return position
    return len(words)


def wrappers_in(words: Sequence[str]) -> set[str]:
    """Return the names of the wrappers, such as `timeout`, that stand before the program."""
    return set(map(program_name, words[: program_position(words)])).intersection(_WRAPPERS)


def is_shell(word: str) -> bool:
    return bool(_SHELL.fullmatch(word))


def is_utility(word: str) -> bool:
    """Return whether a program is one of the common ones that never train, such as `cp`."""
    return program_name(word) in _UTILITIES


def program_name(word: str) -> str:
    return word.rpartition("/")[2]


def placeholder_of_xargs(options: Sequence[str]) -> str | None:
    """Return the text that xargs replaces with its input, or None if it appends the input."""
    found = re.search(r" (?:-\w*I ?|--replace=|-i)(\S*)| --replace", " ".join(options))
    return (found[1] or "{}") if found else None


def shell_calls(words: Sequence[str]) -> Iterator[ShellCall]:
    """Yield each way in which a command may give code to a shell.

    A shell's own name counts wherever it stands, since any program may start it. Names that are
    ordinary words, such as `eval` and `fish`, count only where a program can stand.
    """
    program, end = program_position(words), len(words)
    for position, word in enumerate(words[: program + 1]):
        name = program_name(word)
        is_the_users_own = "/" in word and not word.startswith("/")  # such as scripts/eval
        if name in _RUN_THEIR_ARGUMENTS and not is_the_users_own:
            # What follows parallel's ::: is data, which it quotes.
            last = words.index(":::") if name == "parallel" and ":::" in words else end
            yield ShellCall(range(position + 1, last), STANDARD_INPUT if name == "ssh" else None)
        elif name in _RUN_FROM_AN_OPTION:
            # A wrapper's options end at its program. Those of flock may follow its lock file.
            last = min(program + 2 * (name == "flock"), end) if name in _WRAPPERS else end
            own = range(position + 1, last)
            first = next((at for at in own if re.match(_RUN_FROM_AN_OPTION[name], words[at])), None)
            if first or name in ("fish", "su"):
                yield ShellCall(range(first or end, end), STANDARD_INPUT)
        elif word in ("source", ".") and position + 1 < end:
            yield ShellCall(file=words[position + 1], first_argument=position + 2)
        elif "/" in word:
            yield ShellCall(file=word, first_argument=position + 1)
    if program < end and words[program] in ("echo", "grep"):  # These start nothing.
        words = words[:program]
    for position, word in enumerate(words):
        if _SHELL.fullmatch(word):
            call = read_shell_options(words, position + 1)
            yield call
            if call.code:
                return  # The other words are that code's arguments.


def read_shell_options(words: Sequence[str], start: int) -> ShellCall:
    """Read the words after a shell's name. Its first operand is code if any option has a `c`."""
    letters, values_to_come, takes_a_file = "", 0, False
    at = start
    while at < len(words):
        word = words[at]
        if _SHELL_OPTION.fullmatch(word):
            takes_a_file = word.lstrip("-") in ("rcfile", "init-file")
            if not takes_a_file and not word.startswith("--"):
                letters += word
                values_to_come += word.lower().count("o")  # as in -o pipefail, or -O extglob
        elif takes_a_file:
            takes_a_file = False
        elif values_to_come and re.fullmatch(r"[\w-]*", word):
            values_to_come -= 1
        else:
            break
        at += 1
    if "c" in letters and at < len(words):
        return ShellCall(range(at, at + 1), first_argument=at + 2)
    if "s" in letters or at >= len(words):
        return ShellCall(file=STANDARD_INPUT, first_argument=at)
    return ShellCall(file=words[at], first_argument=at + 1)
