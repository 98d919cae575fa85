"""Ask several things of Azure at once, ahead of the code that needs the answers.

Each question remembers its answer. So that code stays sequential, and finds its answers waiting.
"""

import contextlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from jobs.findings import RefusedError

Lookup = Callable[[], object]
_AT_ONCE = 16


def prefetch(questions: Iterable[Lookup], *, first: Lookup | None = None) -> None:
    """Only `first` raises. The others fail again where they are needed, and can be explained."""

    def ask(question: Lookup) -> None:
        with contextlib.suppress(RefusedError):
            question()

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for question in questions:
            pool.submit(ask, question)
        if first:
            first()
