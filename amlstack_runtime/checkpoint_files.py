"""A folder of checkpoints, written so that a kill at any moment leaves the earlier ones good.

Each is `checkpoint-N/` with `state.safetensors` and, written last, `complete.json` that has its
checksum. Nothing is renamed or overwritten, as neither is atomic on a blob mount.
Reading, writing and deleting are each tried again after an error that may pass.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import io
import json
import logging
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

FORMAT_VERSION = 3
STATE, MARKER = "state.safetensors", "complete.json"
_PAUSES_BETWEEN_TRIES = (0.5, 2, 8)
# A network mount gives almost any error in passing, even a denied access, but not these.
_LASTING_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOTDIR, errno.EISDIR)
_BYTES_IN_A_READ = 2**20  # few enough to be still in the CPU's cache for the checksum
_T = TypeVar("_T")
log = logging.getLogger("amlstack_runtime")


class CheckpointError(RuntimeError):
    """A checkpoint can't be saved or restored. The message names the cause and the remedy."""


class _Crc32:
    """The checksum since format 3, which is also that of `torch.save`'s zip files.

    SHA-256, which the earlier formats have, takes more CPU than all of `torch.load` does.
    """

    def __init__(self) -> None:
        self._value = 0

    def update(self, data: bytes | memoryview) -> None:
        self._value = zlib.crc32(data, self._value)

    def hexdigest(self) -> str:
        return f"{self._value:08x}"


class _CheckedFile:
    """A state file that computes its checksum while it is read."""

    def __init__(self, stream: io.BufferedReader, marker: Mapping[str, Any]) -> None:
        self.size = os.fstat(stream.fileno()).st_size
        self._stream = stream
        is_old = marker["format_version"] < 3
        self._checksum = hashlib.sha256() if is_old else _Crc32()
        self._expected = marker["sha256" if is_old else "crc32"][STATE]

    def read(self) -> bytes:
        """Return the rest of the file."""
        data = self._stream.read()
        self._checksum.update(data)
        return data

    def readinto(self, buffer: memoryview) -> int:
        """Fill the buffer as far as the file goes, and return the number of bytes read."""
        total = 0
        for start in range(0, len(buffer), _BYTES_IN_A_READ):
            piece = buffer[start : start + _BYTES_IN_A_READ]
            count = self._stream.readinto(piece)
            self._checksum.update(piece[:count])
            total += count
        return total

    def check(self) -> None:
        """Raise ValueError unless what was read is what had been written."""
        if self._checksum.hexdigest() != self._expected:
            raise ValueError("wrong checksum")


