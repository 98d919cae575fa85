"""Unpack tar and zip archives, which may come from anyone."""

import lzma
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from jobs.findings import refusal

MAX_ENTRIES = 20_000_000
# Real data shrinks far less than this. A small archive is let off, whatever it holds.
MAX_EXPANSION, ALWAYS_ALLOWED_BYTES = 200, 10**9
_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_ERRORS = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, RuntimeError)

_Entry = tuple[str, int, IO[bytes] | None]  # its name, its size, and its content if it is a file


def is_archive(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def unpack(archive: Path, target: Path, where: str) -> None:
    """Only plain files are written, so nothing can point or lead outside `target`."""
    target.mkdir(parents=True)
    most = max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * archive.stat().st_size)
    total = 0
    try:
        for count, (name, size, content) in enumerate(_entries(archive), start=1):
            path = PurePosixPath(name.replace("\\", "/"))
            if path.is_absolute() or ".." in path.parts or re.match("[A-Za-z]:", name):
                raise refusal(
                    where, f"The archive's entry {name!r} leads outside it. Don't trust it."
                )
            if content is None:
                raise refusal(
                    where,
                    f"The archive's entry {name!r} is a link or a device. Make it again with plain "
                    "files (tar --dereference --hard-dereference).",
                )
            total += size
            if total > most or count > MAX_ENTRIES:
                raise refusal(
                    where,
                    f"The archive unpacks to over {most / 1e9:.0f} GB or {MAX_ENTRIES:,} files. If "
                    "that is right, unpack it yourself and give the folder.",
                )
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            with content, (target / path).open("wb") as file:
                shutil.copyfileobj(content, file)
    except _ERRORS as error:
        cause = str(error).partition("\n")[0]
        raise refusal(
            where, f"This is no whole tar or zip archive ({cause}). Fetch it again."
        ) from None


def _entries(archive: Path) -> Iterator[_Entry]:
    # Tar first: one that holds a zip file would pass for a zip.
    if not tarfile.is_tarfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.filename.endswith(("/", "\\")):
                    is_link = stat.S_ISLNK(info.external_attr >> 16)
                    yield info.filename, info.file_size, None if is_link else zipped.open(info)
        return
    with tarfile.open(archive, "r|*") as tarred:
        for member in tarred:
            if not member.isdir():
                yield (
                    member.name,
                    member.size,
                    tarred.extractfile(member) if member.isreg() else None,
                )
