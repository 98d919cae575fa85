"""Findings: the errors, warnings and notes about a request, each with its place and remedy."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from amlstack._packages import check_imports

try:  # Nearly every module imports this one, so here is where a hidden `infra` shows first.
    from infra._wording import nearest as nearest
    from infra._wording import suggest as suggest
except ImportError:
    check_imports("infra")
    raise


class Level(StrEnum):
    """How serious a finding is."""

    ERROR = "error"  # can't work, or surely wastes money
    WARNING = "warning"  # risky
    NOTE = "note"


@dataclass(frozen=True)
class Finding:
    """One error, warning or note. `where` is its place, such as `job.yml:3` or a flag."""

    level: Level
    where: str
    message: str

    def __str__(self) -> str:
        return f"{self.where}: {self.level}: {self.message}".removeprefix(": ")


class RefusedError(Exception):
    """The request was turned down before anything ran. `findings` has the causes and remedies."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = list(findings)
        super().__init__("\n".join(map(str, self.findings)))

    def __reduce__(self) -> tuple[type["RefusedError"], tuple[list[Finding]]]:
        """Pickle it by its findings, so that a process pool can hand it back whole."""
        return type(self), (self.findings,)


class Findings:
    """Collects findings, so that the user gets them all at once.

    With `force`, what `refuse_unless_forced` reports is only a warning.
    """

    def __init__(self, *, force: bool = False) -> None:
        self._force = force
        self._found: dict[Finding, list[str]] = {}  # with the steps in which each was found
        self._step: str | None = None

    def __iter__(self) -> Iterator[Finding]:
        return iter(dict.fromkeys(_naming(steps, each) for each, steps in self._found.items()))

    def extend(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if finding.level is Level.ERROR:  # A back end may refuse what planning only suspects.
                self._found.pop(replace(finding, level=Level.WARNING), None)
            steps = self._found.setdefault(finding, [])
            if self._step and self._step not in steps and finding.level is not Level.NOTE:
                steps.append(self._step)

    @contextlib.contextmanager
    def in_step(self, step: str | None) -> Iterator[None]:
        """Name a pipeline's step in each error and warning that is recorded meanwhile.

        A finding's place may not tell: it can be a flag, or a component that several steps share.
        """
        outer, self._step = self._step, step
        try:
            yield
        finally:
            self._step = outer

    def refuse(self, where: str, message: str) -> None:
        """Record an error. This doesn't raise, so that the other checks can go on."""
        self.extend([Finding(Level.ERROR, where, message)])

    def refuse_unless_forced(self, where: str, message: str) -> None:
        """Refuse a valid job that can't work or surely wastes money, unless the user insists."""
        (self.warn if self._force else self.refuse)(where, message)

    def warn(self, where: str, message: str) -> None:
        self.extend([Finding(Level.WARNING, where, message)])

    def note(self, where: str, message: str) -> None:
        self.extend([Finding(Level.NOTE, where, message)])

    def note_once(self, where: str, message: str) -> None:
        """Record a note unless its message is there already, as from another pipeline step."""
        if all(finding.message != message for finding in self._found):
            self.note(where, message)

    @property
    def refused(self) -> bool:
        """Whether any finding is an error."""
        return any(finding.level is Level.ERROR for finding in self._found)

    def raise_if_refused(self) -> None:
        """Raise a RefusedError with all the findings, if any of them is an error."""
        if self.refused:
            raise RefusedError(self)


def _naming(steps: list[str], finding: Finding) -> Finding:
    """Return the finding with the first few of these steps named at its end."""
    if not steps:
        return finding
    names = ", ".join(steps[:3]) + (f" and {len(steps) - 3} more" if len(steps) > 3 else "")
    noun = "steps" if len(steps) > 1 else "step"
    return replace(finding, message=f"{finding.message} ({noun} {names})")


def refusal(where: str, message: str) -> RefusedError:
    """Return the error to raise for a finding after which nothing more can be checked."""
    return RefusedError([Finding(Level.ERROR, where, message)])
