"""Run a job's command with its secrets in the environment, and mask them in what it prints.

    python _secrets.py [--vault URL --audience URL] [--no-forwarding] VARIABLE=SECRET ... < COMMAND

With a vault, each secret is fetched with the node's identity. Without one, as in a rehearsal, the
variables are already set. This runs as a script in whatever Python the image has, from 3.7 on, so
it imports only the standard library.
"""

from __future__ import annotations

import argparse
import base64
import contextlib
import http.client
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterable, Iterator
from typing import NoReturn

MASK = b"***"
_SHORTEST_PIECE = 8  # Masking a shorter part of a secret, such as a line with `}`, would only harm.
_PAUSES = (1, 2, 4, 8, 16)  # in seconds, between the tries of a request
_SECONDS_FOR_LAST_OUTPUT = 3
_FORWARDED_SIGNALS = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")
_VAULT_REMEDIES = {
    403: "Give the cluster's identity the role Key Vault Secrets User on the vault, and let the "
    "nodes through its firewall.",
    404: "Store it with `amlstack secret set`.",
}


class FetchError(Exception):
    """A secret can't be fetched. The message names the cause and the remedy."""


class Masker:
    """Replaces secrets in a stream of bytes, also where one arrives in several chunks."""

    def __init__(self, values: Iterable[str]) -> None:
        forms = {form for value in values for form in _forms_of(value) if form}
        self._forms = sorted(forms, key=len, reverse=True)  # One may be the start of another.
        self._pattern = re.compile(b"|".join(map(re.escape, self._forms)) or b"(?!)")
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        """Return a chunk masked, less an end that is held back as it may be a secret's start."""
        data = self._held + chunk
        end = min((_start_of_partial(data, form) for form in self._forms), default=len(data))
        for match in self._pattern.finditer(data):
            if match.start() < end < match.end():
                end = match.end()
        self._held = data[end:]
        return self.mask(data[:end])

    def finish(self) -> bytes:
        """Return what was held back, now that the stream has ended."""
        return self.mask(self._held)

    def mask(self, data: bytes) -> bytes:
        """Return a whole text with its secrets masked."""
        return self._pattern.sub(MASK, data)


def _forms_of(value: str) -> set[bytes]:
    """Return a secret as programs commonly print it: whole, by lines, escaped and in Base64."""
    raw = os.fsencode(value)
    escaped = [
        *(json.dumps(value, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)),
        *(text[1:-1] for text in (repr(value), ascii(value), repr(raw)[1:])),
        *(value.replace("'", quote) for quote in ("'\\''", "'\"'\"'")),  # as shells quote it
        urllib.parse.quote(raw),
        urllib.parse.quote_plus(raw),
    ]
    pieces = [*(line.strip() for line in raw.splitlines()), *_in_base64(raw)]
    long_pieces = (piece for piece in pieces if len(piece) >= _SHORTEST_PIECE)
    return {raw, *map(os.fsencode, escaped), *long_pieces}


