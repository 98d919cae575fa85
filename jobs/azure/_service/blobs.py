"""A folder of blobs, reached with the user's own token and never with a key."""

import hashlib
import posixpath
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

import requests
from azure.core.exceptions import AzureError
from azure.storage.blob import ContainerClient, ExponentialRetry
from requests.adapters import HTTPAdapter

from jobs.azure._service.session import Session, status_of
from jobs.plan._files.snapshots import file_digest
from jobs.plan._files.tree import Tree
from jobs.progress import Progress

T = TypeVar("T")
# A small file costs a round trip and no memory to speak of, so more of them go at once.
_PARALLEL_SMALL_FILES, _PARALLEL_FILES, _PARALLEL_BLOCKS = 16, 8, 4
_SMALL_BYTES = 2**20
_BLOCK_BYTES = 8 * 2**20


def _connections() -> requests.Session:
    connections = requests.Session()  # whose own pool would keep only ten open
    connections.mount("https://", HTTPAdapter(pool_maxsize=_PARALLEL_SMALL_FILES))
    return connections


def _options() -> dict[str, Any]:
    return {
        "session": _connections(),
        # The library's own first wait is 15 seconds.
        "retry_policy": ExponentialRetry(
            initial_backoff=0, increment_base=2, random_jitter_range=1
        ),
        "max_single_put_size": _BLOCK_BYTES,
        "max_block_size": _BLOCK_BYTES,
    }


@dataclass(frozen=True)
class Blob:
    size: int
    sha256: str | None  # where we uploaded it
    modified: datetime


@dataclass(frozen=True)
class BlobFolder:
    session: Session
    container: ContainerClient
    path: str = ""
    write_quickly: Callable[[str, bytes], bool] | None = None

    @classmethod
    def of(cls, session: Session, account: str, container: str) -> Self:
        return cls.at(
            session, session.cloud.blob_endpoint.replace("{account}", account) + container
        )

    @classmethod
    def at(cls, session: Session, url: str) -> Self:
        return cls(session, ContainerClient.from_container_url(url, session.login, **_options()))

    @classmethod
    def signed(cls, session: Session, url: str) -> Self:
        container = ContainerClient.from_container_url(url, **_options())
        return cls(session, container, write_quickly=quick_writer(_connections(), url))

    def below(self, path: str) -> Self:
        return replace(self, path=self._name(path))

    @property
    def url(self) -> str:
        return f"{self.container.url.partition('?')[0]}/{self.path}"

    def _name(self, name: str) -> str:
        return posixpath.join(self.path, name.lstrip("/")).rstrip("/")

    def _call(self, verb: str, name: str, action: Callable[[], T]) -> T:
        return self.session.call(f"{verb} {self._name(name)} in storage", action)

    def list(self, *, most: int | None = None) -> dict[str, Blob]:
        """By their paths below this folder. If it is itself a blob, that one is named ''."""

        def listing() -> dict[str, Blob]:
            found: dict[str, Blob] = {}
            for blob in self.container.list_blobs(self.path or None, include=["metadata"]):
                rest, metadata = blob.name.removeprefix(self.path), blob.metadata or {}
                # A mount marks each folder with an empty blob.
                is_marker = metadata.get("hdi_isfolder") or blob.name.endswith("/")
                if (not self.path or rest[:1] in ("", "/")) and not is_marker:
                    found[rest.lstrip("/")] = Blob(
                        blob.size, metadata.get("sha256"), blob.last_modified
                    )
                if len(found) == most:
                    break
            return found

        return self._call("list", "", listing)

    def read(self, name: str, offset: int | None = None, length: int | None = None) -> bytes | None:
        """None if there is no such blob, and no bytes past its end."""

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
        blob = self.container.get_blob_client(self._name(name))
        self._call("write", name, lambda: blob.upload_blob(data, overwrite=True))

    def upload(self, files: Tree, label: str, progress: Progress) -> None:
        """A blob appears only when whole, and carries its checksum."""
        sizes = {name: file.stat().st_size for name, file in files.items()}

        def send(name: str) -> None:
            with files[name].open("rb") as data:
                self.container.upload_blob(
                    self._name(name),
                    data,
                    length=sizes[name],
                    overwrite=True,
                    metadata={"sha256": file_digest(files[name])},
                    max_concurrency=_PARALLEL_BLOCKS,
                )
            advance(sizes[name])

        def send_small(name: str) -> None:
            if self.write_quickly and self.write_quickly(
                self._name(name), files[name].read_bytes()
            ):
                advance(sizes[name])
            else:
                send(name)

        if files:
            with progress.transfer(f"Uploading {label}", sum(sizes.values())) as advance:
                small = {name for name in files if sizes[name] <= _SMALL_BYTES}
                self._in_parallel("upload", send_small, small, _PARALLEL_SMALL_FILES)
                self._in_parallel("upload", send, files.keys() - small, _PARALLEL_FILES)

    def download(self, targets: dict[str, Path], advance: Callable[[int], None]) -> None:
        def fetch(name: str) -> None:
            targets[name].parent.mkdir(parents=True, exist_ok=True)
            with targets[name].open("wb") as file:
                blob = self.container.download_blob(
                    self._name(name), max_concurrency=_PARALLEL_BLOCKS
                )
                advance(blob.readinto(file))

        self._in_parallel("download", fetch, targets, _PARALLEL_FILES)

    def _in_parallel(
        self, verb: str, move: Callable[[str], None], names: Iterable[str], at_once: int
    ) -> None:
        pool = ThreadPoolExecutor(at_once)
        try:
            for _ in pool.map(lambda name: self._call(verb, name, lambda: move(name)), names):
                pass  # iterating raises the first failure
        finally:
            pool.shutdown(cancel_futures=True)


_API_VERSION = "2021-08-06"
_TIMEOUT_SECONDS = 60


def quick_writer(connections: requests.Session, signed_url: str) -> Callable[[str, bytes], bool]:
    """For a container. What it returns says whether the blob was written."""
    container, _, signature = signed_url.partition("?")
    # Once, as looking for proxies among the variables also costs more than a request.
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