class CheckpointFiles:
    """Reads and writes the checkpoints of one run, and keeps the last `keep` (at least two)."""

    def __init__(self, folder: Path, identity: Mapping[str, object], keep: int) -> None:
        self._folder, self._keep = folder, max(2, keep)
        self._identity = {key: str(value) for key, value in identity.items()}
        self._good: list[Path] = []  # only intact checkpoints count towards `keep`

    def newest(self) -> tuple[str, bytes] | None:
        """Return the name and the state of the newest intact checkpoint, or None.

        A damaged one is skipped with a warning. One of another run, or of a later format, raises
        CheckpointError. So does one that can't be read, since going back would lose its work.
        """
        return self.read_newest(_CheckedFile.read)

    def read_newest(self, read: Callable[[_CheckedFile], _T]) -> tuple[str, _T] | None:
        """Do as `newest` does, but return what `read` makes of the open state file.

        `read` must read to the end, and may raise ValueError for a damaged file. Its result is
        dropped if the checksum then turns out to be wrong.
        """
        try:
            return _retried(f"read {self._folder}", lambda: self._read_newest(read))
        except OSError as error:
            raise CheckpointError(
                f"Can't read {error.filename or self._folder} ({error.strerror}). Fix the folder "
                "or its mount, and resume."
            ) from None

    def write(self, state: bytes | Sequence[bytes | memoryview]) -> None:
        """Write the next checkpoint, and then delete those that are too old to keep.

        The state may come in pieces, which are written end to end.
        """
        pieces = [state] if isinstance(state, bytes | bytearray | memoryview) else state
        try:
            earlier, path = _retried(f"write to {self._folder}", lambda: self._write_next(pieces))
        except OSError as error:
            intact = f"{self._good[-1].name} is intact" if self._good else "There is none before it"
            raise CheckpointError(
                f"Can't write a checkpoint to {self._folder} ({error.strerror}). {intact}. Make "
                "room or fix the folder, and resume."
            ) from None
        self._good = [*self._good, path][-self._keep :]
        if len(self._good) == self._keep:
            for old in earlier:
                if _number(old) < _number(self._good[0]):
                    _delete(old)

    def _read_newest(self, read: Callable[[_CheckedFile], _T]) -> tuple[str, _T] | None:
        for path in reversed(self._existing()):
            try:
                marker = json.loads((path / MARKER).read_bytes())
                self._check_compatible(path, marker)
                state = _read_checked(path / STATE, marker, read)
            except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
                is_torn = isinstance(error, FileNotFoundError)
                what = "torn (not written to its end)" if is_torn else "corrupt"
                log.warning(
                    f"{path.name} is {what}, so it is skipped. The run resumes from an earlier "
                    "checkpoint, or starts anew if there is none."
                )
            else:
                self._good = [path]
                return path.name, state
        return None

    def _write_next(self, pieces: Sequence[bytes | memoryview]) -> tuple[list[Path], Path]:
        """Write a checkpoint under a new number, and return the earlier folders and its own."""
        existing = self._existing()
        number = _number(existing[-1]) + 1 if existing else 1
        path = self._folder / f"checkpoint-{number:06d}"
        checksum = _Crc32()
        for piece in pieces:
            checksum.update(piece)
        marker = {
            "format_version": FORMAT_VERSION,
            "identity": self._identity,
            "crc32": {STATE: checksum.hexdigest()},
        }
        try:
            path.mkdir(parents=True)
            _write_through(path / STATE, pieces)
            _write_through(path / MARKER, [json.dumps(marker, indent=2).encode()])
        except OSError:
            shutil.rmtree(path, ignore_errors=True)
            raise
        return existing, path

    def _existing(self) -> list[Path]:
        """Return every checkpoint's folder, intact or not, oldest first."""
        try:
            found = list(self._folder.iterdir())  # glob would take some errors for an empty folder
        except FileNotFoundError:
            return []
        return sorted((p for p in found if re.fullmatch(r"checkpoint-\d+", p.name)), key=_number)

    def _check_compatible(self, path: Path, marker: dict[str, Any]) -> None:
        """Raise CheckpointError if the checkpoint is of a later format or of another run."""
        version = marker["format_version"]
        if version > FORMAT_VERSION:
            raise CheckpointError(
                f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade amlstack."
            )
        ours, theirs = self._identity, marker["identity"]
        differences = [
            f"{key} {theirs.get(key)}, not {ours.get(key)}"
            for key in sorted({*theirs, *ours})
            if theirs.get(key) != ours.get(key)
        ]
        if differences:
            raise CheckpointError(
                f"{path} is of another run: it has {'; '.join(differences)}. Use its settings to "
                "resume, or an empty folder to start anew."
            )


def _number(path: Path) -> int:
    return int(path.name.rpartition("-")[2])


def _retried(purpose: str, action: Callable[[], _T]) -> _T:
    """Return the result of `action`, trying it again after each error that may pass."""
    for pause in _PAUSES_BETWEEN_TRIES:
        try:
            return action()
        except OSError as error:
            if error.errno in _LASTING_ERRORS:
                raise
            log.warning(
                f"Failed to {purpose} ({error.strerror}), so it is tried again in {pause:g} s."
            )
            time.sleep(pause)
    return action()


def _delete(path: Path) -> None:
    """Delete an old checkpoint. If that fails, training goes on and the next save tries again."""
    try:
        _retried(f"delete {path}", lambda: shutil.rmtree(path) if path.exists() else None)
    except OSError as error:
        log.warning(f"Can't delete {path} ({error.strerror}), so it stays for now.")


def _read_checked(file: Path, marker: Mapping[str, Any], read: Callable[[_CheckedFile], _T]) -> _T:
    with file.open("rb") as stream:
        checked = _CheckedFile(stream, marker)
        state = read(checked)
    checked.check()
    return state


def _write_through(file: Path, pieces: Sequence[bytes | memoryview]) -> None:
    """Write a file, and return only once its bytes are on the disk."""
    with file.open("wb") as stream:
        for piece in pieces:
            stream.write(piece)
            _release_cache(stream.fileno())
        stream.flush()
        os.fsync(stream.fileno())


def _release_cache(descriptor: int) -> None:
    """Have Linux start to write a file's pages out, and drop those that it has written.

    Otherwise the page cache would hold one more copy of the state, in place of training data.
    Reusing the dropped pages also takes less CPU than filling fresh ones.
    """
    if hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError):  # It is only advice, which a mount may refuse.
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
