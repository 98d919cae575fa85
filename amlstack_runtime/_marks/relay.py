"""Copy one worker's output to the log, with its rank before each line.

    python relay.py RANK

It holds nothing back for more than a moment, and ends only when the worker and all that it started
have closed their output. So a worker's last words reach the log however it dies.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import runpy
import select
import signal
import stat
import sys
import time
from collections.abc import Iterator

_CHUNK_BYTES = 2**16
_SECONDS_FOR_THE_REST_OF_A_LINE = 0.25  # An unbuffered `print` writes each of its words alone.
_LINE_START = re.compile(rb"(\n|\r(?!\n))(?=.)", re.DOTALL)
_WRITING, _IN_USE = 0, 1  # A lock on one of these bytes of the shared file signals that state.


class Turns:
    """Has the relays of one pipe write in turn, and remembers which of them wrote last.

    Long writes to a pipe can mix. And what reads the pipe may be masking secrets, which it wouldn't
    find with a mark in their middle. A log that is a file has neither trouble.
    """

    def __init__(self) -> None:
        log, self._file = os.fstat(1), None
        name = f".amlstack_marks_{os.getuid()}_{log.st_dev}_{log.st_ino}"
        self._path = os.path.join(os.environ.get("TMPDIR") or "/tmp", name)
        if not stat.S_ISREG(log.st_mode):
            with contextlib.suppress(OSError):
                self._file = self._join()
                if not os.fstat(self._file).st_nlink:  # A relay that left has just removed it.
                    self._file = self._join()

    def _join(self) -> int:
        """Open the shared file, and mark it as in use."""
        file = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        fcntl.lockf(file, fcntl.LOCK_SH, 1, _IN_USE)
        return file

    @contextlib.contextmanager
    def turn(self) -> Iterator[bool]:
        """Wait until no other relay writes, and yield whether this one is known to be the last."""
        if self._file is None:
            yield False
            return
        own, was_last = b"%10d" % os.getpid(), False
        with contextlib.suppress(OSError):
            fcntl.lockf(self._file, fcntl.LOCK_EX, 1, _WRITING)
            was_last = os.pread(self._file, len(own), 0) == own
            os.pwrite(self._file, own, 0)
        yield was_last
        with contextlib.suppress(OSError):
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _WRITING)

    def leave(self) -> None:
        """Remove the shared file, unless another relay still uses it."""
        if self._file is not None:
            with contextlib.suppress(OSError):
                fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _IN_USE)
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _IN_USE)
                os.unlink(self._path)


def relay(rank: int) -> None:
    """Copy standard input to standard output until it ends."""
    mark, turns, is_mid_line = b"[rank%d]| " % rank, Turns(), False
    for chunk in filter(None, _masked(_chunks())):
        marked = _LINE_START.sub(rb"\1" + mark, chunk)
        with turns.turn() as was_last:
            _write(marked if is_mid_line and was_last else mark + marked)
        is_mid_line = not chunk.endswith((b"\n", b"\r"))
    turns.leave()


def _masked(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the chunks without the job's secrets.

    The log is masked as a whole too, but there another worker's text may be in a secret's middle.
    """
    names = os.environ.get("AMLSTACK_MASKED", "").split()
    if not names:
        yield from chunks
        return
    script = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_secrets.py")
    masker = runpy.run_path(script)["Masker"](os.environ.get(name, "") for name in names)
    yield from map(masker.feed, chunks)
    yield masker.finish()


def _chunks() -> Iterator[bytes]:
    """Yield the worker's output: whole lines at once, and the start of one after a short wait.

    The last line is ended, as the launcher's next words would otherwise run on from it.
    """
    held, due, is_mid_line = b"", 0.0, False
    while True:
        if held and not select.select([0], [], [], max(0, due - time.monotonic()))[0]:
            yield held
            held = b""
        data = os.read(0, _CHUNK_BYTES)
        if not data:
            break
        lines, line_break, rest = (held + data).rpartition(b"\n")
        if line_break:
            yield lines + line_break
        if line_break or not held:
            due = time.monotonic() + _SECONDS_FOR_THE_REST_OF_A_LINE
        held, is_mid_line = rest, bool(rest)
        if held and (len(held) > _CHUNK_BYTES or time.monotonic() > due):
            yield held
            held = b""
    if is_mid_line:
        yield held + b"\n"


def _write(data: bytes) -> None:
    """Write to the log. If that fails, as on a full disk, the worker must still be read from."""
    while data:
        try:
            data = data[os.write(1, data) :]
        except BlockingIOError:
            select.select([], [1], [])
        except OSError:
            return


def main(rank: int) -> None:
    """Go on as a process that is no child of the worker's, and that its signals don't reach."""
    for name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2"):
        signal.signal(getattr(signal, name), signal.SIG_IGN)
    os.setsid()
    os.closerange(3, 1024)
    if os.fork():
        os._exit(0)
    relay(rank)


if __name__ == "__main__":
    main(int(sys.argv[1]))
