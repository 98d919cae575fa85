"""Find where `--command` or a shell script would hide a crash, or lose the job's arguments."""

import re
from collections.abc import Sequence

from jobs.findings import Findings
from jobs.plan._command import programs, shell
from jobs.plan._command.invocations import ACTIVATION, UNKNOWN, Invocation, find_invocations
from jobs.plan._command.launchers import launcher_of
from jobs.plan._command.script_files import is_shell_script, read_script
from jobs.plan._files.tree import Tree
from jobs.plan._packages.commands import Commands
from jobs.spec import expressions
from jobs.spec._script.entry import Entry
from jobs.spec.job import CommandJob
from jobs.spec.load import Request
from jobs.spec.paths import label_of
from jobs.spec.script import named_keys
from jobs.spec.text import decode

# A script that sources another may leave its arguments to that one.
_READS_ARGUMENTS = re.compile(
    r"\$\{?!?[@*#1-9]|\$\{!\w|\b(getopts|source)\b|\bfor \w+\s*(;|do|\n)|(^|[\s;])\. "
)
_SOURCING = re.compile(r"(?m)^[ \t]*(?:source|\.) +(?:\./)?(\S+)")
_MAY_PASS_A_FAILURE_ON = re.compile(r"\$\{?\?|\bwait\b|\bexit\b(?! +0)")
_MARK = "amlstack-argument"
_MODULE_ENDS = (".py", "/__main__.py")
_PLACE_THEM = (
    "Write them in the command where they belong, with ${{inputs.NAME}} for --data, "
    "${{outputs.NAME}} for --output and ${{search_space.NAME}} for --sweep."
)


def runs_own_python(call: Invocation, code: Tree) -> bool:
    """Return whether an invocation runs a Python script or a module of the snapshot."""
    commands = Commands(code)
    commands.follow([Invocation(call.words, folder=call.folder)])
    stems = [name.replace(".", "/") for name in commands.modules]
    files = (f"{top}{stem}{end}" for stem in stems for top in ("", "src/") for end in _MODULE_ENDS)
    return bool(commands.scripts) or any(file in code for file in files)


def check_failure_shows(
    request: Request, entry: Entry, calls: Sequence[Invocation], code: Tree, findings: Findings
) -> None:
    """Warn where the training could crash and the job would still complete.

    `set -o pipefail` isn't set for the user, since it would fail `yes | x` and `x | head`.
    """
    launched = [call for call in calls if launcher_of(call, code)]
    training = launched or [call for call in calls if runs_own_python(call, code)]
    texts = {call.script: _text_of(code, call.script) or entry.text for call in calls}
    everything = "\n".join([entry.text, *texts.values()])
    for call in training:
        if call.has_other_variables or "SHELLOPTS" in call.variables:
            continue  # Code that we can't read may have set the shell's options.
        rest = "\n".join(texts[call.script].split("\n")[call.line - 1 :])
        others = [text for script, text in texts.items() if script != call.script]
        is_handled = _MAY_PASS_A_FAILURE_ON.search("\n".join([rest, *others]))
        if call.hidden_by == "pipe" and "PIPESTATUS" not in everything:
            cause = "A pipe has the exit status of its last program"
            remedy = (
                "Put `set -o pipefail` before the pipe, or remove the pipe, as the job's log "
                "keeps all output anyway."
            )
        elif call.hidden_by == "statement" and (launched or call is training[-1]):
            if is_handled or re.search(r"\btrap\b.*\bERR\b", everything):
                continue
            cause = "The shell goes on to the next statement after a failure"
            remedy = "Put `set -e` first, or join the statements with &&."
        else:
            continue
        findings.warn(
            f"{label_of(code[call.script])}:{call.line}" if call.script else request.job,
            f"{cause}, so the job could complete although {_name_of(call)} crashed. {remedy}",
        )
        return


