"""Print a job's log as it grows. For a pipeline or a sweep, print what its children do."""

import codecs
import time
from collections.abc import Iterator
from typing import TextIO

from jobs.backend import Backend, LogReplacedError, Run, Status, UnreachableError
from jobs.cli import terminal
from jobs.cli.display import summarise_child
from jobs.findings import refusal

_FIRST_POLL_SECONDS = 0.1
_PASSING = (Status.STARTING, Status.FINALIZING)  # not worth a line for each child
_LONGEST_LINE = 64 * 1024


def stream_log(backend: Backend, name: str, rank: int, out: TextIO, *, follow: bool) -> Run:
    watcher, last_said, pauses = _Watcher(backend, rank, out), "", poll_pauses(backend)
    while True:
        try:
            # The status is read first, so that a job seen to have ended has no more to write.
            run = backend.get(name)
            if watcher.catch_up(run, last=not follow):
                pauses = poll_pauses(backend)
            if run.status.is_final or not follow:
                return backend.get(name, detailed=True) if follow else run
            news = f"{run.status}: {run.reason}" if run.reason else ""
        except UnreachableError:
            if not follow:
                raise
            news = "Azure isn't answering. The job goes on, and we keep trying."
        if news and news != last_said:
            terminal.say(news)
        last_said = news
        time.sleep(next(pauses))


def poll_pauses(backend: Backend) -> Iterator[float]:
    """Ever longer while nothing happens, so that a long job isn't throttled for asking."""
    pause = max(_FIRST_POLL_SECONDS, backend.longest_poll_seconds / 10)
    while True:
        yield pause
        pause = min(backend.longest_poll_seconds, pause * 1.3)


class _Watcher:
    def __init__(self, backend: Backend, rank: int, out: TextIO) -> None:
        self._backend, self._rank, self._out = backend, rank, out
        self._logs: dict[str, _Log] = {}
        self._said: dict[str, str] = {}

    def catch_up(self, run: Run, *, last: bool, label: str = "") -> bool:
        """Whether there was anything new."""
        if not run.has_children:
            if run.name not in self._logs:
                self._logs[run.name] = _Log(self._backend, self._rank, self._out, label)
            return self._logs[run.name].catch_up(run, last=last or run.status.is_final)
        if self._rank:
            raise refusal(
                "--rank", f"A {run.type} has no ranks. Name one of its jobs, from `amlstack show`."
            )
        news = False
        for key, child in run.children.items():
            path = f"{label}/{key}".lstrip("/")
            has_started = child.status is not Status.NOT_STARTED
            if has_started and not child.status.is_final and child.status not in _PASSING:
                news |= self._say(path, child)
            # Trials are too many to read, and a reused step has no log of this run.
            if has_started and run.type == "pipeline" and not child.reused:
                news |= self.catch_up(child, last=last, label=path)
            if child.status.is_final or child.reason:
                news |= self._say(path, child)
        return news

    def _say(self, path: str, child: Run) -> bool:
        line = terminal.as_line(f"{path}: {summarise_child(child)}")
        is_new = self._said.get(path) != line
        if is_new:
            self._said[path] = line
            terminal.say(line)
        return is_new


class _Log:
    """With a label, whole lines are printed, so that those of several steps don't mix."""

    def __init__(self, backend: Backend, rank: int, out: TextIO, label: str) -> None:
        self._backend, self._rank, self._out = backend, rank, out
        self._prefix = f"[{terminal.as_line(label)}] " if label else ""
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._offset, self._attempt, self._held, self._is_done = 0, 1, "", False
        self._is_mid_line = False

    def catch_up(self, run: Run, *, last: bool) -> bool:
        if self._is_done:
            return False
        if run.attempts > self._attempt:  # each has a log of its own
            self._attempt = run.attempts
            self._start_over(f"The job was evicted and restarted. This is attempt {run.attempts}.")
        before = self._offset
        while chunk := self._read(run.name):
            self._offset += len(chunk)
            self._write(self._decoder.decode(chunk))
        if last:
            self._write(self._decoder.decode(b"", final=True), last=True)
            self._is_done = True
        return self._offset != before

    def _read(self, name: str) -> bytes:
        try:
            return self._backend.read_log(name, self._rank, self._offset)
        except LogReplacedError:  # Azure counts no attempts
            self._start_over("The log has started over, as after an eviction.")
            return self._backend.read_log(name, self._rank, 0)

    def _start_over(self, why: str) -> None:
        self._write("", last=True)
        self._offset = 0
        terminal.say(self._prefix + why)

    def _write(self, text: str, *, last: bool = False) -> None:
        if self._prefix:
            *lines, self._held = (self._held + text).split("\n")
            if self._held and (last or len(self._held) > _LONGEST_LINE):
                lines, self._held = [*lines, self._held], ""
            text = "".join(f"{self._prefix}{line}\n" for line in lines)
        if text := terminal.as_text(text):
            self._is_mid_line = not text.endswith("\n")
        if last and self._is_mid_line:  # as after a progress bar, and our own words come next
            text, self._is_mid_line = f"{text}\n", False
        self._out.write(text)
        self._out.flush()
