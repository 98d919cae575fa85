"""Parse a command as bash would, into its pipelines, its words and the quoting of their parts.

The parser accepts any text. What bash would call a syntax error, such as an unclosed quote, simply
runs to the end.
"""

import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

MAX_NESTING = 64
ASSIGNMENT = re.compile(r"(?P<name>[A-Za-z_]\w*)(?P<subscript>\[[^]\n]{0,200}\])?(?P<append>\+?)=")
_WORD_END = r"(?:[ \t\n;&|()]|[<>](?!\()|\Z)"
_BLANKS = r"(?:[ \t]|\\\n)*"
_REDIRECTION = r"(?:\d*(?:<<<|<<-?|[<>]&|<>|>[>|]?|<)|&>>?)(?!\()"
_SEPARATOR = r"\|\||\|&?|&&(?!>)|&(?!>[^(])|[;)\n]"
_FUNCTION = r"function\s+([\w.:-]+)(?:\s*\(\s*\))?\s*|([\w.:-]+)[ \t]*\(\s*\)\s*"
# The keywords that start a compound command, each with the one that ends it.
_COMPOUNDS = {"{": "}", "if": "fi", "while": "done", "until": "done"}
_COMPOUNDS_WITH_WORDS = {"for": "done", "select": "done", "case": "esac"}


class TooComplexError(Exception):
    """The command nests too deeply, or expands to too much text, to be checked."""


class Quoting(Enum):
    """How the shell would treat a variable at some position in a command."""

    NONE = auto()
    ASSIGNMENT = auto()  # unquoted, in a word like NAME=...
    DOUBLE = auto()  # also a comment, arithmetic, and a here-document that expands variables
    SINGLE = auto()
    ESCAPED = auto()  # after a backslash, in $'...', or in a quoted here-document


@dataclass(frozen=True)
class Text:
    """Literal text, without its quotes."""

    text: str
    quoting: Quoting


@dataclass(frozen=True)
class Variable:
    """`$NAME` or `${NAME...}`. As in the classes below, `text` is all of it as typed."""

    text: str
    name: str
    modifier: "Word"  # what follows the name, such as `:-default` or `[1]`


@dataclass(frozen=True)
class Substitution:
    """Commands in `$(...)`, backticks, `<(...)` or `>(...)`."""

    text: str
    script: "Script"


@dataclass(frozen=True)
class Arithmetic:
    """`$((...))`, `((...))` or `$[...]`."""

    text: str
    expression: "Word"


@dataclass(frozen=True)
class Array:
    """The parentheses of `NAME=(...)`."""

    text: str
    words: "list[Word]"


Part = Text | Variable | Substitution | Arithmetic | Array


@dataclass
class Word:
    """One word of a command, before the shell expands it."""

    parts: list[Part]

    @property
    def text(self) -> str:
        """The word without its quotes."""
        return "".join(part.text for part in self.parts)

    @property
    def is_quoted(self) -> bool:
        """Whether any part of it is quoted."""
        unquoted = (Quoting.NONE, Quoting.ASSIGNMENT)
        return any(isinstance(part, Text) and part.quoting not in unquoted for part in self.parts)


@dataclass
class Redirection:
    """An operator such as `>` with its file, or a here-document or here-string with its text."""

    operator: str
    target: Word


@dataclass
class Command:
    """A simple command, or a compound one such as a loop, which has a body."""

    words: list[Word] = field(default_factory=list)
    redirections: list[Redirection] = field(default_factory=list)
    body: "Script" = field(default_factory=list)
    is_loop: bool = False
    defines: str | None = None  # the name of the function whose body this is
    keyword: str = ""  # what starts a compound command, such as `if` or `(`
    follows: str = ""  # the `&&` or `||` before it, if any
    start: int = 0  # its position in the text, or in the backticks that it stands in
    end: int = 0


Script = list[list[Command]]  # a list of pipelines


@dataclass
class Parsed:
    """A command's tree, and flat lists of what is in it at any depth."""

    script: Script = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)  # comments too
    open_quote: str = ""  # the quote or backtick that is never closed, if any


def parse(text: str) -> Parsed:
    """Parse a command. It raises a TooComplexError past `MAX_NESTING` levels."""
    parsed = Parsed()
    parsed.script = _Parser(text, parsed, depth=0).script(r"\Z")
    return parsed


def simple_commands(text: str) -> Iterator[list[str]]:
    """Yield the words of each simple command, without quotes, comments and redirections.

    The lines of a here-document count as commands, since it is often a script. Each is read alone,
    so that an apostrophe in plain text can't hide what follows.
    """
    for command in parse(text).commands:
        if command.words:
            yield [word.text for word in command.words]
        for redirection in command.redirections:
            if redirection.operator in ("<<", "<<-"):
                for line in redirection.target.text.replace("\\\n", "").split("\n"):
                    with contextlib.suppress(TooComplexError):
                        yield from simple_commands(line)


