"""Read a command as a shell would, to find its words and how each part of it is quoted."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

MARK = "\0"  # marks a position to ask about, since no command can hold this character
_HEREDOC = re.compile(r"(<<-?)([ \t]*)(['\"\\]?)([\w.-]+)['\"]?")
_SINGLE_QUOTED = re.compile(r"'([^']*)(')?|\$'((?:\\.|[^'\\])*)(')?", re.DOTALL)
_COMMENT = re.compile(r"[^\n]*")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
# These commands run their argument as shell code, or as arithmetic, which can run commands.
_EVALUATING = re.compile(
    r"(?:^|\s)(?:eval\s|let\s|(?:\S*/)?(?:ba|da|k|z)?sh(?:\s+-\S+)*\s+-\w*c\s)"
)


class Quoting(Enum):
    """How the shell would treat a variable at some position in a command."""

    NONE = auto()
    ASSIGNMENT = auto()  # unquoted, in a word like NAME=...
    DOUBLE = auto()  # also a comment, and a here-document that expands variables
    SINGLE = auto()
    ESCAPED = auto()  # wherever else a variable would not be expanded
    EVALUATED = auto()  # expanded, and then read as code


def quoting_at_marks(command: str) -> list[Quoting]:
    """Return the quoting at each `MARK` in the command, in order."""
    return _Reader(command).read().quotings


def simple_commands(command: str) -> Iterator[list[str]]:
    """Yield the words of each simple command, without quotes and comments.

    A command ends at a line break, or at an unquoted `;`, `&`, `|` or parenthesis. The lines of a
    here-document count as commands, since it is often a script. A command with an unclosed quote
    is left out.
    """
    return filter(None, _Reader(command).read().commands)


@dataclass
class _Level:
    """The whole command, or what stands in one pair of parentheses or backticks in it."""

    closer: str  # the text that ends it
    command_start: int
    word_start: int
    in_quotes: bool = False  # whether a double quote is open at this level
    evaluated: bool = False  # whether all of it is read as code
    inside_word: bool = False  # whether it stands in double quotes, as in "$(date)"


class _Reader:
    """Goes through a command once, and collects its words and the quoting at each mark."""

    def __init__(self, text: str) -> None:
        self.quotings: list[Quoting] = []
        self.commands: list[list[str]] = [[]]  # the last one is being read
        self._word: list[str] = []  # the pieces of the word that is being read
        self._text = text
        self._at = 0
        self._levels = [_Level("", 0, 0)]
        self._heredocs: list[tuple[str, Quoting]] = []  # those that start on the next line
        self._single_quote_is_open = False

    def read(self) -> "_Reader":
        while self._at < len(self._text):
            self._read_next(self._levels[-1], self._text[self._at])
        self._end_word()
        if self._single_quote_is_open or any(level.in_quotes for level in self._levels):
            self.commands.pop()
        return self

    def _read_next(self, level: _Level, char: str) -> None:
        if char == MARK:
            self._word.append(self._advance(1, self._quoting(level)))
        elif char == "\\":
            self._read_escape(level)
        elif char == '"':
            level.in_quotes = not level.in_quotes
            self._advance(1)
            self._word.append("")  # A pair of quotes is a word even with nothing in it.
        elif level.closer and not level.in_quotes and self._starts(level.closer):
            self._levels.pop()
            self._add_text(self._advance(len(level.closer)))
        elif self._starts("$((") or (self._starts("((") and not level.in_quotes):
            self._open(3 if char == "$" else 2, "))", evaluated=True)
        elif self._starts("$(") or (char == "(" and not level.in_quotes):
            self._open(2 if char == "$" else 1, ")")
        elif char == "`":
            self._open(1, "`")
        elif level.in_quotes:
            self._word.append(self._advance(1))
        else:
            self._read_unquoted(level, char)

    def _read_escape(self, level: _Level) -> None:
        escaped = self._advance(2, Quoting.ESCAPED)[1:]
        if escaped != "\n":  # That only joins two lines.
            keeps_backslash = level.in_quotes and escaped not in '"$\\`'
            self._word.append(f"\\{escaped}" if keeps_backslash else escaped)

    def _read_unquoted(self, level: _Level, char: str) -> None:
        if quoted := _SINGLE_QUOTED.match(self._text, self._at):
            quoting = Quoting.EVALUATED if self._is_evaluated(level) else Quoting.SINGLE
            self._advance(len(quoted[0]), quoting)
            self._word.append(quoted[1] or quoted[3] or "")
            self._single_quote_is_open = not (quoted[2] or quoted[4])
        elif char == "#" and self._at == level.word_start:
            self._advance_over(_COMMENT, Quoting.DOUBLE)
        elif self._starts("<<<"):
            self._add_text(self._advance(3))
        elif not level.evaluated and (heredoc := _HEREDOC.match(self._text, self._at)):
            operator, blanks, quote, delimiter = heredoc.groups()
            self._heredocs.append((delimiter, Quoting.ESCAPED if quote else Quoting.DOUBLE))
            self._advance(len(heredoc[0]))
            self._add_text(operator + blanks + delimiter)
        else:
            self._add_text(self._advance(1))
            while char == "\n" and self._heredocs:
                self._read_heredoc(level, *self._heredocs.pop(0))
            if char in " \t\n;&|":
                level.word_start = self._at
            if char in "\n;&|":
                level.command_start = self._at

    def _read_heredoc(self, level: _Level, delimiter: str, quoting: Quoting) -> None:
        pattern = re.compile(rf"(?ms).*?(?:^\t*{re.escape(delimiter)}$\n?|\Z)")
        body = self._advance_over(pattern, quoting)
        if level.inside_word:
            self._word.append(body)
            return
        # Each line is read alone, so that an apostrophe in plain text can't hide what follows.
        for line in body.replace("\\\n", "").split("\n"):
            self.commands += [*simple_commands(line), []]

    def _open(self, length: int, closer: str, *, evaluated: bool = False) -> None:
        """Read the text that opens a nested level, and enter that level."""
        outer = self._levels[-1]
        evaluated = evaluated or self._is_evaluated(outer)
        self._add_text(self._advance(length))
        inside_word = outer.inside_word or outer.in_quotes
        self._levels.append(
            _Level(closer, self._at, self._at, evaluated=evaluated, inside_word=inside_word)
        )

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

    def _advance(self, length: int, quoting: Quoting = Quoting.NONE) -> str:
        """Move past some text and return it. Each mark in it gets this quoting."""
        text = self._text[self._at : self._at + length]
        self.quotings += [quoting] * text.count(MARK)
        self._at += length
        return text

    def _advance_over(self, pattern: re.Pattern[str], quoting: Quoting) -> str:
        match = pattern.match(self._text, self._at)
        assert match  # Both patterns match any text.
        return self._advance(len(match[0]), quoting)

    def _add_text(self, text: str) -> None:
        """Add text to the words. Outside quotes, a blank ends a word and an operator a command."""
        level = self._levels[-1]
        for char in text:
            if level.in_quotes or level.inside_word or char not in " \t\n;&|()":
                self._word.append(char)
                continue
            self._end_word()
            if char not in " \t":
                self.commands.append([])

    def _end_word(self) -> None:
        if self._word:
            self.commands[-1].append("".join(self._word))
            self._word = []
