"""Find and read a job's logs by listing their folder, as Azure's names for them vary."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from jobs.azure._results.description import JobDescription
from jobs.azure._service.blobs import Blob, BlobFolder
from jobs.backend import LogReplacedError
from jobs.findings import refusal
from jobs.logs import CHUNK_BYTES
from jobs.plan._files.tree import name_some
from jobs.spec._layout import Layout

_FOLDER = "user_logs"
_RETRY = re.compile(r"retry_(\d+)/")
_NAME = re.compile(
    r"std_log(?:_(?P<unit>process|node)_(?P<number>\d+))?(?:_(?P<role>worker|ps))?\.txt"
)
_MPIRUN_LOG = "mpi_log.txt"  # mpirun's own log, which belongs to no rank
_OTHER_FOLDERS = ("azureml-logs", "logs")  # of older runtimes, and of Spark and parallel jobs


@dataclass(frozen=True)
class LogFile:
    """One file among a job's logs."""

    path: str  # below the job's artifacts
    blob: Blob
    attempt: int  # from 1
    rank: int | None  # None if its name is none that we know
    node: int | None  # where its name says so

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


def list_logs(artifacts: BlobFolder, layout: Layout) -> list[LogFile]:
    """Return the logs of all of a job's ranks and attempts, for the cost of one listing."""
    blobs = artifacts.below(_FOLDER).list()
    matches = {path: _NAME.fullmatch(_RETRY.sub("", path, count=1)) for path in blobs}
    # The parameter servers' ranks follow the workers', which the layout may not know.
    numbers = [int(m["number"] or 0) for m in matches.values() if m and m["role"] != "ps"]
    workers = max(layout.workers, max(numbers, default=0) + 1)
    logs = []
    for path, match in matches.items():
        retry, rank, node = _RETRY.match(path), None, None
        if match:
            number = int(match["number"] or 0)
            rank = workers + number if match["role"] == "ps" else number
            node = number if match["unit"] == "node" else None
        attempt = int(retry[1]) + 1 if retry else 1
        logs.append(LogFile(f"{_FOLDER}/{path}", blobs[path], attempt, rank, node))
    return logs


def count_attempts(logs: list[LogFile]) -> int:
    """Return the number of the newest attempt that has a log, or 0 if none has."""
    return max((log.attempt for log in logs), default=0)


class RankLog:
    """One rank's log. Reading starts at the newest attempt, and follows each later restart.

    `say` gets the remarks for the user: that the job was restarted, or why the rank has no log.
    `listed` returns a listing that several ranks share. Without it, the folder is listed here.
    """

    def __init__(
        self,
        rank: int,
        say: Callable[[str], object] = lambda words: None,
        listed: Callable[[], list[LogFile]] | None = None,
    ) -> None:
        self._rank, self._say, self._listed = rank, say, listed
        self._current: LogFile | None = None  # as it was last listed
        self._has_explained = False

    def read(self, job: JobDescription, artifacts: BlobFolder, offset: int) -> bytes:
        """Return the next bytes from `offset` on, or none if the log hasn't grown.

        Raises LogReplacedError once the log has been read to its end and another takes its place.
        """
        ranks = job.layout.ranks
        if self._rank < 0 or (job.has_known_layout and self._rank >= ranks):
            raise refusal("--rank", f"{job.name} has no rank {self._rank}. Use 0 to {ranks - 1}.")
        if not self._current or offset >= self._current.blob.size:
            self._look_again(job, artifacts, offset)
        if not self._current or offset >= self._current.blob.size:
            return b""
        # To read past a shared listing would make the log seem to have shrunk.
        length = min(CHUNK_BYTES, self._current.blob.size - offset) if self._listed else CHUNK_BYTES
        chunk = artifacts.read(self._current.path, offset, length)
        if not chunk:  # It has shrunk since it was listed.
            self._look_again(job, artifacts, offset)
        return chunk or b""

    def _look_again(self, job: JobDescription, artifacts: BlobFolder, offset: int) -> None:
        logs = self._listed() if self._listed else list_logs(artifacts, job.layout)
        before = self._current
        unknown = [log for log in logs if log.rank is None and log.name != _MPIRUN_LOG]
        own = {log.attempt: log for log in logs if log.rank == self._rank}
        if not own and job.has_known_layout and job.layout.ranks == 1:
            # The only log of a job's only process must be that rank's, whatever its name.
            names = {before.name} if before else {log.name for log in unknown}
            own = {log.attempt: log for log in unknown if names == {log.name}}
        if not own:
            if not before:
                self._explain(job, artifacts, [log.path for log in unknown])
            return
        if not before:
            self._current = own[max(own)]
            attempts = count_attempts(logs)
            if attempts > 1:
                whose = f"rank {self._rank}" if self._listed else "this rank"
                is_older = attempts > max(own)
                of = f" of {attempts}, the last with a log of {whose}" if is_older else ""
                self._say(f"{job.name} was restarted. This is attempt {max(own)}{of}.")
        else:
            self._current = own.get(before.attempt, before)
        if self._current.blob.size < offset or (before and before.path != self._current.path):
            raise LogReplacedError
        newer = [attempt for attempt in own if attempt > self._current.attempt]
        if newer and offset == self._current.blob.size:
            self._current = own[min(newer)]
            raise LogReplacedError(f"The job was restarted. This is attempt {min(newer)}.")

    def _explain(self, job: JobDescription, artifacts: BlobFolder, others: list[str]) -> None:
        """Say once that the rank has no log, unless it may still get one under a known name."""
        if self._has_explained or not (others or job.status.is_final):
            return
        for folder in () if others else _OTHER_FOLDERS:
            names = artifacts.below(folder).list(most=100)
            others += [f"{folder}/{name}" for name in names if not name.endswith(".json")]
        words = f"{job.name} has no log of rank {self._rank}"
        if others:
            words += (
                f" under a name that amlstack knows. It has {name_some(others)}, which the studio "
                "shows and `amlstack download` fetches"
            )
        self._has_explained = True
        self._say(f"{words}.")


class RankLogs:
    """The logs of all of a job's ranks, which share one listing for each poll."""

    def __init__(self, say: Callable[[str], object]) -> None:
        self._say = say
        self._listing: list[LogFile] = []
        self._logs: dict[int, RankLog] = {}

    def look(self, job: JobDescription, artifacts: BlobFolder, *, last: bool) -> list[int]:
        """List the logs anew, and return the ranks to read. With `last`, say what is left out."""
        self._listing = list_logs(artifacts, job.layout)
        found = {log.rank for log in self._listing if log.rank is not None}
        if job.has_known_layout:
            found &= set(range(job.layout.ranks))
        if not found:
            return [0]  # Its RankLog takes a lone log of any name, or says why there is none.
        if not last:
            return sorted(found)
        missing = [str(rank) for rank in range(job.layout.ranks) if rank not in found]
        if missing and job.status.is_final:
            self._say(f"{job.name} has no log of rank {name_some(missing)}.")
        others = [x.path for x in self._listing if x.rank not in found and x.name != _MPIRUN_LOG]
        if others:
            self._say(
                f"{job.name} also has {name_some(others)}, which amlstack can't match to a rank. "
                "The studio shows these, and `amlstack download` fetches them."
            )
        return sorted(found)

    def read(self, job: JobDescription, artifacts: BlobFolder, rank: int, offset: int) -> bytes:
        """Return a rank's next bytes as `RankLog.read` does, as far as the last listing has any."""
        log = self._logs.setdefault(rank, RankLog(rank, self._say, lambda: self._listing))
        return log.read(job, artifacts, offset)
