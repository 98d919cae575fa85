"""A series of jobs for one request, of which each takes the place of the one before it.

A job is replaced when it has lost a node, or has been canceled for staying queued. The next is
submitted only once it is seen to have ended, so two never run at once. Nothing here runs by
itself: `Client.wait` drives it.
"""

import functools
import math
import threading
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

from amlstack import _following, _later_jobs, _submitting
from amlstack._choosing import Choice
from amlstack._queueing import QueueClock
from amlstack._retry_policy import RetryPolicy
from jobs._outlasting import (
    HasQueues,
    LosesNodes,
    OutputsNotFoundError,
    find_lost_node,
    why_not_retried,
)
from jobs.backend import Backend, OnSubmitting, Run, Status, UnreachableError, unless_refused
from jobs.findings import Finding, Findings, Level, RefusedError
from jobs.plan.plan import AnyPlan
from jobs.progress import Progress

FollowOne = Callable[..., Generator[str, None, Run]]  # `_following.follow`, with its rank chosen


@dataclass(frozen=True)
class Submitter:
    """What a series needs to start its jobs, and to report on them."""

    open_backend: Callable[[], Backend]
    report: _submitting.Report
    progress: Progress
    detach: bool
    on_submitting: OnSubmitting | None


class Series:
    """The jobs that one call of `submit` or `rerun` has led to. `newest` is as it was last seen."""

    def __init__(
        self,
        first: Run,
        resumes: str | None,
        choices: Sequence[Choice],
        policy: RetryPolicy,
        submitter: Submitter,
    ) -> None:
        self.newest, self._earlier = first, list[str]()
        self._resumes = resumes  # the job whose outputs the newest was given
        self._choices, self._choice = choices, choices[0]
        self._policy, self._submitter = policy, submitter
        # A step is tried again after an outage, and the cache keeps its message from repeating.
        self._say = functools.cache(submitter.progress.say)
        self._starved: set[str | None] = set()  # the clusters given up on since a job last ran
        self._clock = QueueClock(policy.max_wait)
        self._reported: set[Finding] = set(self._choice.findings)
        self._retries_used, self._is_over = 0, False
        self._warnings: list[str] = []
        self._lock = threading.RLock()  # Two threads that wait mustn't each submit a job.

    def __contains__(self, name: str) -> bool:
        return name == self.newest.name or name in self._earlier

    def stop(self) -> str:
        """Submit no more jobs, and return the name of the only one that may still run."""
        with self._lock:
            self._is_over = True
            return self.newest.name

    def is_about_to_replace(self, name: str) -> bool:
        """Return whether this job has ended, and the next `wait` would put another in its place."""
        with self._lock:
            if self._is_over or name != self.newest.name:
                return False
            backend = self._submitter.open_backend()
            run = unless_refused(lambda: backend.get(name, detailed=True))
            if not run or self._is_moving(run):
                return bool(run)
            assert isinstance(backend, LosesNodes)
            has_retry = self._retries_used < self._policy.retries
            return has_retry and bool(find_lost_node(run, backend.how_node_was_lost))

    def follow(self, follow_one: FollowOne, timeout: float | None) -> Generator[str, None, Run]:
        """Yield the log of each job in turn, and return the last. After a timeout it can go on."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            backend, name = self._submitter.open_backend(), self.newest.name
            left = max(0, deadline - time.monotonic())
            look = functools.partial(self._look_at, backend)
            has_log = functools.partial(self._may_have_log, backend)
            ended = yield from follow_one(
                backend, name, timeout=left, on_status=look, may_have_log=has_log
            )
            if not self._goes_on(ended, deadline):
                return self.described(ended)

    def described(self, run: Run) -> Run:
        """Return the newest job with the names of the earlier ones, and why none follows it."""
        warnings = [*run.warnings, *self._warnings]
        earlier = self._earlier if run.name == self.newest.name else run.earlier_jobs
        reason = self._why_canceled() if self._is_moving(run) else run.reason
        return run.replace(earlier_jobs=list(earlier), warnings=warnings, reason=reason)

    # While a job lives

    def _look_at(self, backend: Backend, run: Run) -> None:
        """Cancel the newest job if it has waited too long, and another cluster may do better."""
        with self._lock:
            if run.name != self.newest.name:
                return
            self.newest = run
            if run.status is Status.RUNNING:
                self._starved.clear()
            if not self._clock.is_overdue(run) or self._is_over:
                return
            waited = f"{run.name} has been queued on {self._choice.cluster} for "
            waited += f"{self._policy.max_wait:g} s."
            others = self._other_choices()
            if not others:
                self._say(f"{waited} No other cluster is left to try, so it stays there.")
                return
            self._say(f"{waited} Canceling it, to move to {others[0].cluster}.")
            self.newest = run.replace(status=Status.CANCEL_REQUESTED)
            try:
                self._clock.cancel(lambda: backend.cancel(run.name))
            except UnreachableError:  # Whoever follows the job waits that out.
                raise
            except RefusedError as refused:
                self.newest = run
                self._clock.give_up()
                self._say(f"{run.name} can't be canceled, so it stays there. {_words_of(refused)}")
            else:
                progress = self._submitter.progress
                _later_jobs.note_cancel(backend, run.name, self._why_canceled(), progress)

    def _why_canceled(self) -> str:
        return (
            f"It was canceled by --max-wait, as it had been queued on {self._choice.cluster} for "
            f"{self._policy.max_wait:g} s."
        )

    def _is_moving(self, run: Run) -> bool:
        """Return whether this is the newest job, and we have canceled it for its wait."""
        is_ours = run.name == self.newest.name and self._clock.has_asked_to_cancel
        return is_ours and run.status is Status.CANCELED

    def _may_have_log(self, backend: Backend, run: Run) -> bool:
        """Return False for a job that never left the queue, whose missing log is no news."""
        if not self._is_moving(run) or self._clock.has_run:
            return True
        return isinstance(backend, HasQueues) and backend.has_run(run.name)

    def _other_choices(self) -> list[Choice]:
        tried = {self._choice.cluster, *self._starved}
        return [choice for choice in self._choices if choice.cluster not in tried]

    # Once it has ended

    def _goes_on(self, ended: Run, deadline: float) -> bool:
        """Replace a job if it should be, and return whether there is one to follow."""
        pauses = None
        while True:
            backend = self._submitter.open_backend()
            try:
                with self._lock:
                    if ended.name != self.newest.name:
                        return True
                    self.newest = ended
                    if not self._is_over:
                        self._is_over = not self._replace(backend, ended)
                    return not self._is_over
            except UnreachableError:
                if not pauses:
                    self._say(f"Azure isn't answering. {ended.name} has ended, and we keep trying.")
                    pauses = _following.poll_pauses(backend)
            except RefusedError as refused:
                self._is_over = True
                self._warnings.append(f"It couldn't be submitted again. {_words_of(refused)}")
                return False
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError(f"No job has taken the place of {ended.name} yet. Wait again.")
            time.sleep(min(next(pauses), left))

    def _replace(self, backend: Backend, ended: Run) -> bool:
        is_moving = self._is_moving(ended)
        may_retry = ended.status is Status.FAILED and self._policy.retries
        if not is_moving and not may_retry:
            return False
        # Read it again: an outage may have left out its details, or Azure may have restarted it.
        self.newest = ended = backend.get(ended.name, detailed=True)
        if not ended.status.is_final:
            return True
        others = _later_jobs.later_jobs_of(backend, ended)
        if others:  # Two jobs would then work on the same outputs.
            self._say(f"{ended.name} isn't submitted again, as {others[-1].name} continues it.")
            return False
        if is_moving:
            self._move(backend, ended)
        return is_moving or self._retry(backend, ended)

    def _retry(self, backend: Backend, ended: Run) -> bool:
        assert isinstance(backend, LosesNodes)
        evidence, most = find_lost_node(ended, backend.how_node_was_lost), self._policy.retries
        if not evidence:
            self._say(f"{ended.name} isn't retried, as {why_not_retried(ended)}")
            return False
        self._say(f"{ended.name} lost a node. {evidence}")
        if self._retries_used == most:
            self._say(f"No retry is left of the {most} that --retries allows.")
            return False
        self._say(f"This is retry {self._retries_used + 1} of {most}.")
        self._starved.clear()
        self._start_first_of([self._choice, *self._other_choices()], ended.name, is_retry=True)
        return True

    def _move(self, backend: Backend, ended: Run) -> None:
        """Start the job on the next cluster, or if all of them refuse it, again where it was."""
        assert isinstance(backend, HasQueues)
        has_run = self._clock.has_run or backend.has_run(ended.name)  # if only for a moment
        self._starved.add(self._choice.cluster)
        resume = ended.name if has_run else self._resumes
        self._start_first_of([*self._other_choices(), self._choice], resume, is_retry=False)

    def _start_first_of(
        self, choices: Sequence[Choice], resume: str | None, *, is_retry: bool
    ) -> None:
        """Start the job on the first of these clusters that doesn't refuse it."""
        for choice in choices:
            try:
                self._start_resumed(choice, resume, is_retry=is_retry)
                return
            except RefusedError as refused:
                if isinstance(refused, UnreachableError) or choice is choices[-1]:
                    raise
                self._starved.add(choice.cluster)
                self._say(f"{choice.cluster} is passed over. {_words_of(refused)}")

    def _start_resumed(self, choice: Choice, resume: str | None, *, is_retry: bool) -> None:
        """Start a job from the outputs of `resume`, or from the top if there are none to find."""
        backend, findings = self._submitter.open_backend(), Findings(force=True)
        plan = choice.plan.with_job(name=None)
        if not isinstance(backend, HasQueues):  # A local job's record has its environment too.
            plan = backend.plan_to_repeat(self.newest.name, findings)
        if resume and not _submitting.has_mounted_output(plan):
            findings.note(resume, "It has no mounted output, so the new job starts from the top.")
            resume = None
        news = Findings()
        news.extend(each for each in (*choice.findings, *findings) if each not in self._reported)
        self._submitter.report(news)
        self._reported.update(news)
        try:
            self._start(backend, choice, plan, resume, is_retry=is_retry)
        except OutputsNotFoundError:
            self._warnings.append(
                f"Azure doesn't say where {resume} wrote its outputs, and nothing is in the usual "
                "place, so the job after it started from the top."
            )
            self._start(backend, choice, plan, None, is_retry=is_retry)

    def _start(
        self, backend: Backend, choice: Choice, plan: AnyPlan, resume: str | None, *, is_retry: bool
    ) -> None:
        """Start a job, which counts as the newest from the moment when it may exist."""
        before = self.newest, self._earlier, self._choice, self._resumes, self._retries_used
        clock, replaced = self._clock, [*self._earlier, self.newest.name]

        def adopt(run: Run) -> None:
            if self._submitter.on_submitting:
                self._submitter.on_submitting(run)
            self._earlier, self.newest = replaced, run
            self._choice, self._resumes = choice, resume
            self._retries_used += is_retry
            self._clock = QueueClock(self._policy.max_wait)

        try:
            self.newest = _submitting.start(
                backend,
                plan,
                detach=self._submitter.detach,
                resume=resume,
                replaces=replaced,
                on_submitting=adopt,
                progress=self._submitter.progress,
            )
        except RefusedError:  # A refusal means that the job doesn't exist.
            self.newest, self._earlier, self._choice, self._resumes, self._retries_used = before
            self._clock = clock
            raise
        where = f" on {choice.cluster}" if choice.cluster and isinstance(backend, HasQueues) else ""
        origin = f", from the outputs of {resume}" if resume else ""
        self._say(f"Starting {self.newest.name}{where}{origin}.")
        if self.newest.url:
            self._say(self.newest.url)


def _words_of(refused: RefusedError) -> str:
    return " ".join(each.message for each in refused.findings if each.level is Level.ERROR)