@functools.lru_cache(maxsize=256)
def _compiled(pattern: str) -> re.Pattern[str]:
    """Return a compiled pattern. `re`'s own cache is much slower for one that has flags."""
    return re.compile(pattern, re.DOTALL)


class _Parser:
    """A recursive-descent parser. Each method reads one construct, from the current position."""

    def __init__(self, text: str, parsed: Parsed, depth: int) -> None:
        self._source, self._parsed, self._depth = text, parsed, depth
        self._at = 0
        self._here_documents: list[Redirection] = []  # those whose text starts on the next line

    def script(self, closer: str) -> Script:
        """Read pipelines, up to and including what matches `closer`."""
        script: Script = []
        is_piped, follows = False, ""
        with self._nested():
            while True:
                self._skip_blanks()
                if self._take(rf"{closer}|\Z"):
                    return script
                separator = self._take(_SEPARATOR)
                if not separator:
                    if not is_piped:
                        script.append([])
                    script[-1].append(self._command())
                    script[-1][-1].follows = follows
                    is_piped, follows = False, ""
                elif separator[0] == "\n":
                    self._read_here_documents()
                else:
                    is_piped = bool(script) and separator[0] in ("|", "|&")
                    follows = separator[0] if separator[0] in ("&&", "||") else ""

    def _command(self) -> Command:
        command = Command(start=self._at)
        self._parsed.commands.append(command)
        while self._take(rf"(?:then|do|else|elif|!|time(?: +-p)?)(?={_WORD_END})"):
            self._skip_blanks()
        function = self._take(_FUNCTION)
        if function:
            command.defines = function[1] or function[2]
            with self._nested():
                command.body = [[self._command()]]
        elif not self._read_compound(command):
            self._read_words(command)
        command.end = self._at
        return command

    def _read_compound(self, command: Command) -> bool:
        """Read a subshell, a group, a branch or a loop, and return whether there is one here."""
        found = self._sees(rf"(?:[a-z]+|\{{)(?={_WORD_END})")
        keyword = found[0] if found else ""
        if keyword in _COMPOUNDS:
            self._at += len(keyword)
            closer = rf"{_COMPOUNDS[keyword]}(?={_WORD_END})"
        elif keyword in _COMPOUNDS_WITH_WORDS:
            self._read_words(command)
            closer = rf"{_COMPOUNDS_WITH_WORDS[keyword]}(?={_WORD_END})"
        elif self._take(r"\((?!\()"):
            keyword, closer = "(", r"\)"
        else:
            return False
        command.keyword = keyword
        command.body, command.is_loop = self.script(closer), closer.startswith("done")
        while self._take(rf"{_BLANKS}(?={_REDIRECTION})"):
            command.redirections.append(self._redirection())
        return True

    def _read_words(self, command: Command) -> None:
        words = command.words
        while True:
            self._skip_blanks()
            is_in_test = words and words[0].text == "[[" and words[-1].text != "]]"
            if is_in_test and self._take(r"[&|()\n]|[<>](?!\()"):
                continue  # Between [[ and ]], these are operators of the test.
            if self._sees(_REDIRECTION):
                command.redirections.append(self._redirection())
            elif self._sees(r"\(\("):
                words.append(Word([self._arithmetic()]))
            elif self._sees(_WORD_END):
                return
            else:
                words.append(self._word())

    def _redirection(self) -> Redirection:
        operator = self._expect(_REDIRECTION)[0].lstrip("0123456789")
        self._take(_BLANKS)
        redirection = Redirection(operator, self._word())
        if operator in ("<<", "<<-"):
            self._here_documents.append(redirection)
        return redirection

    def _read_here_documents(self) -> None:
        """Read the text of each waiting here-document, which takes the place of its delimiter."""
        for document in self._here_documents:
            delimiter = document.target
            indent = r"\t*" if document.operator == "<<-" else ""
            text = self._expect(rf"(?m)(.*?)(?:^{indent}{re.escape(delimiter.text)}$\n?|\Z)")[1]
            if delimiter.is_quoted:
                document.target = Word([self._text(text, Quoting.ESCAPED)])
            else:
                inner = _Parser(text, self._parsed, self._depth)
                document.target = Word(inner._parts(r"\Z", Quoting.DOUBLE, has_quotes=False))
        self._here_documents = []

    def _word(self) -> Word:
        is_assignment = ASSIGNMENT.match(self._source, self._at)
        parts = self._parts(_WORD_END, Quoting.ASSIGNMENT if is_assignment else Quoting.NONE)
        if is_assignment and self._at == is_assignment.end() and self._sees(r"\("):
            parts.append(self._array())
        return Word(parts)

    def _parts(self, end: str, quoting: Quoting, *, has_quotes: bool = True) -> list[Part]:
        """Read the parts of a word, up to what matches `end`."""
        parts: list[Part] = []
        with self._nested():
            while not self._sees(rf"{end}|\Z"):
                if has_quotes and self._take('"'):
                    # The empty text stands for the quotes, which may have nothing in them.
                    parts += [Text("", Quoting.DOUBLE), *self._parts('"', Quoting.DOUBLE)]
                    self._close('"')
                else:
                    parts.append(self._part(quoting))
        return parts

    def _part(self, quoting: Quoting) -> Part:
        start, is_unquoted = self._at, quoting is not Quoting.DOUBLE
        if self._take(r"\\\n"):
            return Text("", quoting)  # That only joins two lines.
        if found := self._take(r"\\(.)"):
            keeps_backslash = not is_unquoted and found[1] not in '"$\\`'
            return self._text(found[0] if keeps_backslash else found[1], Quoting.ESCAPED)
        if is_unquoted and (found := self._take(r"'([^']*)")):
            self._close("'")
            return self._text(found[1], Quoting.SINGLE)
        if is_unquoted and (found := self._take(r"\$'((?:\\.|[^'\\])*)")):
            self._close("'")
            return self._text(found[1], Quoting.ESCAPED)
        if self._sees(r"\$\(\(|\$\["):
            return self._arithmetic()
        if self._take(r"[$<>]\(" if is_unquoted else r"\$\("):
            script = self.script(r"\)")
            return Substitution(self._source[start : self._at], script)
        if found := self._take(r"`((?:\\.|[^`\\])*)"):
            self._close("`")
            inner = _Parser(re.sub(r"\\([$`\\])", r"\1", found[1]), self._parsed, self._depth)
            return Substitution(self._source[start : self._at], inner.script(r"\Z"))
        if found := self._take(r"\$\{([#!]?(?:\w+|[@*])?)"):
            modifier = Word(self._parts(r"\}", quoting))
            self._take(r"\}")
            return Variable(self._source[start : self._at], found[1], modifier)
        if found := self._take(r"\$([A-Za-z_]\w*|[\d@*#$])"):
            return Variable(found[0], found[1], Word([]))
        return self._text(self._expect(r"[\w./=-]+|.")[0], quoting)

    def _arithmetic(self) -> Arithmetic:
        start = self._at
        brackets = self._expect(r"\$?(\(\(|\[)")[1]
        opener, closer = "()" if brackets == "((" else "[]"
        either = f"[{re.escape(opener + closer)}]"
        parts: list[Part] = []
        still_open = len(brackets)
        while still_open:
            parts += self._parts(either, Quoting.DOUBLE)
            bracket = self._take(either)
            if not bracket:
                break
            still_open += 1 if bracket[0] == opener else -1
            parts.append(Text(bracket[0], Quoting.DOUBLE))
        return Arithmetic(self._source[start : self._at], Word(parts))

    def _array(self) -> Array:
        start, words = self._at, []
        with self._nested():
            while not self._take(r"\)|\Z"):
                if not self._take(_WORD_END):
                    words.append(self._word())
                self._skip_blanks()
        return Array(self._source[start : self._at], words)

    def _close(self, quote: str) -> None:
        """Move past a closing quote, or note that the text ends without it."""
        if not self._take(quote):
            self._parsed.open_quote = quote

    def _skip_blanks(self) -> None:
        """Move past blanks, and past a comment that follows them."""
        comment = self._expect(rf"{_BLANKS}(#[^\n]*)?")[1]
        if comment:
            self._text(comment, Quoting.DOUBLE)

    def _text(self, text: str, quoting: Quoting) -> Text:
        self._parsed.texts.append(Text(text, quoting))
        return self._parsed.texts[-1]

    def _sees(self, pattern: str) -> re.Match[str] | None:
        return _compiled(pattern).match(self._source, self._at)

    def _take(self, pattern: str) -> re.Match[str] | None:
        """Move past what matches here, if anything does."""
        found = self._sees(pattern)
        if found:
            self._at = found.end()
        return found

    def _expect(self, pattern: str) -> re.Match[str]:
        found = self._take(pattern)
        assert found, pattern
        return found

    @contextlib.contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise TooComplexError
        yield
        self._depth -= 1
