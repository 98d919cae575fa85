"""Show progress as a bar on a terminal, and as plain lines elsewhere."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

from jobs.cli import terminal
from jobs.progress import Progress

_SECONDS_BETWEEN_LINES = 15


class TerminalProgress(Progress):
    """Writes progress to standard error."""

    def say(self, text: str) -> None:
        terminal.say(text)

    @contextlib.contextmanager
    def waiting(self, label: str) -> Iterator[None]:
        self.say(label)
        if sys.stderr.isatty():
            from rich import console, progress

            columns = (progress.SpinnerColumn(), progress.TimeElapsedColumn())
            with progress.Progress(
                *columns, console=console.Console(stderr=True), transient=True
            ) as spinner:
                spinner.add_task("", total=None)
                yield
            return

        done, started = threading.Event(), time.monotonic()

        def tick() -> None:
            while not done.wait(4 * _SECONDS_BETWEEN_LINES):
                self.say(f"  {(time.monotonic() - started) / 60:.0f} min")

        threading.Thread(target=tick, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    @contextlib.contextmanager
    def transfer(self, label: str, total_bytes: int | None) -> Iterator[Callable[[int], None]]:
        from rich import console, filesize, progress

        self.say(f"{label} ({filesize.decimal(total_bytes)})" if total_bytes else label)
        columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn())
        bar = progress.Progress(
            *columns,
            console=console.Console(stderr=True),
            transient=True,
            disable=not sys.stderr.isatty(),
        )
        task, last_line = bar.add_task("", total=total_bytes), time.monotonic()

        def advance(count: int) -> None:
            nonlocal last_line
            bar.advance(task, count)
            if bar.disable and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                self.say(f"  {bar.tasks[0].completed / 1e6:.0f} MB")

        with contextlib.nullcontext() if bar.disable else bar:
            yield advance
