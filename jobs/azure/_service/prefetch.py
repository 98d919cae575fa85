"""Run several lookups in Azure at once, ahead of the code that needs their answers.

Each lookup caches its answer. The code that follows stays sequential, and finds them waiting.
"""

import contextlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from jobs.findings import RefusedError

Lookup = Callable[[], object]
_PARALLEL_LOOKUPS = 16


def prefetch(lookups: Iterable[Lookup], *, first: Lookup | None = None) -> None:
    """Run the lookups in parallel, and wait for them all.

    Only a failure of `first` is raised. Any other lookup fails again where its answer is needed,
    and can be explained better there.
    """

    def run_quietly(lookup: Lookup) -> None:
        with contextlib.suppress(RefusedError):
            lookup()

    with ThreadPoolExecutor(_PARALLEL_LOOKUPS) as pool:
        for lookup in lookups:
            pool.submit(run_quietly, lookup)
        if first:
            first()
