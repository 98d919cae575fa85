"""Unpack tar and zip archives, which may come from anyone."""

import contextlib
import lzma
import posixpath
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from training.errors import TrainingError

MAX_ENTRIES = 20_000_000
# Real data shrinks far less than this. The ratio isn't checked below ALWAYS_ALLOWED_BYTES.
MAX_EXPANSION, ALWAYS_ALLOWED_BYTES = 200, 10**9
_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_ERRORS = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, RuntimeError)
_ZIP_NAMES_ARE_UTF8 = 0x800
_LONGEST_CHAIN_OF_LINKS = 40  # as on Linux

# An entry's name, its size, and either a file's content or a link's target within the archive.
_Entry = tuple[str, int, IO[bytes] | str]


def is_archive(name: str) -> bool:
    """Return whether a file's name ends like that of a tar or zip archive."""
    return name.lower().endswith(_SUFFIXES)


def unpack(archive: Path, target: Path) -> None:
    """Unpack an archive into the new folder `target`.

    Only plain files are written, and links become copies, so nothing can lead outside `target`.
    """
    target.mkdir(parents=True)
    max_bytes = max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * archive.stat().st_size)
    total = 0
    try:
        for count, (path, size, content) in enumerate(_files(archive, target), start=1):
            total += size
            if total > max_bytes or count > MAX_ENTRIES:
                raise TrainingError(
                    f"The archive unpacks to over {max_bytes / 1e9:.0f} GB or {MAX_ENTRIES:,} "
                    "files. If that is right, unpack it yourself and give the folder."
                )
            path.parent.mkdir(parents=True, exist_ok=True)
            with content, path.open("wb") as file:
                shutil.copyfileobj(content, file)
    except _ERRORS as error:
        cause = str(error).partition("\n")[0]
        raise TrainingError(
            f"This isn't a complete tar or zip archive ({cause}). Fetch it again."
        ) from None


def _files(archive: Path, target: Path) -> Iterator[tuple[Path, int, IO[bytes]]]:
    """Yield the path, size and content of each file to write, with the copies for links last."""
    links = []
    for name, size, content in _entries(archive):
        if isinstance(content, str):
            links.append((_safe_path(target, name, name), _safe_path(target, content, name)))
        else:
            yield _safe_path(target, name, name), size, content
    for link, original in _in_order_of_need(links):
        for file in filter(Path.is_file, [original, *original.rglob("*")]):
            yield link / file.relative_to(original), file.stat().st_size, file.open("rb")


def _in_order_of_need(links: list[tuple[Path, Path]]) -> Iterator[tuple[Path, Path]]:
    """Yield each link and its target, after the links that lead to that target or lie in it."""
    # A link to a folder that contains it adds nothing.
    waiting = {link: original for link, original in links if not link.is_relative_to(original)}
    for _ in range(_LONGEST_CHAIN_OF_LINKS):
        unfinished = {folder for link in waiting for folder in link.parents}
        ready = [
            link
            for link, original in waiting.items()
            if original not in unfinished
            and waiting.keys().isdisjoint([original, *original.parents])
        ]
        if not ready:
            break
        yield from ((link, waiting.pop(link)) for link in ready)
    yield from waiting.items()  # These need each other.


def _safe_path(target: Path, path: str, entry: str) -> Path:
    """Return `path` below `target`, or raise TrainingError, naming `entry`, if it leads outside."""
    path = posixpath.normpath(path.replace("\\", "/"))
    if re.match(r"/|\.\.(/|$)|[A-Za-z]:", path):
        raise TrainingError(
            f"The archive's entry {entry!r} leads outside it. Make it again with plain files."
        )
    return target / path


def _entries(archive: Path) -> Iterator[_Entry]:
    # Test for tar first: one that holds a zip file would pass for a zip.
    if not tarfile.is_tarfile(archive):
        yield from _zip_entries(archive)
        return
    with tarfile.open(archive, "r|*") as tarred:
        for member in tarred:
            if member.issym() or member.islnk():
                start = posixpath.dirname(member.name) if member.issym() else ""
                yield member.name, 0, posixpath.join(start, member.linkname)
            elif member.isreg():
                content = tarred.extractfile(member)
                if content:
                    yield member.name, member.size, content


def _zip_entries(archive: Path) -> Iterator[_Entry]:
    with zipfile.ZipFile(archive) as zipped:
        for info in zipped.infolist():
            name = info.filename
            if not info.flag_bits & _ZIP_NAMES_ARE_UTF8:  # macOS writes UTF-8 without saying so
                with contextlib.suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            if stat.S_ISLNK(info.external_attr >> 16):
                original = zipped.open(info).read(4096).decode(errors="replace")
                yield name, 0, posixpath.join(posixpath.dirname(name), original)
            elif not name.endswith(("/", "\\")):
                yield name, info.file_size, zipped.open(info)
