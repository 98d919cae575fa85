"""Find the Python program that gets the words at the end of a job's command.

No variable of the shell is followed, so a program that one of them names isn't found.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from amlstack_runtime.launch import import_roots
from jobs.spec._script.entry import SHELL_SUFFIXES, Entry, find_module
from jobs.spec.text import decode

# These parts of a word may have blanks in them: quotes, substitutions and Azure's expressions.
_ENCLOSED = r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|`[^`]*`|\$\((?:[^()]|\([^()]*\))*\)|\$\{\{?[^{}]*\})"""
_TOKEN = re.compile(
    r"\\\r?\n|#[^\n]*|(?P<separator>&&|[|;\n])"
    rf"|(?P<word>(?:{_ENCLOSED}|\\[^\r\n]|[^\s;|&\\]|&(?!&))+)",
    re.DOTALL,
)
_ALL_ARGUMENTS = re.compile(r"\$[@*]|\$\{[@*](:[^}]*)?\}")


class Word(NamedTuple):
    """A word of shell code, without its quotes."""

    text: str
    end: int = 0  # its end's position in the code


class Program(NamedTuple):
    """A Python program, and the arguments that shell code gives it before those after `--`."""

    file: Path | None = None  # None if it wasn't found in the code
    in_command: Sequence[Word] = ()
    in_shell_script: Sequence[Word] = ()


def program_of(entry: Entry, arguments: Sequence[str]) -> Program:
    """Return the program that gets an entry's arguments, directly or through a shell script."""
    if not entry.is_shell_code:
        return Program(entry.file)
    typed, passed = _commands(entry.text)[-1], [Word(text) for text in arguments]
    file, at = (entry.file, len(typed)) if entry.file else _first_file(entry, [*typed, *passed])
    if not file or not file.name.lower().endswith(SHELL_SUFFIXES):
        return Program(file, typed[at:])
    for words in _commands(decode(file.read_bytes(), errors="replace")):
        places = [place for place, word in enumerate(words) if _ALL_ARGUMENTS.fullmatch(word.text)]
        if places and words[0].text not in ("echo", "printf"):
            before = words[: places[0]]
            inner, start = _first_file(entry, [*before, *[*typed, *passed][at:]])
            # An argument may name the program, as after `torchrun "$@"`, but not after `set --`.
            is_run = start <= len(before) or (before and before[0].text not in ("set", "for"))
            if inner and inner.suffix == ".py" and is_run:
                return Program(inner, typed[at + max(0, start - len(before)) :], before[start:])
    return Program()


def _commands(code: str) -> list[list[Word]]:
    """Split shell code into the words of each command, and leave out its comments."""
    commands: list[list[Word]] = [[]]
    for token in _TOKEN.finditer(code):
        if token["separator"]:
            commands.append([])
        elif token["word"]:
            commands[-1].append(Word(re.sub("[\"']", "", token[0]), token.end()))
    return commands


def _first_file(entry: Entry, words: Sequence[Word]) -> tuple[Path | None, int]:
    """Return the first script or module that some words name, and where its arguments start."""
    for at, word in enumerate(words, 1):
        if at > 1 and words[at - 2].text == "-m":
            module = find_module(word.text, import_roots(entry.folder))
            if module:  # Any other may be a launcher, with the program after it.
                return module, at
        elif word.text.lower().endswith((".py", *SHELL_SUFFIXES)) and "=" not in word.text:
            file = entry.folder / word.text
            return (file if os.path.isfile(file) else None), at  # noqa: PTH113, for a long name
    return None, len(words)
