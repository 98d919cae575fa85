"""Download a file, resuming from where an earlier attempt stopped."""

import time
from pathlib import Path

import requests

from jobs.findings import refusal
from jobs.plan._files.snapshots import file_digest
from jobs.progress import Progress

_TRIES, _FIRST_PAUSE_SECONDS = 4, 1
_CHUNK_BYTES = 2**16


def download(url: str, target: Path, sha256: str | None, progress: Progress) -> None:
    """Download a URL to `target`, which appears only once it is whole and has the checksum."""
    if target.exists():
        return
    partial = target.with_name(f"{target.name}.partial")
    for attempt in range(1, _TRIES + 1):
        try:
            _resume(url, partial, progress)
            break
        except requests.RequestException as error:
            status = error.response.status_code if error.response is not None else None
            if attempt == _TRIES or (status and status < 500 and status != 429):
                cause = f"HTTP {status}" if status else type(error).__name__
                raise refusal(
                    url,
                    f"The download failed ({cause}). Check the URL and the network, and try again.",
                ) from None
            time.sleep(_FIRST_PAUSE_SECONDS * 2 ** (attempt - 1))
    actual = file_digest(partial) if sha256 else None
    if sha256 and actual != sha256:
        partial.unlink()
        raise refusal(
            url,
            f"Its SHA-256 is {actual}, but the stack declares {sha256}. If the data has changed, "
            "declare it as a new version.",
        )
    partial.replace(target)


def _resume(url: str, partial: Path, progress: Progress) -> None:
    """Append the rest of the file to `partial`, or start again if the server's file changed."""
    # Without the server's tag for what we have, the rest might be of another file.
    tag_file = partial.with_suffix(".etag")
    tag = tag_file.read_text() if tag_file.exists() and partial.exists() else ""
    # Ask for no content coding, or requests would unpack a .gz and its checksum would be wrong.
    headers = {"Accept-Encoding": "identity"}
    if tag:
        # Start one byte back, so that the range is never empty.
        start = max(0, partial.stat().st_size - 1)
        headers |= {"Range": f"bytes={start}-", "If-Range": tag}
    with requests.get(url, headers=headers, stream=True, timeout=60) as response:
        response.raise_for_status()
        resumed = response.status_code == requests.codes.partial_content
        size = int(response.headers.get("Content-Length", 0)) or None
        with partial.open("ab") as file, progress.transfer(f"Downloading {url}", size) as advance:
            file.truncate(start if resumed else 0)
            tag_file.write_text(
                response.headers.get("ETag") or response.headers.get("Last-Modified", "")
            )
            for chunk in response.iter_content(_CHUNK_BYTES):
                advance(file.write(chunk))
