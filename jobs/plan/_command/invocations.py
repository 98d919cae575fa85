"""List the programs that a job's command starts, also from the shell scripts of its snapshot.

The command is acted out on text alone. Whatever can't be known before the job runs becomes
`UNKNOWN`, so that a check can stay silent about it. `tracing` asks the opposite question, namely
what may happen, and so takes every branch and guesses at every value.
"""

import contextlib
import functools
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from jobs.plan._command import programs, shell
from jobs.plan._command.exports import with_plain_exports
from jobs.plan._command.script_files import LARGEST_SCRIPT, is_shell_script, read_script
from jobs.plan._command.shell import ASSIGNMENT, Quoting, TooComplexError, Word
from jobs.plan._command.state import UNKNOWN as UNKNOWN
from jobs.plan._command.state import ShellState
from jobs.plan._command.statuses import HiddenBy, Status, goes_on_after
from jobs.plan._command.values import pasted_text
from jobs.plan._command.work import MAX_WORK, Work
from jobs.plan._files.tree import Tree
from jobs.spec import expressions
from jobs.spec.job import BaseJob, CommandJob
from jobs.spec.text import decode

OWN_HOST = f"{UNKNOWN}hostname"  # the name or the address of whichever node asks
_WORK_OF_A_COMMAND = 1024
_WORK_OF_PARSING = MAX_WORK // LARGEST_SCRIPT  # for each character of `eval` or `bash -c` code
# Azure, MPI or the image may have set these, so `${NAME:-default}` needn't give its default.
_SET_ON_A_NODE = re.compile(
    r"(LOCAL_|NODE_|GROUP_)?(RANK|WORLD_SIZE)|MASTER_\w+|TF_CONFIG|HOME|PATH|PWD|USER"
    r"|(AZUREML|AZURE_ML|AZ_BATCH|AZ_BATCHAI|OMPI|PMI|PMIX|MLFLOW|CONDA|CUDA|NCCL)_\w+"
)
_SET_BY_PYTORCH = ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK", "RANK", "WORLD_SIZE", "LOCAL_RANK")
# Sourcing one of these chooses a Python, and leaves the job's own variables and files alone.
ACTIVATION = re.compile(r"\bactivate\b|conda|mamba|bashrc|/etc/profile|\.(bash_)?profile")
_TESTS = ("[", "[[", "test", "grep", "command", "which", "type")
_BRANCHES = ("if", "case", "while", "until", "select")


@dataclass(frozen=True)
class Invocation:
    """One start of a program, after the shell has expanded its words."""

    words: Sequence[str]  # with any assignments and wrappers before the program
    variables: Mapping[str, str] = field(default_factory=dict)  # those of its environment
    has_other_variables: bool = False  # whether the command may have set some that we can't see
    folder: str = "."  # where it runs, from the top of the snapshot
    written: Sequence[str] = ()  # the files to which its output goes
    is_conditional: bool = False  # whether some node, or every node, may skip it
    script: str | None = None  # the shell script that starts it, or None for the command itself
    line: int = 1
    hidden_by: HiddenBy | None = None  # what would keep its failure from failing the job

    @property
    def program(self) -> str:
        """The program as it is spelt, or "" if there is none."""
        return "".join(self.words[programs.program_position(self.words) :][:1])

    def path_of(self, word: str) -> str | None:
        """Return the path in the snapshot that a word names, or None if it may lead elsewhere."""
        path = posixpath.join(self.folder, word)
        if UNKNOWN in path or not word:
            return None
        path = posixpath.normpath(path)
        return None if path.partition("/")[0] in ("", "..") else path


def filled_command(job: BaseJob, gpus: int | None = None) -> str | None:
    """Return the command with its inputs' values in place, or None if the job has no command."""
    if not isinstance(job, CommandJob):
        return None

    def fill(slot: expressions.Slot) -> str:
        is_fixed = slot.section == "inputs" and slot.name not in job.swept_inputs
        text = pasted_text(job.inputs.get(slot.name)) if is_fixed else None
        return UNKNOWN if text is None else text

    return with_plain_exports(expressions.substitute(job.command, fill), job, UNKNOWN, gpus)


