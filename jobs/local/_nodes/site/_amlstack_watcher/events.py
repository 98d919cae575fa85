"""What the supervisor tells each watcher, and the events that the watchers send back."""

from __future__ import annotations

import _thread
import json
import os
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

FOLDER_VARIABLE = "AMLSTACK_WATCH"  # names the folder of these two files
SETTINGS_FILE, EVENTS_FILE = "settings.json", "events.jsonl"
NODE_VARIABLE = "AMLSTACK_LOCAL_NODE"
_MOST_EVENTS = 20_000  # of one process


class Settings(NamedTuple):
    """What a watcher knows of one attempt at a job. Paths are real, unless a comment says not."""

    started: float
    job: str  # the job's folder
    links: str  # the folder through which the job is given its paths
    inputs: list[str]  # as the job is given them
    sources: list[str]  # where those inputs really are
    project: str | None  # the folder from which the code was copied
    home: str  # the user's
    temporary: list[str]
    variables: dict[str, int]  # those that only the shell has set, with `checksum` of the value


class Kind(str, Enum):
    """What happened. The comment says what the event's subject is."""

    READ = "read"  # a file or a folder that was there before the job
    READ_NEW = "read new"  # one that has changed since the job started
    WRITE = "write"  # a file
    REMOVE = "remove"  # a file or a folder of an input
    LEAVE = "leave"  # a file that an isolated node has at its end, as the supervisor sees
    FETCH = "fetch"  # a folder whose data a library downloads if it isn't there
    PASS = "pass"  # a path that is given to another program
    GIT = "git"  # the folder in which the repository was looked for
    RUN = "run"  # a Python file of the snapshot
    IMPORT = "import"  # a top-level module, with the folder in which it was found as the detail
    LOAD = "load"  # the same, if a library imported it
    VARIABLE = "variable"  # its name
    ASK_FOR_MASTER = "ask for master"  # the variable that was read
    SET_MASTER = "set master"  # the new value of MASTER_ADDR
    MEET = "meet"  # where a process group is to meet, as in torch's `init_method`
    JOIN = "join"  # this process's rank in the group, with the group's size as the detail
    TRAIN = "train"  # none: an optimizer is made, by the library in the detail if by any
    LISTEN = "listen"  # a port
    CONNECT = "connect"  # a port, with the host as the detail
    SHARE_MEMORY = "share memory"  # the bytes of one block
    LOG_METRIC = "log metric"  # the tracking address
    OVERFLOW = "overflow"  # none: this process has recorded all that it may


class Event(NamedTuple):
    """One thing that a process of the job did."""

    kind: Kind
    subject: str
    place: str = ""  # the user's `file.py:LINE`, if their code was running
    detail: str = ""
    node: int = 0
    rank: str = ""
    process: int = 0


class Recorder:
    """Appends this process's events to the file that all processes of the job share."""

    def __init__(self, folder: str) -> None:
        self.node = int(os.environ.get(NODE_VARIABLE, "0"))
        self._file = os.path.join(folder, EVENTS_FILE)
        self._rank = os.environ.get("AZUREML_PROCESS_NAME", "")
        self._recorded: set[tuple[Kind, str, str, str]] = set()
        self._this_thread = _thread._local()

    def record(self, kind: Kind, subject: str, place: str = "", detail: str = "") -> None:
        """Record an event, unless this process has done so before."""
        key = (kind, subject, place, detail)
        if len(self._recorded) >= _MOST_EVENTS and kind in (Kind.WRITE, Kind.REMOVE):
            key = (Kind.OVERFLOW, "", "", "")
        if key in self._recorded:
            return
        self._recorded.add(key)
        line = json.dumps(Event(*key, self.node, self._rank, os.getpid())) + "\n"
        # The file isn't kept open, as the program may close or count its descriptors.
        descriptor = os.open(self._file, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, line.encode())
        finally:
            os.close(descriptor)

    def guarded(self, observe: Callable[..., object]) -> Callable[..., None]:
        """Return a function that calls `observe`, never raises, and isn't observed itself."""

        def call(*args: Any) -> None:
            if getattr(self._this_thread, "is_observing", False):
                return
            self._this_thread.is_observing = True
            try:
                observe(*args)
            except Exception:  # A missed event does less harm than a broken job.
                return
            finally:
                self._this_thread.is_observing = False

        return call


def checksum(value: str) -> int:
    """Return a number that shows whether a value has changed, and is too short to give it away."""
    from binascii import crc_hqx

    return crc_hqx(os.fsencode(value), 0)
