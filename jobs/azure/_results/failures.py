"""Find where a job in Azure went wrong, from its logs."""

import re

from jobs.azure._service.blobs import BlobFolder
from jobs.backend import Failure
from jobs.logs import TAIL_BYTES, lost_a_peer, tail_of
from jobs.spec._layout import Layout

_LOG_NAME = re.compile(r"std_log(?:_process_\d+)?\.txt")
_LOOKS_FAILED = re.compile(r"Traceback|[Ee]rror|Killed|Segmentation fault|Aborted")
_MOST_LOGS_READ = 128


def find_failure(artifacts: BlobFolder, message: str, layout: Layout) -> Failure | None:
    """Return the rank that failed first, or None if no rank wrote a log.

    That is the rank which Azure's error `message` names, unless it only lost a peer. Otherwise it
    is the first whose log ended with an error of its own.
    """
    folder, named = artifacts.below("user_logs"), set(_LOG_NAME.findall(message))
    logs = {name: blob for name, blob in folder.list().items() if _LOG_NAME.fullmatch(name)}
    if not logs:
        return None
    in_order = sorted(logs, key=lambda name: (name not in named, logs[name].modified))
    tails = {
        name: tail_of(folder.read(name, max(0, logs[name].size - TAIL_BYTES)) or b"")
        for name in in_order[:_MOST_LOGS_READ]
    }
    suspects = [name for name in tails if name in named or _LOOKS_FAILED.search(tails[name])]
    name = min(suspects or tails, key=lambda each: lost_a_peer(tails[each]))
    rank = int(re.sub(r"\D", "", name) or 0)
    code = re.search(r"status code (-?\d+)", message) if name in named else None
    return Failure(
        rank=rank,
        # The layout of another tool's step is unknown, and is taken to be one rank on each node.
        node=layout.node_of(rank) if rank < layout.ranks else rank,
        exit_code=int(code[1]) if code else None,
        log=f"user_logs/{name}",
        log_tail=tails[name],
    )


def build_log(artifacts: BlobFolder) -> str | None:
    """Return the path of the log of the image's build, if the job has one."""
    names = artifacts.below("azureml-logs").list()
    return next((f"azureml-logs/{name}" for name in names if "image_build" in name), None)
