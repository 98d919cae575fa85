"""Follow whether a program's failure would become the exit status of the job's command."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from jobs.plan._command import shell

HiddenBy = Literal["pipe", "statement"]


@dataclass(frozen=True)
class Status:
    """What a shell does with the exit status of the command that it is at."""

    stops_at_failure: bool = False  # as after `set -e`
    fails_with_pipe: bool = False  # as after `set -o pipefail`
    is_piped: bool = False
    goes_on: bool = False  # whether another statement follows, whatever the status
    outer: HiddenBy | None = None  # what hides the status of this whole shell

    @property
    def hidden_by(self) -> HiddenBy | None:
        """What would hide a failure here, if anything surely does."""
        if self.is_piped and not self.fails_with_pipe:
            return "pipe"
        return "statement" if self.goes_on and not self.stops_at_failure else self.outer

    def with_options(self, words: Sequence[str]) -> Self:
        """Return the status after the options of `set`, or of a shell that starts."""
        stops = any(re.fullmatch(r"-[a-zA-Z]*e[a-zA-Z]*|errexit", word) for word in words)
        return replace(
            self,
            stops_at_failure=self.stops_at_failure or stops,
            fails_with_pipe=self.fails_with_pipe or "pipefail" in words,
        )

    def placed(self, *, is_piped: bool, goes_on: bool) -> Self:
        """Return the status of another command of the same shell."""
        return replace(self, is_piped=is_piped, goes_on=goes_on)


def goes_on_after(script: shell.Script, position: int, *, at_the_end: bool) -> bool:
    """Return whether a statement follows a pipeline's failure, with no `||` that deals with it."""
    for at in range(position + 1, len(script)):
        if script[at][0].follows != "&&":
            return not script[at][0].follows
    return at_the_end
