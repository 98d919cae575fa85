"""Released functions of the local back end, whose successors take other arguments."""

import subprocess
from collections.abc import Mapping, Sequence

from jobs.backend import Failure, Run, Status
from jobs.local._lifecycle import Outcome, finish_job
from jobs.local._ranks.group import Ranks
from jobs.local._ranks.runner import RankCommand, start_command
from jobs.local.store import JobFolder
from jobs.spec._layout import Task


def finish(
    folder: JobFolder,
    status: Status,
    reason: str | None = None,
    failure: Failure | None = None,
    noted: Sequence[str] = (),
) -> Run:
    return finish_job(folder, Outcome(status, reason, failure, tuple(noted)))


def start_ranks(self: Ranks, orders: Mapping[Task, RankCommand]) -> None:
    self.launch(orders)


def start_order(order: RankCommand, descriptors: Sequence[int] = ()) -> subprocess.Popen[bytes]:
    return start_command(order, descriptors)
