"""How long work tells the user where it is, without printing anything itself."""

import contextlib
from collections.abc import Callable, Iterator


class Progress:
    """Receives the progress of long work, and ignores it. Override its methods to show it."""

    def say(self, text: str) -> None:
        """Take one message, such as why a job is waiting."""

    @contextlib.contextmanager
    def waiting(self, label: str) -> Iterator[None]:
        """Surround work that can't say how far it is."""
        yield

    @contextlib.contextmanager
    def transfer(self, label: str, total_bytes: int | None) -> Iterator[Callable[[int], None]]:
        """Surround a transfer. Yield a function that any thread calls with each count of bytes."""
        yield lambda count: None
