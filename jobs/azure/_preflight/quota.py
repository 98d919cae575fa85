"""Check a job against Azure ML's quota of cores, which is separate from the quota for VMs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from infra.catalogue import Hardware
from jobs.azure._service import replies
from jobs.azure._service.session import Session
from jobs.findings import Findings, RefusedError

# Each family also has a row for spot with no limit, and may have one for each workspace.
_IGNORED_ROWS = re.compile("(?i)vmFamily/lowPriority|/workspaces?/")


@dataclass(frozen=True)
class Pool:
    """The cores of one quota: how many there are, and how many are in use."""

    limit: int  # negative for none
    used: int


class Quota:
    """A subscription's quota in one region, as it was when this object was made."""

    def __init__(self, session: Session, subscription_id: str, location: str) -> None:
        self._location = location
        url = (
            f"/subscriptions/{subscription_id}/providers/Microsoft.MachineLearningServices"
            f"/locations/{location}/usages"
        )
        self._by_name: dict[str, Pool] = {}
        self._fault = ""  # what was wrong with a reply, as a sentence to add to a warning
        try:
            rows = list(session.pages("read the quota", url, **{"api-version": "2023-04-01"}))
        except replies.UnreadableReplyError as error:
            rows, self._fault = [], f" {error.findings[0].message}"
        except RefusedError:  # A submitter often may not read the subscription.
            rows = []
        for row in rows:
            self._add(row)

    def _add(self, row: object) -> None:
        """Take in one row. One that can't be read is skipped, as a job needs only two of them."""
        try:
            usage = replies.parse(replies.Usage, row, "read a row of the quota")
        except replies.UnreadableReplyError as error:
            self._fault = f" {error.findings[0].message}"
            return
        if not _IGNORED_ROWS.search(f"{usage.type} {usage.id}"):
            self._by_name[_normalised(usage.name.value)] = Pool(usage.limit, usage.current_value)

    def check(
        self, where: str, size: Hardware, priority: str, nodes: int, findings: Findings
    ) -> None:
        """Refuse nodes that the quota can never hold, and note if they may have to wait."""
        need = nodes * size.vcpus
        wanted = f"{nodes} x {size.name} need {need} cores"
        for name, pool in self._pools(size, priority):
            if pool is None:
                findings.warn(
                    where,
                    f"{wanted} of {name} in {self._location}, and that quota can't be read. "
                    f"If the job stays queued, look under Quota in the studio.{self._fault}",
                )
            elif 0 <= pool.limit < need:
                findings.refuse_unless_forced(
                    where,
                    f"{wanted}, and the quota of {name} in {self._location} is {pool.limit}. "
                    "Ask for more under Quota in the studio.",
                )
                return
            elif 0 <= pool.limit < need + pool.used:
                findings.note(
                    where,
                    f"{pool.used} of the {pool.limit} cores of {name} are taken, so it may wait.",
                )

    def _pools(self, size: Hardware, priority: str) -> Iterator[tuple[str, Pool | None]]:
        """Yield the name of each quota that the nodes count against, and its pool if known."""
        if priority == "spot":
            yield "all spot cores", self._pool("TotalLowPriorityCores")
            return
        yield size.quota_family or "its family", self._pool(size.quota_family or "")
        total = self._pool("TotalDedicatedCores")
        if total:
            yield "all dedicated cores", total

    def _pool(self, name: str) -> Pool | None:
        return self._by_name.get(_normalised(name))


def _normalised(name: str) -> str:
    """Return one spelling of a family's name, which Azure spells in several ways."""
    return re.sub("[^a-z0-9]", "", name.lower()).removesuffix("clusterdedicatedvcpus")
