"""Turn a script's arguments, data, outputs and swept values into the words of its command."""

import re
import shlex
from collections.abc import Iterable, Sequence

from jobs.findings import refusal
from jobs.spec._script.program import Program
from jobs.spec._script.styles import Style
from jobs.spec.expressions import Slot, pieces, slots, substitute

_FLAG = re.compile(r"--?[A-Za-z][\w.-]*", re.ASCII)
# This matches argparse's --name=value, and Hydra's name=value and +name=value.
_PAIR = re.compile(r"([-+]{0,2}[A-Za-z][\w.-]*=)(.+)", re.ASCII | re.DOTALL)
_OVERRIDE = re.compile(r"[+~]{0,2}[A-Za-z_][\w./@-]*=|~\w")
_PATH_OVERRIDE = re.compile(r"(\+{0,2}[\w.-]+=)(\$\{\{[^{}]+\}\}[\w./-]*)")
# Nodes that start in the same second would otherwise write different files of one name.
_RUN_FOLDER = "hydra.run.dir=outputs/node_${oc.env:NODE_RANK}"


def key_of(name: str) -> str:
    """Return the name under which a job has a value, such as `data_root` for `data.root`."""
    return re.sub(r"\W", "_", name.strip().lstrip("+"))


def breaks_overrides(program: Program) -> bool:
    """Return whether a shell script has a flag between its Hydra overrides and its `"$@"`."""
    are_overrides = [bool(_OVERRIDE.match(word.text)) for word in program.in_shell_script]
    if not any(are_overrides):
        return False
    return any(
        word.text[:1] == "-" for word in program.in_shell_script[are_overrides.index(True) :]
    )


