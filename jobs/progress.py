"""How long work tells the user where it is, without printing anything itself."""

import contextlib
from collections.abc import Callable, Iterator


class Progress:
    """This one is silent. The command line has one that isn't."""

    def say(self, text: str) -> None:
        pass

    @contextlib.contextmanager
    def waiting(self, label: str) -> Iterator[None]:
        """For work that can't say how far it is."""
        yield

    @contextlib.contextmanager
    def transfer(self, label: str, total_bytes: int | None) -> Iterator[Callable[[int], None]]:
        """Yields what to call, from any thread, with each number of bytes done."""
        yield lambda count: None
