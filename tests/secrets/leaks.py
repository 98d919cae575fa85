"""A job that is careless with its secret, and the search for that secret."""

import base64
import hashlib
import secrets
import urllib.parse

SCRIPT = """
    import contextlib, glob, hashlib, os, sys

    token = os.environ["HF_TOKEN"]
    print("digest", hashlib.sha256(token.encode()).hexdigest())
    print(dict(os.environ))
    for character in f"slowly {token}\\n":
        print(character, end="", file=sys.stderr, flush=True)
    arguments = b""
    for file in glob.glob("/proc/[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            arguments += open(file, "rb").read()
    print("in arguments:", token.encode() in arguments)
    if "fail" in sys.argv:
        raise PermissionError(f"{token} was refused")
    """


def new_secret():
    """Return a value that no other test has, and the line that shows that a job got it."""
    value = f"s3cr3t/{secrets.token_hex(12)}"
    return value, f"digest {hashlib.sha256(value.encode()).hexdigest()}"


def files_below(folder):
    return {str(file): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def leaks(value, contents):
    """Return the names of the contents that hold the value, plain or encoded."""
    forms = (
        value.encode(),
        urllib.parse.quote_plus(value).encode(),
        base64.b64encode(value.encode())[:-4],
    )
    assert contents
    return [
        name
        for name, content in contents.items()
        if any(
            form in (content if isinstance(content, bytes) else content.encode()) for form in forms
        )
    ]
