"""Tune the garbage collector in amlstack's own processes, and never in a user's."""

import atexit
import gc


def collect_garbage_less_often() -> None:
    """Let more objects pile up before a collection, and leave out the one at exit.

    Most of a short command's objects come from its imports, and live until it ends. Searching them
    for garbage takes about a tenth of its time.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
