"""Follow a job: poll its status until it ends, and pass on what it logs meanwhile."""

import math
import time
from collections.abc import Callable, Generator, Iterator

from amlstack._logs.reader import LogReader, Rank
from jobs.backend import Backend, HasLateMetrics, Run, UnreachableError
from jobs.progress import Progress

_SHORTEST_PAUSE_SECONDS = 0.1


def read_logs(backend: Backend, name: str, rank: Rank, progress: Progress) -> Iterator[str]:
    """Yield a rank's log, or those of all ranks, as far as it has been written."""
    run, is_empty = backend.get(name), True
    for text in LogReader(backend, rank, progress).new_text(run, last=True):
        is_empty = False
        yield text
    # A job on Azure may wait for minutes. Once it has ended, its back end says what it has instead.
    if is_empty and not (run.dir or run.has_children or run.status.is_final):
        whose = "any rank" if rank == "all" else f"rank {rank}"
        progress.say(f"amlstack finds no log of {whose} yet. The job is {run.status}.")


def follow(
    backend: Backend,
    name: str,
    rank: Rank | None,
    progress: Progress,
    timeout: float | None = None,
    on_status: Callable[[Run], object] = lambda run: None,
    may_have_log: Callable[[Run], bool] = lambda run: True,
) -> Generator[str, None, Run]:
    """Yield a rank's log, or with no rank nothing, until the job ends. Then return the job.

    An outage of Azure is waited out. Raises TimeoutError after `timeout` seconds.
    """
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    reader, pauses = LogReader(backend, rank, progress), poll_pauses(backend)
    last_said = ""
    while True:
        try:
            # The status is read first, so that a job seen to have ended has no more to write.
            run = backend.get(name)
            on_status(run)
            seen = reader.updates
            if may_have_log(run):
                yield from reader.new_text(run, last=False)
            if run.status.is_final:
                run = backend.get(name, detailed=True)
                if isinstance(backend, HasLateMetrics):
                    return backend.with_late_metrics(run, max(0, deadline - time.monotonic()))
                return run
            if reader.updates != seen:
                pauses = poll_pauses(backend)
            news = f"{run.status}: {run.reason}" if run.reason else ""
        except UnreachableError:
            news = "Azure isn't answering. The job goes on, and we keep trying."
        if news and news != last_said:
            progress.say(news)
        last_said = news
        seconds_left = deadline - time.monotonic()
        if seconds_left <= 0:
            raise TimeoutError(f"The wait has timed out, but {name} hasn't ended. It goes on.")
        time.sleep(min(next(pauses), seconds_left))


def drain(log: Generator[str, None, Run], on_text: Callable[[str], object] | None) -> Run:
    """Hand each piece of a followed log to `on_text`, and return the ended job."""
    while True:
        try:
            text = next(log)
        except StopIteration as end:
            run: Run = end.value
            return run
        if on_text:
            on_text(text)


def cancel_and_wait(backend: Backend, name: str) -> Run:
    """Ask a job to stop unless it has ended, and return it once it has."""
    if not backend.get(name).status.is_final:
        backend.cancel(name)
    pauses = poll_pauses(backend)
    while not (run := backend.get(name)).status.is_final:
        time.sleep(next(pauses))
    return run


def poll_pauses(backend: Backend) -> Iterator[float]:
    """Yield ever longer pauses between polls, so that Azure doesn't throttle a long job's."""
    pause = max(_SHORTEST_PAUSE_SECONDS, backend.longest_poll_seconds / 10)
    while True:
        yield pause
        pause = min(backend.longest_poll_seconds, pause * 1.3)
