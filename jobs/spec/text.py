"""Text files as editors and shells really save them."""

import codecs

FALSE_SPACES = r"[\u00a0\u2000-\u200b\u202f\u3000]"  # they look like a space, or like nothing

# UTF-32 first: its little-endian mark starts like UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(data: bytes, errors: str = "strict") -> str:
    """Any Unicode encoding, with or without its mark, to text whose lines end in a line feed."""
    text = data.decode(_encoding(data), errors).lstrip("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # The files that we read start with an ASCII character, half of which is zero in UTF-16.
    if data[:1] == b"\0":
        return "utf-16-be"
    return "utf-16-le" if data[1:2] == b"\0" else "utf-8"
