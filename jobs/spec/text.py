"""Read text files as editors and shells really save them."""

import json

# These characters look like a space, or like nothing, but neither YAML nor a shell reads them so.
SPACE_LOOKALIKES = r"[\u00a0\u2000-\u200b\u202f\u3000]"


def decode(data: bytes, errors: str = "strict") -> str:
    """Return UTF-8, UTF-16 or UTF-32 as text, with line feeds and with no byte order mark."""
    text = data.decode(json.detect_encoding(data), errors).lstrip("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n")
