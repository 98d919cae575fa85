"""Read and write folders of blobs, with the user's token or with a signature."""

import hashlib
import posixpath
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from datetime import datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

import requests
from azure.core.exceptions import AzureError
from azure.storage.blob import ContainerClient, ExponentialRetry

from jobs.azure._service.blocks import BLOCK_BYTES, PARALLEL_BLOCKS, FileUpload, StopCheck
from jobs.azure._service.session import STORAGE_CONNECTIONS, Session, status_of
from jobs.azure._service.signing import KeyedContainer, KeyedTransport, SignedTransport
from jobs.findings import refusal
from jobs.plan._files.snapshots import Contents
from jobs.plan._files.tree import Tree, name_some
from jobs.progress import Progress

T = TypeVar("T")
_SECONDS_TO_NOTICE_A_SIGNAL = 0.05
# A small file costs a round trip and no memory to speak of, so more of them go at once.
_PARALLEL_SMALL_FILES, _PARALLEL_FILES = STORAGE_CONNECTIONS, 8
_SMALL_BYTES = 2**20
_API_VERSION = "2021-08-06"
_TIMEOUT_SECONDS = 60
# A page leaves room for folders' markers, and for neighbours with the same prefix.
_SMALLEST_PAGE = 500


@dataclass(frozen=True)
class Blob:
    """What a listing says about one blob."""

    size: int
    sha256: str | None  # None unless we uploaded it
    modified: datetime

    def holds(self, contents: Contents, name: str) -> bool:
        """Return whether the blob has this file's content.

        The size is compared too, as an earlier release could write a short blob with a whole file's
        checksum.
        """
        return (self.sha256, self.size) == (contents.digests[name], contents.sizes[name])


@dataclass(frozen=True)
class BlobFolder:
    """The blobs below one path in a container."""

    session: Session
    container: ContainerClient
    path: str = ""
    write_quickly: Callable[[str, bytes], bool] | None = None  # see `quick_writer`

    @classmethod
    def of(cls, session: Session, account: str, container: str) -> Self:
        """Return a storage account's container, reached with the user's token."""
        return cls.at(session, _container_url(session, account, container))

    @classmethod
    def keyed(cls, session: Session, container: KeyedContainer) -> Self:
        """Return a datastore's container, reached with its secret or else with the user's token."""
        url = _container_url(session, container.account, container.name)
        return cls(session, _signing_client(session, url, KeyedTransport(session, container)))

    @classmethod
    def at(cls, session: Session, url: str) -> Self:
        """Return the container at a URL, reached with the user's token."""
        options = _client_options(session)
        return cls(session, ContainerClient.from_container_url(url, session.login, **options))

    @classmethod
    def signed(cls, session: Session, url: str) -> Self:
        """Return the container at a URL that carries its own signature."""
        address, _, signature = url.partition("?")
        container = _signing_client(session, address, SignedTransport(session, signature))
        return cls(session, container, write_quickly=quick_writer(session.storage_connections, url))

    def below(self, path: str) -> Self:
        """Return a subfolder."""
        return replace(self, path=self._name(path))

    @property
    def url(self) -> str:
        """The folder's URL, without a signature."""
        return f"{self.container.url.partition('?')[0]}/{self.path}"

    def _name(self, name: str) -> str:
        """Return the full name in the container of a path below this folder."""
        return posixpath.join(self.path, name.lstrip("/")).rstrip("/")

    def _call(self, verb: str, name: str, action: Callable[[], T]) -> T:
        return self.session.call(f"{verb} {self._name(name)} in storage", action)

    def list(self, *, most: int | None = None) -> dict[str, Blob]:
        """Return the blobs, or `most` of them, by their paths below this folder.

        If the folder's path is itself a blob, that one is named "".
        """

        def listing() -> dict[str, Blob]:
            found: dict[str, Blob] = {}
            # A lake's folder may have millions of files, and a full page of them is megabytes.
            page = most and max(most, _SMALLEST_PAGE)
            prefix = self.path or None
            for blob in self.container.list_blobs(prefix, ["metadata"], results_per_page=page):
                rest, metadata = blob.name.removeprefix(self.path), blob.metadata or {}
                is_marker = _marks_a_folder(metadata) or blob.name.endswith("/")
                # The prefix a/b also finds a/bc, which is outside the folder.
                is_inside = not self.path or rest[:1] in ("", "/")
                if is_inside and not is_marker:
                    found[rest.lstrip("/")] = Blob(
                        blob.size, metadata.get("sha256"), blob.last_modified
                    )
                if len(found) == most:
                    break
            return found

        return self._call("list", "", listing)

    def read(self, name: str, offset: int | None = None, length: int | None = None) -> bytes | None:
        """Return a blob's bytes, which are empty past its end, or None if it doesn't exist."""

        def reading() -> bytes | None:
            try:
                return self.container.download_blob(self._name(name), offset, length).readall()
            except AzureError as error:
                if status_of(error) == HTTPStatus.NOT_FOUND:
                    return None
                if status_of(error) == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    return b""
                raise

        return self._call("read", name, reading)

    def write(self, name: str, data: bytes) -> None:
        """Write a blob, replacing any that has this name."""
        blob = self.container.get_blob_client(self._name(name))
        self._call("write", name, lambda: blob.upload_blob(data, overwrite=True))

    def upload(
        self, files: Tree, label: str, progress: Progress, digests: Mapping[str, str] | None = None
    ) -> None:
        """Upload files in parallel. A blob appears only when whole, and carries its checksum.

        A file that no longer has the SHA-256 which `digests` gives it is refused.
        """
        _check_names(files, label)
        sizes = {name: file.stat().st_size for name, file in files.items()}
        small = {name for name in files if sizes[name] <= _SMALL_BYTES}

        def send(name: str, check_stop: StopCheck) -> None:
            upload = FileUpload(
                files[name], digests[name] if digests else None, advance, check_stop
            )
            write = self.write_quickly
            if name in small and write and write(self._name(name), upload.read_whole()):
                advance(sizes[name])
            else:
                upload.send(self.container.get_blob_client(self._name(name)))

        if files:
            with progress.transfer(f"Uploading {label}", sum(sizes.values())) as advance:
                self._in_parallel("upload", send, small, _PARALLEL_SMALL_FILES)
                self._in_parallel("upload", send, files.keys() - small, _PARALLEL_FILES)

    def download(self, targets: dict[str, Path], advance: Callable[[int], None]) -> None:
        """Download each named blob to its file, and call `advance` with its size."""

        def fetch(name: str, check_stop: StopCheck) -> None:
            targets[name].parent.mkdir(parents=True, exist_ok=True)
            with targets[name].open("wb") as file:
                blob = self.container.download_blob(
                    self._name(name),
                    max_concurrency=PARALLEL_BLOCKS,
                    raw_request_hook=check_stop,
                    retry_hook=check_stop,
                )
                advance(blob.readinto(file))

        self._in_parallel("download", fetch, targets, _PARALLEL_FILES)

    def _in_parallel(
        self,
        verb: str,
        move: Callable[[str, StopCheck], None],
        names: Iterable[str],
        at_once: int,
    ) -> None:
        """Call `move` for each name, with a check that raises after Ctrl-C or any failure."""
        pool, stop = ThreadPoolExecutor(at_once), threading.Event()

        def check_stop(*_: object, **__: object) -> None:
            if stop.is_set():
                raise CancelledError

        def move_one(name: str) -> None:
            self._call(verb, name, lambda: move(name, check_stop))

        try:
            pending = {pool.submit(move_one, name) for name in names}
            while pending:
                # Without a timeout, the wait sleeps through a Ctrl-C that another thread received.
                done, pending = wait(pending, _SECONDS_TO_NOTICE_A_SIGNAL, FIRST_EXCEPTION)
                for moved in done:
                    moved.result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def _marks_a_folder(metadata: Mapping[str, str]) -> bool:
    """Return whether a blob stands for a folder, as in ADLS Gen2 and wherever a mount has written.

    The names of metadata have no fixed case, so each tool's own spelling comes back.
    """
    pairs = ((key.lower(), str(value).lower()) for key, value in metadata.items())
    return ("hdi_isfolder", "true") in pairs


