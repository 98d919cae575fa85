"""Read a secret's value from the environment, a prompt or standard input."""

import codecs
import contextlib
import getpass
import os
import re
import sys

from amlstack._secrets import MOST_BYTES, too_long
from jobs.findings import refusal

_FROM_A_FILE = "Give it on standard input, as in `amlstack secret set NAME < FILE`."
_TERMINAL_LINE_BYTES = 4095  # Linux drops the rest of a longer line, and says nothing.
_FIRST_OF_MANY_LINES = re.compile(r"-----BEGIN [A-Z0-9 ]+-----|\{")  # of a key, or of JSON
_MOST_INPUT_BYTES = 2 * MOST_BYTES + 8  # enough for UTF-16, its byte order mark and a line break


def from_environment(name: str) -> str:
    """Return the value of the variable that a secret is named after."""
    variable = name if name in os.environ else name.replace("-", "_")
    if variable not in os.environ:
        raise refusal(
            "--from-env",
            f"{variable} isn't set. Export it, or leave out --from-env and type the value.",
        )
    return os.environ[variable]


def from_prompt(name: str) -> str:
    """Ask for a value without showing it. Only one line is read, so refuse what is cut short."""
    try:
        value = getpass.getpass(f"Value of {name} (hidden): ")
    except EOFError:
        return ""
    except UnicodeError:
        raise refusal(name, f"The terminal's text can't be decoded. {_FROM_A_FILE}") from None
    is_cut = len(value.encode(errors="replace")) >= _TERMINAL_LINE_BYTES
    if is_cut or _FIRST_OF_MANY_LINES.fullmatch(value.strip()):
        raise refusal(
            name, f"The prompt takes one short line, and this value is longer. {_FROM_A_FILE}"
        )
    return value


def from_standard_input(name: str) -> str:
    """Return the text on standard input, without a byte order mark.

    One line loses the line break that `echo` or an editor ends it with. Several lines stay as they
    are, since a key's file may be invalid without its last line break.
    """
    data = getattr(sys.stdin, "buffer", sys.stdin).read(_MOST_INPUT_BYTES + 1) if sys.stdin else ""
    if len(data) > _MOST_INPUT_BYTES:
        raise too_long(name)
    text = data if isinstance(data, str) else _decode(data)
    line = text.rstrip("\r\n")
    return text if "\n" in line else line


def _decode(data: bytes) -> str:
    """Return UTF-8 as text, or the UTF-16 that Windows PowerShell writes to files.

    Unlike a job file, a value keeps its line ends. Bytes that aren't text become lone surrogates,
    as in the environment, and the client refuses those.
    """
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        with contextlib.suppress(UnicodeError):
            return data.decode("utf-16")
    return data.decode("utf-8-sig", "surrogateescape")