def check_arguments_arrive(
    request: Request, entry: Entry, job: CommandJob, code: Tree, findings: Findings
) -> None:
    """Report arguments that are added at the end of shell code, but won't reach the training."""
    placed = {slot.name for slot in expressions.slots(entry.text)}
    if not request.arguments and named_keys(request) <= placed:
        return
    if not _ends_in_a_program(entry.text):
        findings.refuse(
            request.job,
            "Arguments are added at the end of the command, but it ends in a pipe, a comment or a "
            f"finished statement. {_PLACE_THEM}",
        )
        return
    calls = find_invocations(job.replace(command=f"{entry.start} {entry.text} {_MARK}"), code)
    at = next((at for at, call in enumerate(calls) if _MARK in call.words), None)
    if at is None:
        return
    last, before = calls[at], calls[:at]
    launched = [call for call in before if launcher_of(call, code)]
    earlier = launched or [call for call in before if runs_own_python(call, code)]
    deaf = _why_a_shell_drops_them(last, code)
    if deaf:
        findings.warn(request.job, deaf)
    elif earlier and not any(launcher_of(call, code) for call in calls[at:]):
        is_a_mistake = launched or programs.is_utility(last.program)
        report = findings.warn if is_a_mistake else findings.note
        report(
            request.job,
            f"Arguments are added at the end of the command, so they go to {_name_of(last)} and "
            f"not to {_name_of(earlier[-1])}. {_PLACE_THEM if is_a_mistake else ''}".strip(),
        )


def _why_a_shell_drops_them(call: Invocation, code: Tree) -> str | None:
    """Return a message if an invocation starts shell code that won't pass its arguments on."""
    words, file = call.words, call.program if "/" in call.program else None
    if programs.is_shell(call.program):
        given = programs.read_shell_options(words, programs.program_position(words) + 1)
        file, text = given.file, "".join(words[at] for at in given.code)
        if text and text != _MARK and not re.search(r"\$\{?0", text):
            is_lost = words[given.code.stop] == _MARK or not _reads_arguments(text, code)
            message = (
                f"Arguments are added at the end of the command, where `{call.program} -c` "
                "doesn't pass them all on. Run the program directly, or write: bash -c 'PROGRAM "
                '"$@"\' bash'
            )
            return message if is_lost else None
    path = call.path_of(file or "")
    content = read_script(code, path)
    if content is None or (file == call.program and not is_shell_script(content)):
        return None
    if _reads_arguments(decode(content, errors="replace"), code):
        return None
    return (
        f"{path} never reads its arguments, so it ignores those from --data, --output and "
        '--sweep, and those after --. Pass them on, as in: torchrun train.py "$@"'
    )


def _reads_arguments(text: str, code: Tree) -> bool:
    """Return whether shell code may read its arguments. In a function, `$1` is the function's."""

    def sourced(match: re.Match[str]) -> str:
        if match[1] in code:
            return _text_of(code, match[1]) or match[0]
        return "" if ACTIVATION.search(match[1]) else match[0]

    text = _SOURCING.sub(sourced, text)
    if "BASH_ARGV" in text:
        return True
    try:
        commands = [each for pipeline in shell.parse(text).script for each in pipeline]
    except shell.TooComplexError:
        return True
    for function in reversed([each for each in commands if each.defines]):
        text = text[: function.start] + text[function.end :]
    return bool(_READS_ARGUMENTS.search(text))


def _ends_in_a_program(text: str) -> bool:
    """Return whether one more word would be an argument of the last pipeline's only program."""
    try:
        pipelines = shell.parse(f"{expressions.substitute(text, lambda _: 'x')} {_MARK}").script
    except shell.TooComplexError:
        return True
    words = pipelines[-1][0].words if pipelines and len(pipelines[-1]) == 1 else []
    return len(words) > 1 and words[-1].text == _MARK


def _name_of(call: Invocation) -> str:
    """Return the Python file that an invocation runs, or else its program."""
    name = next((word for word in call.words if word.endswith(".py")), call.program)
    return name.replace(UNKNOWN, "...")


def _text_of(code: Tree, path: str | None) -> str:
    return decode(read_script(code, path) or b"", errors="replace")