def _check_names(names: Iterable[str], label: str) -> None:
    """Refuse names that aren't UTF-8, as from an old zip archive, since no blob can have one."""
    escaped = {name: name.encode(errors="backslashreplace").decode() for name in names}
    unfit = [shown for name, shown in escaped.items() if shown != name]
    if unfit:
        raise refusal(
            "",
            f"Can't upload {label}, as these names aren't UTF-8: {name_some(unfit)}. Rename them.",
        )


def _container_url(session: Session, account: str, container: str) -> str:
    return session.cloud.blob_endpoint.replace("{account}", account) + container


def _signing_client(
    session: Session, url: str, transport: KeyedTransport | SignedTransport
) -> ContainerClient:
    # The transport would also sign a request that was redirected to another host.
    return ContainerClient.from_container_url(
        url, transport=transport, permit_redirects=False, **_client_options(session)
    )


def _client_options(session: Session) -> dict[str, Any]:
    return {
        "session": session.storage_connections,
        # By default, the library would wait 15 seconds before its first retry.
        "retry_policy": ExponentialRetry(
            initial_backoff=0, increment_base=2, random_jitter_range=1
        ),
        "max_single_put_size": BLOCK_BYTES,
        "max_block_size": BLOCK_BYTES,
    }


def quick_writer(connections: requests.Session, signed_url: str) -> Callable[[str, bytes], bool]:
    """Return a function that writes a blob to a signed container, and says whether it worked.

    It calls the documented Put Blob route, because the storage SDK spends more CPU on a request
    than a small file takes to send, and a code folder has hundreds. If it fails, use the SDK.
    """
    container, _, signature = signed_url.partition("?")
    # This is done once, as looking for proxies in the environment also costs more than a request.
    settings = connections.merge_environment_settings(container, {}, False, None, None)

    def write(name: str, data: bytes) -> bool:
        headers = {
            "x-ms-version": _API_VERSION,
            "x-ms-blob-type": "BlockBlob",
            "x-ms-meta-sha256": hashlib.sha256(data).hexdigest(),
        }
        request = requests.Request(
            "PUT", f"{container}/{quote(name)}?{signature}", headers, data=data
        )
        try:
            reply = connections.send(
                request.prepare(), timeout=_TIMEOUT_SECONDS, allow_redirects=False, **settings
            )
        except requests.RequestException:
            return False
        return reply.status_code == HTTPStatus.CREATED

    return write