def _in_base64(raw: bytes) -> Iterator[bytes]:
    """Yield the Base64 of a value by itself, its lines if that is wrapped, and its core."""
    for whole in map(base64.b64encode, (raw, raw + b"\n")):
        for width in (64, 76, len(whole) or 1):
            yield from (whole[start : start + width] for start in range(0, len(whole), width))
    # Within a longer text, as in a Basic login, it depends on the offset modulo three.
    for skip in range(3):
        yield base64.b64encode(raw[skip:][: (len(raw) - skip) // 3 * 3])


def _start_of_partial(data: bytes, form: bytes) -> int:
    """Return where `data` ends in an unfinished `form`, or its length if it doesn't."""
    start = data.find(form[:1], max(0, len(data) - len(form) + 1))
    while start >= 0 and not form.startswith(data[start:]):
        start = data.find(form[:1], start + 1)
    return len(data) if start < 0 else start


def fetch_secrets(vault: str, audience: str, names: Iterable[str]) -> dict[str, str]:
    """Return the value of each named secret from a key vault, with the node's identity."""
    authorization = {"Authorization": f"Bearer {_node_token(audience)}"}
    values = {}
    for name in sorted(set(names)):
        try:
            values[name] = _get(f"{vault}/secrets/{name}?api-version=7.4", authorization, "value")
        except _RequestError as error:
            remedy = _VAULT_REMEDIES.get(error.status, "Check that the nodes can reach the vault.")
            raise FetchError(f"Can't read {name} from {vault} ({error}). {remedy}") from None
        if "\0" in values[name]:
            raise FetchError(f"{name} has a NUL, which no variable can hold. Store it in Base64.")
    return values


def _node_token(audience: str) -> str:
    """Return a token of the compute's identity, from the endpoint that Azure ML gives a job."""
    remedy = "Give the job's compute a managed identity."
    endpoint, password = os.environ.get("MSI_ENDPOINT"), os.environ.get("MSI_SECRET")
    if not endpoint or not password:
        raise FetchError(f"Secrets need an identity, and this node has no MSI_ENDPOINT. {remedy}")
    query = {"api-version": "2017-09-01", "resource": audience}
    if os.environ.get("DEFAULT_IDENTITY_CLIENT_ID"):
        query["clientid"] = os.environ["DEFAULT_IDENTITY_CLIENT_ID"]
    url = f"{endpoint}?{urllib.parse.urlencode(query)}"
    try:
        return _get(url, {"secret": password}, "access_token", use_proxy=False)
    except _RequestError as error:
        if error.may_pass:  # The endpoint didn't refuse, so the identity isn't at fault.
            remedy = "Submit the job again, and if that fails too, check the node's network."
        raise FetchError(
            f"Secrets need the node's identity, which gave no token ({error}). {remedy}"
        ) from None


class _RequestError(Exception):
    """A request has failed. `status` is 0 if no usable reply came."""

    def __init__(self, cause: str, status: int = 0) -> None:
        super().__init__(" ".join(cause.split())[:400])
        self.status = status

    @property
    def may_pass(self) -> bool:
        return self.status in (0, 408, 429) or self.status >= 500


def _get(url: str, headers: dict[str, str], key: str, *, use_proxy: bool = True) -> str:
    """Return one key of a reply. Many ranks start at once, so throttling is waited out."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(None if use_proxy else {}))
    request = urllib.request.Request(url)
    for name, value in headers.items():
        request.add_unredirected_header(name, value)
    for pause in _PAUSES:
        try:
            return _get_once(opener, request, key)
        except _RequestError as error:
            if not error.may_pass:
                raise
        time.sleep(pause)
    return _get_once(opener, request, key)


def _get_once(
    opener: urllib.request.OpenerDirector, request: urllib.request.Request, key: str
) -> str:
    try:
        with opener.open(request, timeout=20) as reply:
            return str(json.load(reply)[key])
    except urllib.error.HTTPError as error:
        said = str(error.reason)
        with contextlib.suppress(
            OSError, http.client.HTTPException, ValueError, LookupError, TypeError
        ):
            said = json.load(error)["error"]["message"]
        raise _RequestError(f"{error.code}: {said}", error.code) from None
    except OSError as error:
        raise _RequestError(str(error)) from None
    except (http.client.HTTPException, ValueError, LookupError, TypeError):
        # The error's own text might quote the reply, and so the secret.
        raise _RequestError("its reply can't be read") from None


def run_masked(command: bytes, secrets: dict[str, str], *, forwards_signals: bool) -> int:
    """Run a shell command with these variables added, and return its `returncode`.

    A second TERM could cut short a job that saves a checkpoint on the first. So the command has a
    process group of its own, and a signal to ours or to us reaches it once, through us. Whoever
    signals every process itself turns that off.
    """
    marks = {"AMLSTACK_RANK_MARKS": "off"} if any(map(_has_short_lines, secrets.values())) else {}
    marks["AMLSTACK_MASKED"] = " ".join(secrets)  # A worker's relay masks them before lines mix.
    process = subprocess.Popen(
        [shutil.which("bash") or "/bin/sh", "-c", command],
        env={**os.environ, **secrets, **marks},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,  # Azure keeps one log for both.
        close_fds=False,  # MPICH hands each rank an open socket.
        start_new_session=True,
    )

    def forward(number: int, _frame: object) -> None:
        if forwards_signals:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, number)

    for name in _FORWARDED_SIGNALS:
        signal.signal(getattr(signal, name), forward)
    assert process.stdout
    arguments = (process.stdout.fileno(), Masker(secrets.values()))
    copying = threading.Thread(target=_copy_masked, args=arguments, daemon=True)
    copying.start()
    status = process.wait()
    copying.join(_SECONDS_FOR_LAST_OUTPUT)  # A daemon that the job left may never close the pipe.
    return status


def _has_short_lines(value: str) -> bool:
    """Return whether a part of a secret would show if a worker's rank came before each line."""
    lines = [line.strip() for line in os.fsencode(value).splitlines()]
    is_broken = len(lines) > 1
    return is_broken and any(len(x) < _SHORTEST_PIECE and re.search(rb"\w", x) for x in lines)


def _copy_masked(source: int, masker: Masker) -> None:
    for chunk in iter(lambda: os.read(source, 2**16), b""):
        _write(masker.feed(chunk))
    _write(masker.finish())


def _write(data: bytes) -> None:
    """Write to standard output. If that fails we read on, or the job would block for ever."""
    with contextlib.suppress(OSError):
        while data:
            data = data[os.write(1, data) :]


def _exit_as(returncode: int) -> NoReturn:
    """End as the command did, so that a crash is still reported by its signal."""
    if returncode < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our memory holds the secrets.
        with contextlib.suppress(OSError):  # KILL has no handler to reset.
            signal.signal(-returncode, signal.SIG_DFL)
        os.kill(os.getpid(), -returncode)  # A container's first process survives this.
    sys.exit(returncode if returncode >= 0 else 128 - returncode)


def main() -> int:
    """Get the secrets that the arguments name, and run the command on standard input."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--vault")
    parser.add_argument("--audience")
    parser.add_argument("--no-forwarding", action="store_true")
    parser.add_argument("pairs", nargs="+")
    args = parser.parse_args()
    names = dict(pair.split("=") for pair in args.pairs)
    if args.vault:
        values = fetch_secrets(args.vault, args.audience, names.values())
        secrets = {variable: values[name] for variable, name in names.items()}
    else:
        secrets = {variable: os.environ[variable] for variable in names}
    return run_masked(sys.stdin.buffer.read(), secrets, forwards_signals=not args.no_forwarding)


if __name__ == "__main__":
    try:
        _exit_as(main())
    except FetchError as error:
        sys.exit(f"amlstack: The job's command wasn't started. {error}")