class ScriptArguments:
    """The arguments after `--`, as words of a command in which each value is an input.

    That lets `--set`, `compare` and the studio know a value by its name, and keeps it from running
    as shell code. `command` is the text that they follow, if the user wrote that too.
    """

    def __init__(self, words: Sequence[str], style: Style = Style.SPACE, command: str = "") -> None:
        self._words, self._style, self._command = list(words), style, command
        self._spellings: dict[Slot, str] = {}  # the shell text of a slot that isn't pasted bare
        self._paths: set[Slot] = set()
        self._front: int | None = None  # how many words were added before the user's, if any are
        self._rest = ""  # the end of the command, which follows those
        self.has_added = False  # whether the program gets a flag that the user didn't write
        self._ours: set[str] = set()  # the words that hold no value of the user's
        try:
            "".join(words).encode()
        except UnicodeEncodeError:
            raise refusal("--", "An argument isn't UTF-8. Check the terminal's encoding.") from None

    @property
    def _slots(self) -> list[Slot]:
        return [slot for text in (self._command, *self._words) for slot in slots(text)]

    @property
    def outputs(self) -> list[str]:
        """The names of the outputs that the arguments use."""
        return [slot.name for slot in self._slots if slot.section == "outputs"]

    def add_flag(self, section: str, key: str, *, flag: str, given_by: str) -> None:
        """Pass an input's or an output's path as `flag`, unless the arguments already use it."""
        self._paths.add(Slot(section, key))
        self._add(Slot(section, key), flag.removeprefix("--"), given_by)

    def add_swept(self, key: str, name: str, spelling: str) -> None:
        """Pass a swept value, unless the arguments already use it. `spelling` is its shell text."""
        slot = Slot("search_space", key)
        self._spellings[slot] = self._spellings[Slot("inputs", key)] = spelling
        if Slot("inputs", key) not in self._slots:
            # Parsers differ on whether these are one flag, and the sweep would be wasted if so.
            for other in {name.replace("_", "-"), name.replace("-", "_")} - {name}:
                self._refuse_clash(other, "--sweep")
            self._add(slot, name, "--sweep")

    def follow_overrides(self, program: Program, text: str) -> str:
        """Have added words follow the Hydra overrides that shell code gives the program.

        `text` is the user's shell code. Return the part of it that goes before the added words.
        """
        if self._style is not Style.HYDRA or any(map(_OVERRIDE.match, self._words)):
            return text
        ends = [word.end for word in program.in_command if _OVERRIDE.match(word.text)]
        if ends:
            self._front, self._rest = 0, text[ends[-1] :].removeprefix(" ")
            return text[: ends[-1]]
        if any(_OVERRIDE.match(word.text) for word in program.in_shell_script):
            self._front = 0
        return text

    def give_each_node_a_folder(self) -> None:
        """Have Hydra write to a folder for each node, unless the arguments say where."""
        if not re.search(r"hydra[./]|--multirun|--config-(dir|path)|-c[dp]\b", self._text):
            self._ours.add(_RUN_FOLDER)
            self._append([_RUN_FOLDER])

    @property
    def _text(self) -> str:
        return " ".join([self._command, *self._words])

    def _add(self, slot: Slot, name: str, given_by: str) -> None:
        if slot in self._slots:
            return
        if self._style is not Style.HYDRA and re.search("[+@]", name):
            raise refusal(
                given_by,
                f"'{name}' is written as a Hydra override, but the code doesn't seem to use "
                "Hydra. Give a plain name, or add --arg-style hydra.",
            )
        self._refuse_clash(name, given_by)
        flag, self.has_added = self._flag(name), True
        self._append([flag, str(slot)] if self._style is Style.SPACE else [f"{flag}={slot}"])

    def _flag(self, name: str) -> str:
        return f"--{name}" if self._style in (Style.SPACE, Style.EQUALS) else name

    def _refuse_clash(self, name: str, given_by: str) -> None:
        flag = self._flag(name.lstrip("+"))
        places = {"the arguments after --": self._words, "--command": self._command.split()}
        for place, words in places.items():
            if any(word.lstrip("+'\"").partition("=")[0] == flag for word in words):
                raise refusal(
                    given_by,
                    f"The script would get {flag} twice, from {given_by} and from {place}. Keep "
                    "one.",
                )

    def _append(self, words: list[str]) -> None:
        """Add words at the end, since a script's subcommand must come before its flags.

        Hydra needs all its overrides next to each other, so there the words follow the last one.
        """
        at = len(self._words)
        if self._front is not None:
            at, self._front = self._front, self._front + len(words)
        elif self._style is Style.HYDRA:
            ends = (end for end, word in enumerate(self._words, 1) if _OVERRIDE.match(word))
            at = max(ends, default=at)
        self._words[at:at] = words

    def as_command(self, taken: Iterable[str]) -> tuple[list[str], dict[str, str]]:
        """Return the words, and the new inputs that they use, whose names avoid `taken`."""
        inputs: dict[str, str] = {}
        used = set(taken)

        def as_input(name: str, value: str) -> str:
            key = stem = re.sub(r"\W+", "_", name).strip("_")[:60]
            count = 1
            while key in used:
                count += 1
                key = f"{stem}_{count}"
            used.add(key)
            inputs[key] = value
            slot = Slot("inputs", key)
            return str(slot) if shlex.quote(value) == value else f'"{slot}"'

        def convert(before: str, word: str) -> str:
            if slots(word):
                return self._with_slots(word)
            if not word or word == "--" or _FLAG.fullmatch(word) or word in self._ours:
                return shlex.quote(word)
            pair = _PAIR.fullmatch(word)
            if pair:
                return pair[1] + as_input(*pair.groups())
            return as_input(before if _FLAG.fullmatch(before) else "argument", word)

        words = list(map(convert, ["", *self._words], self._words))
        if self._rest:
            words.insert(self._front or 0, self._rest)
        return words, inputs

    def _with_slots(self, word: str) -> str:
        """Return the shell text of a word that has expressions in it."""
        override = _PATH_OVERRIDE.fullmatch(word) if self._style is Style.HYDRA else None
        if override and all(s in self._paths or s.section == "outputs" for s in slots(word)):
            # Outside quotes, Hydra's grammar takes no =, comma or letter beyond ASCII in a path.
            return f"{override[1]}\"'{substitute(override[2], str)}'\""
        return "".join(
            self._spellings.get(piece, str(piece))
            if isinstance(piece, Slot)
            else shlex.quote(piece)
            for piece in pieces(word)
        )