def find_invocations(job: BaseJob, code: Tree, gpus: int | None = None) -> list[Invocation]:
    """Return the programs that a job starts, in order, as far as its command can be followed.

    With `gpus`, the number on each node, variables such as NPROC_PER_NODE have their real values.
    """
    variables = job.environment_variables | {"HOSTNAME": OWN_HOST}
    if job.layout.distribution == "pytorch":
        variables |= dict.fromkeys(_SET_BY_PYTORCH, UNKNOWN)
        if job.processes_per_node == 1:
            variables["LOCAL_RANK"] = "0"
    walk = _Walk(code)
    with contextlib.suppress(TooComplexError):
        walk.run_text(filled_command(job, gpus) or "", ShellState(variables, set(variables)))
    return walk.found


_parse = functools.lru_cache(maxsize=64)(shell.parse)  # A pipeline's steps often share a script.


class _Walk:
    """Acts out a command, and collects its invocations in `found`."""

    def __init__(self, code: Tree) -> None:
        self.found: list[Invocation] = []
        self._code = code
        self._work = Work()

    def run_text(self, text: str, state: ShellState) -> None:
        state.text = text
        self._run(_parse(text).script, state)

    # Commands

    def _run(self, script: shell.Script, state: ShellState) -> None:
        outer, follows_test = state.is_conditional, False
        around = state.status
        with self._work.nested():
            for position, pipeline in enumerate(script):
                follows_test = follows_test and bool(pipeline[0].follows)
                state.is_conditional = outer or follows_test or pipeline[0].follows == "||"
                goes_on = goes_on_after(script, position, at_the_end=around.goes_on)
                for command in pipeline:
                    state.status = state.status.placed(
                        is_piped=around.is_piped or command is not pipeline[-1],
                        goes_on=goes_on and not state.is_conditional,
                    )
                    is_apart = len(pipeline) > 1 or command.keyword == "("
                    self._run_command(command, state.copy() if is_apart else state)
                follows_test = follows_test or _is_test(pipeline[-1])
        state.is_conditional = outer

    def _run_command(self, command: shell.Command, state: ShellState) -> None:
        self._work.add(_WORK_OF_A_COMMAND)
        if command.defines:
            state.functions[command.defines] = command.body
            return
        if state.text:
            state.line = state.text.count("\n", 0, command.start) + 1
        words = [text for word in command.words for text in self._expand(word, state)]
        if words and UNKNOWN in words[0] and _is_test(command):  # [ is no pattern here.
            words[0] = "test"
        targets = (each.target for each in command.redirections if ">" in each.operator)
        written = [self._text_of(target, state) for target in targets]
        if command.keyword:
            self._run_compound(command, words, state)
            self._note([], written, state)
        elif not self._run_builtin(command, words, state):
            self._run_program(self._note(words, written, state), command, state)

    def _run_compound(self, command: shell.Command, words: list[str], state: ShellState) -> None:
        may_be_skipped = command.keyword in _BRANCHES
        if command.keyword == "for":
            state.variables["".join(words[1:2])] = UNKNOWN
            may_be_skipped = len(words) < 4 or UNKNOWN in words[3]
        state.is_conditional |= may_be_skipped
        self._run(command.body, state)

    def _run_builtin(self, command: shell.Command, words: list[str], state: ShellState) -> bool:
        """Act out a command that only changes the shell, and return whether it is one."""
        if all(map(ASSIGNMENT.match, words)):
            self._assign(words, state)
            return not command.redirections
        match words:
            case [name, *rest] if name in state.functions:
                self._run_function(name, rest, state)
            case [name, *rest] if name in programs.DECLARING:
                self._assign(rest, state)
                if name == "export" or "-x" in rest:
                    state.exported |= {word.partition("=")[0] for word in rest}
            case ["read" | "unset" | "getopts" | "mapfile" | "readarray" | "let", *rest]:
                state.variables |= dict.fromkeys(re.findall(r"\w+", " ".join(rest)), UNKNOWN)
            case ["printf", "-v", name, *_]:
                state.variables[name] = UNKNOWN
            case ["shift", *_]:
                state.arguments = None
            case ["set", *rest]:
                state.status = state.status.with_options(rest)
                if "--" in rest or not "".join(rest).startswith(("-", "+")):
                    state.arguments = None
                # From here on every variable is exported, which we don't follow.
                state.has_other_variables |= bool(re.search(r"-\w*a|allexport", " ".join(rest)))
            case ["exit" | "return" | "continue" | "break", *status]:
                is_failure = re.fullmatch(r"[1-9]\d*", "".join(status))
                is_after_cd = command.follows == "||" and self._last_program() in ("cd", "pushd")
                state.may_have_left |= not is_failure and not is_after_cd
            case _:
                return False
        return True

    def _run_function(self, name: str, arguments: list[str], state: ShellState) -> None:
        outer, text = state.arguments, state.text
        # A function may come from another file, so its commands get the line of the call.
        state.arguments, state.text = [UNKNOWN, *arguments], ""
        self._run(state.functions[name], state)
        state.arguments, state.text = outer, text

    def _note(self, words: list[str], written: list[str], state: ShellState) -> Invocation:
        """Return the invocation of these words, and add it to those found unless it is empty."""
        variables = {k: v for k, v in state.variables.items() if k in state.exported}
        prefix = filter(ASSIGNMENT.match, words[: programs.program_position(words)])
        status = state.status
        if "exec" in programs.wrappers_in(words):  # Nothing follows it.
            status = replace(status, goes_on=False)
        invocation = Invocation(
            words,
            variables | dict(word.split("=", 1) for word in prefix),
            state.has_other_variables,
            UNKNOWN if _changes_folder(words) else state.folder,
            written,
            state.is_conditional or state.may_have_left,
            state.script,
            state.line,
            status.hidden_by,
        )
        if words or written:
            self.found.append(invocation)
        return invocation

    def _last_program(self) -> str:
        return self.found[-1].program if self.found else ""

    def _run_program(self, call: Invocation, command: shell.Command, state: ShellState) -> None:
        """Follow a program into the shell code that it runs, and act out a change of folder."""
        words, at = call.words, programs.program_position(call.words)
        program, arguments = call.program, words[at + 1 :]
        if program in ("cd", "pushd", "popd"):
            is_known = program != "popd" and len(arguments) == 1 and arguments[0] != "-"
            folder = call.path_of(arguments[0]) if is_known else None
            state.folder = folder if folder and not state.is_conditional else UNKNOWN
        elif program in ("source", ".", "eval"):
            self._run_in_this_shell(call, arguments, command, state)
        elif programs.is_shell(program):
            given = programs.read_shell_options(words, at + 1)
            options = words[at + 1 : given.code.start or given.first_argument]
            if given.code:
                inner = self._child(call, words[given.code.stop :] or ["bash"], options)
                self._run_given_text(words[given.code.start], inner)
            elif given.file and given.first_argument:
                inner = self._child(call, words[given.first_argument - 1 :], options)
                self._run_file(call, given.file, inner)
        elif "/" in program:
            content = read_script(self._code, call.path_of(program))
            if content and is_shell_script(content):
                first_line = decode(content, errors="replace").partition("\n")[0]
                self._run_file(call, program, self._child(call, words[at:], first_line.split()))
        state.may_have_left |= "exec" in words[:at] and bool(program)

    def _run_in_this_shell(
        self, call: Invocation, arguments: Sequence[str], command: shell.Command, state: ShellState
    ) -> None:
        """Act out `source` or `eval`."""
        outer = state.script, state.text
        if call.program == "eval":
            is_followed = self._run_given_text(" ".join(arguments), state)
        else:
            is_followed = self._run_file(call, "".join(arguments[:1]), state)
        state.script, state.text = outer
        if not is_followed and not any(ACTIVATION.search(word.text) for word in command.words):
            state.forget_variables()

    def _child(
        self, call: Invocation, arguments: Sequence[str], options: Sequence[str]
    ) -> ShellState:
        """Return the shell that an invocation starts, with these arguments from `$0` on."""
        return ShellState(
            dict(call.variables),
            set(call.variables),
            arguments,
            folder=call.folder,
            has_other_variables=call.has_other_variables,
            may_have_left=call.is_conditional,
            script=call.script,
            line=call.line,
            status=Status(outer=call.hidden_by).with_options(options),
        )

    def _run_given_text(self, text: str, state: ShellState) -> bool:
        """Act out the code of `eval` or `bash -c`, and return whether its start is known."""
        state.text = ""  # Its commands are placed at the line that gives it.
        self._work.add(len(text) * _WORK_OF_PARSING)
        self._run(_parse(text).script, state)
        return not text.startswith(UNKNOWN)

    def _run_file(self, call: Invocation, word: str, state: ShellState) -> bool:
        """Act out a shell script, and return whether the snapshot has it."""
        path = call.path_of(word)
        content = read_script(self._code, path)
        if content is not None:
            state.script = path
            self.run_text(decode(content, errors="replace"), state)
        return content is not None

    # Variables

    def _assign(self, words: Sequence[str], state: ShellState) -> None:
        for word in words:
            found = ASSIGNMENT.match(word)
            if found:
                name, value = found["name"], word[found.end() :]
                earlier = state.variables.get(name, "") if found["append"] else ""
                state.set(name, UNKNOWN if found["subscript"] else earlier + value)
            elif UNKNOWN in word:  # as in `export $(cat settings)`
                state.forget_variables()

    def _expand(self, word: Word, state: ShellState) -> list[str]:
        """Return the arguments that a word becomes."""
        match [part for part in word.parts if part.text]:
            case [shell.Variable(text="$@" | "${@}")] if state.arguments:
                self._work.add(sum(len(text) + 1 for text in state.arguments))
                return list(state.arguments[1:])
        text = self._text_of(word, state)
        if ASSIGNMENT.match(word.text) or (word.is_quoted and not word.text.endswith("[@]}")):
            return [text]
        return text.split()

    def _text_of(self, word: Word, state: ShellState) -> str:
        return "".join(self._expand_part(part, state) for part in word.parts)

    def _expand_part(self, part: shell.Part, state: ShellState) -> str:
        match part:
            case shell.Text(text="*" | "?" | "~" | "{" | "[", quoting=Quoting.NONE):
                return UNKNOWN  # It starts a pattern, or stands for a home folder.
            case shell.Text(text="~", quoting=Quoting.ASSIGNMENT):
                return UNKNOWN
            case shell.Text(text=text):
                return text
            case shell.Variable():
                return self._expand_variable(part, state)
            case shell.Substitution(script=script):
                return self._printed_by(script, state)
            case shell.Array(words=words):
                return "".join(f" {self._text_of(word, state)}" for word in words)
        return UNKNOWN

    def _expand_variable(self, variable: shell.Variable, state: ShellState) -> str:
        name, modifier = variable.name, variable.modifier.text
        value = state.variables.get(name)
        if name.isdecimal() and len(name) < 4:
            given = state.arguments
            value = UNKNOWN if given is None else next(iter(given[int(name) :]), None)
        elif value is None and (state.has_other_variables or _SET_ON_A_NODE.fullmatch(name)):
            value = UNKNOWN
        default = re.match(r":?[-=]", modifier)
        if default and (value is None or (not value and modifier[0] == ":")):
            value = self._text_of(variable.modifier, state)[default.end() :]
            if default[0].endswith("="):
                state.set(name, value)
        is_plain = default or modifier in ("", "[@]", "[*]")
        self._work.add(len(value or ""))
        return value if value is not None and is_plain else UNKNOWN

    def _printed_by(self, script: shell.Script, state: ShellState) -> str:
        """Act out the commands of `$(...)`, and return what they print."""
        before = len(self.found)
        self._run(script, replace(state.copy(), text="", status=Status()))
        match [list(each.words) for each in self.found[before:]]:
            case [["hostname", *_]]:
                return OWN_HOST
            case [["dirname", path]] if UNKNOWN not in path:
                return posixpath.dirname(path) or "."
        return UNKNOWN


def _is_test(command: shell.Command) -> bool:
    """Return whether a command is there only to succeed or fail, so that a `&&` is a branch."""
    first = "".join(word.text for word in command.words[:1])
    return first in _TESTS or first.startswith("((")


def _changes_folder(words: Sequence[str]) -> bool:
    """Return whether a wrapper, such as `env -C` or `uv run --directory`, may change the folder."""
    options = words[: programs.program_position(words)]
    return any(re.match(r"-C|--?(chdir|cwd|directory|wdir|wd)\b", word) for word in options)
