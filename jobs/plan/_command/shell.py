"""How the shell would read text placed at given points of a command."""

import itertools
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

MARK = "\0"  # no command can hold it
_HEREDOC = re.compile(r"<<-?[ \t]*(['\"\\]?)([\w.-]+)['\"]?")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
# Commands that run their argument as shell code, or as arithmetic, which can run commands.
_EVALUATING = re.compile(
    r"(?:^|\s)(?:eval\s|let\s|(?:\S*/)?(?:ba|da|k|z)?sh(?:\s+-\S+)*\s+-\w*c\s)"
)


class Quoting(Enum):
    NONE = auto()
    ASSIGNMENT = auto()  # unquoted, in a word like NAME=...
    DOUBLE = auto()  # also a comment, and a here-document that expands variables
    SINGLE = auto()
    ESCAPED = auto()  # wherever else a variable would not be expanded
    EVALUATED = auto()  # expanded, and then read as code


@dataclass
class _Level:
    closer: str  # what ends it
    command_start: int
    word_start: int
    in_quotes: bool = False
    evaluated: bool = False


def quoting_at_marks(command: str) -> list[Quoting]:
    return _Scanner(command).scan()


class _Scanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._levels = [_Level("", 0, 0)]
        self._heredocs: list[tuple[str, Quoting]] = []
        self._found: list[Quoting] = []

    def scan(self) -> list[Quoting]:
        while self._at < len(self._text):
            self._step(self._levels[-1], self._text[self._at])
        return self._found

    def _step(self, level: _Level, char: str) -> None:
        if char == MARK:
            self._pass(self._at + 1, self._quoting(level))
        elif char == "\\":
            self._pass(self._at + 2, Quoting.ESCAPED)
        elif char == '"':
            level.in_quotes = not level.in_quotes
            self._at += 1
        elif level.closer and not level.in_quotes and self._starts(level.closer):
            self._at += len(self._levels.pop().closer)
        elif self._starts("$((") or (self._starts("((") and not level.in_quotes):
            self._open(3 if char == "$" else 2, "))", evaluated=True)
        elif self._starts("$(") or (char == "(" and not level.in_quotes):
            self._open(2 if char == "$" else 1, ")")
        elif char == "`":
            self._open(1, "`")
        elif level.in_quotes:
            self._at += 1
        else:
            self._step_unquoted(level, char)

    def _step_unquoted(self, level: _Level, char: str) -> None:
        if char == "'" or self._starts("$'"):
            inside = Quoting.EVALUATED if self._is_evaluated(level) else Quoting.SINGLE
            self._pass_match(r"'[^']*'?|\$'(?:\\.|[^'\\])*'?", inside)
        elif char == "#" and self._at == level.word_start:
            self._pass_match(r"[^\n]*", Quoting.DOUBLE)
        elif self._starts("<<<"):
            self._at += 3
        elif not level.evaluated and (heredoc := _HEREDOC.match(self._text, self._at)):
            self._heredocs.append((heredoc[2], Quoting.ESCAPED if heredoc[1] else Quoting.DOUBLE))
            self._at = heredoc.end()
        else:
            self._at += 1
            while char == "\n" and self._heredocs:
                word, quoting = self._heredocs.pop(0)
                self._pass_match(rf"(?m).*?(?:^\t*{re.escape(word)}$\n?|\Z)", quoting)
            if char in " \t\n;&|":
                level.word_start = self._at
            if char in "\n;&|":
                level.command_start = self._at

    def _quoting(self, level: _Level) -> Quoting:
        if self._is_evaluated(level):
            return Quoting.EVALUATED
        if level.in_quotes:
            return Quoting.DOUBLE
        is_assignment = _ASSIGNMENT.match(self._text, level.word_start, self._at)
        return Quoting.ASSIGNMENT if is_assignment else Quoting.NONE

    def _is_evaluated(self, level: _Level) -> bool:
        so_far = self._text[level.command_start : self._at]
        return level.evaluated or bool(_EVALUATING.search(so_far))

    def _starts(self, text: str) -> bool:
        return self._text.startswith(text, self._at)

    def _open(self, length: int, closer: str, *, evaluated: bool = False) -> None:
        evaluated = evaluated or self._is_evaluated(self._levels[-1])
        self._at += length
        self._levels.append(_Level(closer, self._at, self._at, evaluated=evaluated))

    def _pass(self, end: int, quoting: Quoting) -> None:
        self._found += [quoting] * self._text.count(MARK, self._at, end)
        self._at = end

    def _pass_match(self, pattern: str, quoting: Quoting) -> None:
        match = re.compile(pattern, re.DOTALL).match(self._text, self._at)
        self._pass(match.end() if match else len(self._text), quoting)


def simple_commands(command: str) -> Iterator[list[str]]:
    """The words of each, without quotes and comments. It stops at what it can't read."""
    text = re.sub(r"(?m)(^|\s)#.*", "", command).replace("\\\n", " ").replace("\n", " ; ")
    lexer = shlex.shlex(text, posix=True, punctuation_chars=";&|()")
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        for is_operator, words in itertools.groupby(
            lexer, lambda w: bool(w) and not w.strip(";&|()")
        ):
            if not is_operator:
                yield list(words)
    except ValueError:
        return
