"""Put Blob on a signed URL, by its documented REST route.

The storage SDK spends more CPU on a request than a small file takes to send, and a code folder
has hundreds. It stays the way for all else, and for whatever fails here.
"""

import hashlib
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import quote

import requests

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
