"""Cancel a job that has been queued for too long, and remember that amlstack canceled it."""

import math
import time
from collections.abc import Callable

from jobs.backend import Run, Status

# A request that got no reply may still be carried out, though hardly later than this.
_LATEST_CANCEL_SECONDS = 300


class QueueClock:
    """Times one job's wait for nodes, from the statuses that it is shown.

    Only Queued counts, so the build of an image doesn't. The time starts anew if Azure puts a job
    that has run back in the queue.
    """

    def __init__(self, max_wait: float | None) -> None:
        self.has_run = False
        self._max_wait = max_wait or math.inf
        self._queued_since: float | None = None
        self._asked_at: float | None = None
        self._is_settled = False

    @property
    def has_asked_to_cancel(self) -> bool:
        """Whether a cancel of the job is our own doing, rather than a person's."""
        return self._asked_at is not None

    def is_overdue(self, run: Run) -> bool:
        """Record the job's newest status, and return whether it has now been queued too long."""
        now = time.monotonic()
        self.has_run |= run.status is Status.RUNNING
        if run.status is Status.RUNNING and self._asked_at is not None:
            is_forgotten = not self._is_settled and now - self._asked_at > _LATEST_CANCEL_SECONDS
            self._asked_at = None if is_forgotten else self._asked_at
        if run.status is not Status.QUEUED:
            self._queued_since = None
            return False
        if self._queued_since is None:
            self._queued_since = now
        return not self._is_settled and now - self._queued_since >= self._max_wait

    def cancel(self, ask: Callable[[], object]) -> None:
        """Call `ask`. If that raises, the job is overdue again for as long as it stays queued."""
        self._asked_at = time.monotonic()
        ask()
        self._is_settled = True

    def give_up(self) -> None:
        """Leave the job where it is."""
        self._asked_at, self._is_settled = None, True
