"""The warnings that a project has accepted for good, and what `strict` makes of the others.

A project lists them in `.amlaccept`. Records keep every warning, and the list is applied whenever
one is read, so a change to it also holds for earlier jobs and for steps that are reused.
"""

import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from jobs.backend import Run
from jobs.findings import Finding, Level, RefusedError, refusal
from jobs.plan._files.ignore import ACCEPT_FILE
from jobs.spec.text import decode

_LARGEST_FILE = 64 * 1024
HOW_TO_ACCEPT = (
    f"To accept a warning for good, put the name or the path that it is about on a line of "
    f"{ACCEPT_FILE}."
)
STRICT_ERROR = Finding(
    Level.ERROR, "--strict", f"This flag allows no warning, and there is one. {HOW_TO_ACCEPT}"
)


@dataclass(frozen=True)
class Accepted:
    """The lines of an `.amlaccept`. Each accepts the warnings that have its text as whole words."""

    patterns: tuple[re.Pattern[str], ...] = ()

    @classmethod
    def of_project(cls) -> Self:
        """Read the nearest file in or above the current folder, if there is one."""
        files = (folder / ACCEPT_FILE for folder in (Path.cwd(), *Path.cwd().parents))
        file = next(filter(Path.is_file, files), None)
        if not file:
            return cls()
        if file.stat().st_size > _LARGEST_FILE:
            raise refusal(str(file), "This is larger than 64 KiB. Remove the lines that are stale.")
        lines = map(_text_of, decode(file.read_bytes(), errors="replace").splitlines())
        return cls(tuple(_pattern_for(line) for line in lines if re.search(r"\w", line)))

    def covers(self, warning: str) -> bool:
        """Return whether any line accepts a warning."""
        text = _normalised(warning)
        return any(pattern.search(text) for pattern in self.patterns)

    def left_of(self, findings: Iterable[Finding]) -> list[Finding]:
        """Return the findings without the accepted warnings. An error can't be accepted."""
        return [
            each
            for each in findings
            if each.level is not Level.WARNING or not self.covers(f"{each.where}: {each.message}")
        ]

    def applied_to(self, run: Run) -> Run:
        """Return a job without the accepted warnings, its own and its children's."""
        if not self.patterns:
            return run
        return run.replace(
            warnings=[warning for warning in run.warnings if not self.covers(warning)],
            children={key: self.applied_to(child) for key, child in run.children.items()},
        )


def has_warning(findings: Iterable[Finding]) -> bool:
    return any(finding.level is Level.WARNING for finding in findings)


def refuse_warnings(findings: list[Finding]) -> None:
    """Raise a RefusedError with all the findings, if any of them is a warning."""
    if has_warning(findings):
        raise RefusedError([*findings, STRICT_ERROR])


def _text_of(line: str) -> str:
    """Return a line without its comment, and without the quotes, `./` or `/` around a path.

    Of a warning that is pasted whole, only the message counts, since its place may be a job's name.
    """
    text = _normalised(re.sub(r"(^|\s)#.*", "", line))
    text = re.sub(r"^(.*?: )?warning: ", "", text)
    return text.strip("\"'`").removeprefix("./").rstrip("/")


def _normalised(text: str) -> str:
    """Return a text with single spaces, forward slashes, and accents spelt in one way."""
    return unicodedata.normalize("NFC", " ".join(text.split())).replace("\\", "/")


def _pattern_for(text: str) -> re.Pattern[str]:
    """Return the pattern that finds a text, unless it is only a piece of a longer name there."""
    spellings = {text, _normalised(os.path.expanduser(text))}  # noqa: PTH111
    return re.compile(rf"(?<![\w.-])({'|'.join(map(re.escape, spellings))})(?![\w-]|\.\w)")
