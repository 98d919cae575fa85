"""Read what a job has logged since the last look, and say what its children do."""

import functools
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from amlstack._logs.lines import AsWritten, Formatter, RankLines, StepLines
from jobs.backend import Backend, LogReplacedError, Run, Status
from jobs.findings import RefusedError, refusal
from jobs.progress import Progress

if TYPE_CHECKING:
    from amlstack._logs.sources import AllLogs

Rank = int | Literal["all"]
_BRIEF_STATUSES = (Status.STARTING, Status.FINALIZING)  # not worth a line for each child
_UNMARKED = (
    "A line that names no rank may come from the launcher or from any worker. To label each "
    "worker's lines with its rank, start the command with: "
    'eval "$(python -m amlstack_runtime.launch --nodes {nodes} --export)";'
)


def as_rank(rank: Rank) -> Rank:
    """Return a caller's `rank`, or refuse what is neither a number nor "all"."""
    if rank != "all" and not hasattr(rank, "__index__"):
        raise refusal("--rank", f'{rank!r} isn\'t a rank. Give a number, or "all".')
    return rank


def summarise_child(run: Run) -> str:
    """Return a step's or a trial's status in a few words, with why it ran or what it drew."""
    drawn = ", ".join(f"{name}={value}" for name, value in run.parameters.items())
    about = drawn or run.reuse
    state = f"{run.status} ({about})" if about else run.status
    return f"{state}. {run.reason}" if run.reason else state


class LogReader:
    """Reads the logs of a job, or of each step of a pipeline, from where it left off."""

    def __init__(self, backend: Backend, rank: Rank | None, progress: Progress) -> None:
        self._backend, self._rank, self._progress = backend, rank, progress
        self._jobs: dict[str, _JobLogs] = {}
        self._last_said: dict[str, str] = {}  # of each child
        self.updates = 0  # it grows with each piece of text and each change of a child

    def new_text(self, run: Run, *, last: bool, label: str = "") -> Iterator[str]:
        """Yield what was logged since the last call. With `last`, no line is held back."""
        if run.has_children:
            yield from self._text_of_children(run, last, label)
        elif self._rank is not None:
            if run.name not in self._jobs:
                step = _on_one_line(label)
                self._jobs[run.name] = _JobLogs(self._backend, self._rank, self._progress, step)
            for text in self._jobs[run.name].new_text(run, last=last or run.status.is_final):
                self.updates += 1
                if text:
                    yield text

    def _text_of_children(self, run: Run, last: bool, label: str) -> Iterator[str]:
        if self._rank not in (None, 0, "all"):
            raise refusal(
                "--rank", f"A {run.type} has no ranks. Name one of its jobs, from `amlstack show`."
            )
        for key, child in run.children.items():
            path = f"{label}/{key}".lstrip("/")
            has_started = child.status is not Status.NOT_STARTED
            if has_started and not child.status.is_final and child.status not in _BRIEF_STATUSES:
                self._say_if_changed(path, child)
            # A sweep has too many trials to read, and a reused step has no log of this run.
            if has_started and key in run.steps and not child.reused:
                try:
                    yield from self.new_text(child, last=last, label=path)
                except RefusedError:  # A step whose folder is gone doesn't stop the others' logs.
                    if not run.dir or (child.dir and Path(child.dir).exists()):
                        raise
            if child.status.is_final or child.reason:
                self._say_if_changed(path, child)

    def _say_if_changed(self, path: str, child: Run) -> None:
        line = _on_one_line(f"{path}: {summarise_child(child)}")
        if self._last_said.get(path) != line:
            self._last_said[path] = line
            self._progress.say(line)
            self.updates += 1


@dataclass
class _Log:
    """One growing log, and how far it has been read."""

    read: Callable[[int], bytes]  # takes an offset
    formatter: Formatter
    offset: int = 0

    def new_text(self) -> Generator[str, None, str | None]:
        """Yield the new text. If another log then takes this one's place, return why."""
        try:
            for chunk in iter(lambda: self.read(self.offset), b""):
                self.offset += len(chunk)
                yield self.formatter.feed(chunk)
        except LogReplacedError as replaced:
            yield self.start_over()
            return str(replaced) or "The log has started over, as after an eviction."
        return None

    def start_over(self) -> str:
        """Go back to the start for a new log, and return the end of the old one's last line."""
        self.offset = 0
        return self.formatter.end_line()


class _JobLogs:
    """The logs that are read of one job that runs a command: one rank's, or those of all."""

    def __init__(self, backend: Backend, rank: Rank, progress: Progress, step: str) -> None:
        self._backend, self._rank, self._progress, self._step = backend, rank, progress, step
        self._logs: dict[int, _Log] = {}
        self._all: AllLogs | None = None
        self._attempt, self._is_done = 1, False
        self._said: set[str] = set()

    def new_text(self, run: Run, *, last: bool) -> Iterator[str]:
        if self._is_done:
            return
        logs = self._find_logs(run, last)
        # A local job's log is replaced as an attempt is counted. Azure's back end raises instead.
        if run.dir and run.attempts > self._attempt:
            self._attempt = run.attempts
            yield "".join(log.start_over() for log in logs)
            self._say(f"The job was evicted and restarted. This is attempt {run.attempts}.")
        unread = logs
        while unread:  # Every rank's old log comes before any new one.
            replaced = []
            for log in unread:
                why = yield from log.new_text()
                if why:
                    replaced.append((log, why))
            for _, why in replaced:
                self._say(why)
            unread = [log for log, _ in replaced]
        if last:
            self._is_done = True
            yield "".join(log.formatter.feed(b"", last=True) for log in logs)
            self._explain_missing_ranks(run)

    def _find_logs(self, run: Run, last: bool) -> list[_Log]:
        """Return the logs to read, in the order of their ranks."""
        if self._rank != "all":
            if not self._logs:
                read = functools.partial(self._backend.read_log, run.name, self._rank)
                self._logs[0] = _Log(read, StepLines(self._step) if self._step else AsWritten())
            return [self._logs[0]]
        from amlstack._logs.sources import AllLogs

        source = self._all = self._all or AllLogs(self._backend, run, self._say)
        for rank in source.look(run, last=last):
            if rank not in self._logs:
                label = source.shared_label(rank)
                lines = RankLines(self._step, rank, label, is_shared=source.are_shared)
                self._logs[rank] = _Log(functools.partial(source.read, rank), lines)
        return [self._logs[rank] for rank in sorted(self._logs)]

    def _explain_missing_ranks(self, run: Run) -> None:
        """Say how to get the workers' ranks, if a job file's own launcher gave none."""
        # Most local jobs have marks, so there it is likelier that no worker has started.
        may_be_early = run.dir and run.status is not Status.COMPLETED
        if may_be_early or not self._all or not self._all.has_own_launcher:
            return
        lines = [x.formatter for x in self._logs.values() if isinstance(x.formatter, RankLines)]
        if {writer for each in lines for writer in each.writers} == {None}:
            self._say(_UNMARKED.format(nodes=run.nodes))

    def _say(self, words: str) -> None:
        """Say something about the logs, and only once where each of the ranks would say it."""
        if self._rank != "all" or words not in self._said:
            self._said.add(words)
            self._progress.say(f"[{self._step}] {words}" if self._step else words)


def _on_one_line(text: str) -> str:
    return text.replace("\r", r"\r").replace("\n", r"\n")
