"""The verdict on each assumption, and how one is reached."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from amlstack._verify.assumptions import Assumption
from jobs.backend import UnreachableError
from jobs.findings import Level, RefusedError


class Verdict(StrEnum):
    """What became of an assumption. Each is equal to its text, such as "held"."""

    HELD = "held"
    BROKEN = "broken"
    NOT_TRIED = "not tried"


@dataclass(frozen=True)
class Outcome:
    """The verdict on one assumption about Azure."""

    name: str
    statement: str
    verdict: Verdict
    detail: str = ""  # what was seen, or why it wasn't tried; it names nothing of the user's
    evidence: str = ""  # Azure's own words, which may hold names and so stay out of the report
    remedy: str = ""  # of a broken one
    job: str | None = None  # the job that showed it to be broken


@dataclass(frozen=True)
class Verification:
    """What `Client.verify` found."""

    outcomes: list[Outcome]
    report: Path  # a file without names, ids or tokens
    stopped: str | None  # why it ended before it had tried all that it meant to
    left_running: list[str]  # jobs whose cancellation Azure didn't confirm

    @property
    def ok(self) -> bool:
        """Whether it ran to its end, found nothing broken and left nothing running."""
        is_broken = any(each.verdict is Verdict.BROKEN for each in self.outcomes)
        return not (is_broken or self.stopped or self.left_running)


class BrokenError(Exception):
    """An assumption doesn't hold. The arguments are those of its Outcome."""

    def __init__(self, detail: str, evidence: str | None = None, remedy: str = "") -> None:
        super().__init__(detail)
        self.detail, self.evidence, self.remedy = detail, evidence or "", remedy


class NotTriedError(Exception):
    """An assumption can't be judged here. The message says why, and names nothing of the user's."""


class StoppedError(Exception):
    """The verification can't go on, for a reason that says nothing about any assumption.

    `why` names nothing of the user's, and `evidence` has Azure's own words.
    """

    def __init__(self, why: str, evidence: str) -> None:
        super().__init__(why)
        self.why, self.evidence = why, evidence


def errors_of(refused: RefusedError) -> str:
    """Return a refusal's errors on one line, without its notes and warnings."""
    return " ".join(str(each) for each in refused.findings if each.level is Level.ERROR)


def expect(condition: object, detail: str, evidence: str | None = None) -> None:
    """Raise BrokenError unless the condition is true."""
    if not condition:
        raise BrokenError(detail, evidence)


class Judge:
    """Keeps the first verdict on each assumption, and passes it on as soon as it is reached."""

    def __init__(
        self, last_job: Callable[[], str | None], on_outcome: Callable[[Outcome], object] | None
    ) -> None:
        self._last_job, self._on_outcome = last_job, on_outcome
        self._outcomes: dict[Assumption, Outcome] = {}

    def check(self, assumption: Assumption, attempt: Callable[[], str | None]) -> None:
        """Judge an assumption by an attempt.

        The attempt returns what it saw, or raises. A refusal means that the assumption is broken,
        but an outage proves nothing, and is left to the caller.
        """
        obstacle = self.obstacle(assumption)
        if obstacle:
            self.skip(assumption, obstacle)
            return
        try:
            self.hold(assumption, attempt() or "")
        except NotTriedError as error:
            self.skip(assumption, str(error))
        except UnreachableError:
            raise
        except (BrokenError, RefusedError) as error:
            self.fail(assumption, error)

    def hold(self, assumption: Assumption, detail: str = "") -> None:
        """Record that an assumption held."""
        self._record(assumption, Verdict.HELD, detail)

    def fail(self, assumption: Assumption, error: BrokenError | RefusedError) -> None:
        """Record that an assumption is broken."""
        if isinstance(error, RefusedError):
            error = BrokenError("A request was refused.", errors_of(error))
        remedy, job = error.remedy or assumption.remedy, self._last_job()
        self._record(assumption, Verdict.BROKEN, error.detail, error.evidence, remedy, job)

    def skip(self, assumption: Assumption, why: str) -> None:
        """Record that an assumption wasn't tried."""
        self._record(assumption, Verdict.NOT_TRIED, why)

    def obstacle(self, assumption: Assumption) -> str | None:
        """Return why an assumption can't be tried, if one that it needs is broken."""
        for needed in assumption.needs:
            outcome = self._outcomes.get(needed)
            if outcome and outcome.verdict is Verdict.BROKEN:
                return f"It needs {needed.name}."
        return None

    def first_open(self, assumptions: Sequence[Assumption]) -> Assumption:
        """Return the first of these that has no verdict yet, or else the last."""
        return next((each for each in assumptions if each not in self._outcomes), assumptions[-1])

    def close(self, assumptions: Sequence[Assumption], why: str) -> list[Outcome]:
        """Return the outcomes of these assumptions. One that has no verdict counts as not tried."""
        # The output may be closed, and there is still a report to write.
        with contextlib.suppress(OSError):
            for each in assumptions:
                self.skip(each, why)
        return [
            self._outcomes.get(each) or Outcome(each.name, each.statement, Verdict.NOT_TRIED, why)
            for each in assumptions
        ]

    def _record(
        self,
        of: Assumption,
        verdict: Verdict,
        detail: str,
        evidence: str = "",
        remedy: str = "",
        job: str | None = None,
    ) -> None:
        if of in self._outcomes:
            return
        self._outcomes[of] = Outcome(of.name, of.statement, verdict, detail, evidence, remedy, job)
        if self._on_outcome:
            self._on_outcome(self._outcomes[of])
