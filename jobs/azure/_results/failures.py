"""Find where a job in Azure went wrong, from its logs."""

import re

from jobs.azure._results.logs import LogFile, count_attempts
from jobs.azure._service.blobs import Blob, BlobFolder
from jobs.backend import BuildFailure, Failure
from jobs.logs import TAIL_BYTES, likely_build_cause, log_name, lost_a_peer, tail_of
from jobs.plan.staging import without_token
from jobs.spec._layout import Layout

_LOOKS_FAILED = re.compile(r"Traceback|[Ee]rror|Killed|Segmentation fault|Aborted")
_MOST_LOGS_READ = 128
_BLAMES_THE_BUILD = re.compile(r"(?i)image.?build|build(ing)? (of )?(the )?(docker )?image")
_BUILD_FAILED = re.compile(r"(?i)\b(failed|error|toomanyrequests|non-zero|no space left)\b")
_BUILD_WORKED = re.compile(r"was successful after")
_BUILD_LOG_BYTES = 128 * 1024  # pip and conda may say why they failed long before the end
_URL = re.compile(r"https?://[^\s'\"]+")


def find_failure(
    artifacts: BlobFolder, logs: list[LogFile], message: str, layout: Layout
) -> Failure | None:
    """Return the rank that failed first in the newest attempt, or None if no rank wrote a log.

    That is the rank which Azure's error `message` names, unless it only lost a peer. Otherwise it
    is the first whose log ended with an error of its own.
    """
    of_ranks = [log for log in logs if log.rank is not None]
    attempt = count_attempts(of_ranks)
    newest = [log for log in of_ranks if log.attempt == attempt]
    if not newest:
        return None
    newest.sort(key=lambda log: (log.name not in message, log.blob.modified))
    tails = {
        log: tail_of(_read_end(artifacts, log.path, log.blob, TAIL_BYTES))
        for log in newest[:_MOST_LOGS_READ]
    }
    suspects = [log for log in tails if log.name in message or _LOOKS_FAILED.search(tails[log])]
    log = min(suspects or tails, key=lambda each: lost_a_peer(tails[each]))
    rank, node = log.rank or 0, log.node
    if node is None or (layout.distribution and node >= layout.nodes):
        # The layout of another tool's step is unknown, and is taken to be one rank on each node.
        node = layout.node_of(rank) if rank < layout.ranks else rank
    code = re.search(r"status code (-?\d+)", message) if log.name in message else None
    exit_code = int(code[1]) if code else None
    return Failure(rank=rank, node=node, exit_code=exit_code, log=log.path, log_tail=tails[log])


def has_evidence(failure: Failure, message: str) -> bool:
    """Return whether Azure's error `message` or the rank's own log points to the rank."""
    is_named = failure.log.rpartition("/")[2] in message
    return is_named or bool(_LOOKS_FAILED.search(failure.log_tail))


def log_end(artifacts: BlobFolder, logs: list[LogFile], rank: int) -> tuple[str, str]:
    """Return the path and the last lines of a rank's newest log, which may not be there."""
    own = [log for log in logs if log.rank == rank]
    if not own:
        return log_name(rank, distributed=bool(rank or logs)), ""
    log = max(own, key=lambda each: each.attempt)
    return log.path, tail_of(_read_end(artifacts, log.path, log.blob, TAIL_BYTES))


def find_build_failure(artifacts: BlobFolder, message: str) -> BuildFailure | None:
    """Return how the image's build failed, if Azure's error `message` or the log says that it did.

    A job may also fail between a good build and its start, so a log alone proves nothing.
    """
    logs = _build_logs(artifacts)
    if not logs:
        return None
    path = max(logs, key=lambda each: logs[each].modified)
    end = _read_end(artifacts, path, logs[path], _BUILD_LOG_BYTES).decode(errors="replace")
    end = _URL.sub(lambda url: without_token(url[0]), end)  # An index's URL may hold a password.
    last_lines = "\n".join(end.strip().splitlines()[-5:])
    looks_failed = _BUILD_FAILED.search(last_lines) and not _BUILD_WORKED.search(last_lines)
    if not looks_failed and not _BLAMES_THE_BUILD.search(message):
        return None
    tail = tail_of(end.encode()[-TAIL_BYTES:])
    return BuildFailure(log=path, log_tail=tail, likely_cause=likely_build_cause(end))


def build_log(artifacts: BlobFolder) -> str | None:
    """Return the path of the image's build log, if the job has one. This is a released name."""
    return next(iter(_build_logs(artifacts)), None)


def _build_logs(artifacts: BlobFolder) -> dict[str, Blob]:
    found = artifacts.below("azureml-logs").list()
    return {f"azureml-logs/{name}": blob for name, blob in found.items() if "image_build" in name}


def _read_end(artifacts: BlobFolder, path: str, blob: Blob, length: int) -> bytes:
    return artifacts.read(path, max(0, blob.size - length)) or b""
