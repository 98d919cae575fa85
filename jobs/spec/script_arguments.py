"""What follows `--`, as words of a command in which each value is an input.

So `--set`, `compare` and the studio know a value by its name, and it can't run as shell code.
"""

import re
import shlex
from collections.abc import Iterable, Sequence

from jobs.findings import refusal
from jobs.spec.expressions import Slot, pieces, slots

_FLAG = re.compile(r"--?[A-Za-z][\w.-]*", re.ASCII)
_PAIR = re.compile(
    r"([-+]{0,2}[A-Za-z][\w.-]*=)(.+)", re.ASCII | re.DOTALL
)  # argparse's or Hydra's


class ScriptArguments:
    def __init__(self, words: Sequence[str]) -> None:
        self._words = list(words)
        try:
            "".join(words).encode()
        except UnicodeEncodeError:
            raise refusal("--", "An argument isn't UTF-8. Check the terminal's encoding.") from None

    @property
    def _slots(self) -> list[Slot]:
        return [slot for word in self._words for slot in slots(word)]

    @property
    def outputs(self) -> list[str]:
        return [slot.name for slot in self._slots if slot.section == "outputs"]

    def pass_on(self, section: str, key: str, *, flag: str, given_by: str) -> None:
        """After `flag`, unless the user has given it a place."""
        if (slot := Slot(section, key)) in self._slots:
            return
        if any(word.partition("=")[0] == flag for word in self._words):
            raise refusal(
                given_by, f"It gives the script {flag}, and so do the arguments after --. Keep one."
            )
        # Last, since a script's subcommand must come before its flags.
        self._words += [flag, str(slot)]

    def as_command(self, taken: Iterable[str]) -> tuple[list[str], dict[str, str]]:
        """The words, and the inputs that they use. None of those has a name that is `taken`."""
        inputs: dict[str, str] = {}
        used = set(taken)

        def as_input(name: str, value: str) -> str:
            key = stem = re.sub(r"\W+", "_", name).strip("_")[:60]
            count = 1
            while key in used:
                key = f"{stem}_{(count := count + 1)}"
            used.add(key)
            inputs[key] = value
            slot = Slot("inputs", key)
            return str(slot) if shlex.quote(value) == value else f'"{slot}"'

        def convert(before: str, word: str) -> str:
            if slots(word):
                return "".join(
                    str(p) if isinstance(p, Slot) else shlex.quote(p) for p in pieces(word)
                )
            if not word or word == "--" or _FLAG.fullmatch(word):
                return shlex.quote(word)
            if pair := _PAIR.fullmatch(word):
                return pair[1] + as_input(*pair.groups())
            return as_input(before if _FLAG.fullmatch(before) else "argument", word)

        return list(map(convert, ["", *self._words], self._words)), inputs
