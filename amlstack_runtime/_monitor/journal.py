"""Write a monitor's knowledge to its file, as `reports.py` describes it."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path

from .reports import FOLDER_ON_AZURE, FORMAT_VERSION, Report, Stall, State

_LONGEST_PAUSE_SECONDS = 30
_BYTES_A_SECOND = 300  # about 26 MB a day


class Journal:
    """The file of one rank's monitor. `folder` is a rehearsal's, and None on Azure."""

    def __init__(self, rank: int, folder: str | None) -> None:
        self._file = Path(folder or FOLDER_ON_AZURE).absolute() / f"rank_{rank}.jsonl"
        self._is_uploaded = not folder
        self._started = self._due = time.monotonic()

    def write(self, reports: list[Report], stall: Stall | None, *, is_news: bool) -> None:
        """Write the state if it is news or its time has come. A full disk only loses this one."""
        now = time.monotonic()
        if now < self._due and not is_news:
            return
        state = State(format_version=FORMAT_VERSION, at=time.time(), reports=reports, stall=stall)
        line = json.dumps(state, separators=(",", ":")).encode() + b"\n"
        try:
            if self._is_uploaded:
                self._append(line)
                # A young job's state is written often, so that a short job's figures miss little.
                usual = max(_LONGEST_PAUSE_SECONDS, len(line) / _BYTES_A_SECOND)
                self._due = now + min(usual, (now - self._started) / 4)
            else:
                self._replace(line)
        except OSError:
            return

    def _append(self, line: bytes) -> None:
        self._file.parent.mkdir(parents=True, exist_ok=True)  # The job may have removed it.
        with self._file.open("ab") as file:
            file.write(line)

    def _replace(self, line: bytes) -> None:
        new = self._file.with_name(f".{os.getpid()}-{self._file.name}")
        new.write_bytes(line)
        new.replace(self._file)
