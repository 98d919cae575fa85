"""Spell keys and suggest corrections, in the same way for stack files and for job files.

`amlstack --help` imports this module, so it uses only the standard library.
"""

import difflib
import re
from collections.abc import Iterable

KeyPath = tuple[str | int, ...]  # the keys and list indexes that lead to a value


def dotted(path: KeyPath) -> str:
    """Return a key as `--set` and `pulumi config set --path` spell it, such as `a.b[0].c`."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)[1:]


def normalise(word: str) -> str:
    """Return a word in lower case, without its spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]", "", word.lower())


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `word` is most likely a typo or an abbreviation of, if any."""
    spellings = {normalise(choice): choice for choice in choices}
    similar = difflib.get_close_matches(normalise(word[:100]), spellings, n=1, cutoff=0.7)
    if similar:
        return spellings[similar[0]]
    completions = [each for each in spellings if each.startswith(normalise(word))]
    if len(word) > 3 and len(completions) == 1:
        return spellings[completions[0]]
    return None


def suggest(word: str, choices: Iterable[str], otherwise: str) -> str:
    """Return "Did you mean ...?" with the nearest choice, or `otherwise` if none is near."""
    match = nearest(word, choices)
    return f"Did you mean '{match}'?" if match else otherwise


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest choice, or lists them all if none is near."""
    choices = list(choices)
    return suggest(word, choices, f"Use one of: {', '.join(choices)}.")
