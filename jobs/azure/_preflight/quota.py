"""Azure ML's own quota of cores, which is apart from that for VMs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from infra.catalogue import Hardware
from jobs.azure._service.session import Session
from jobs.findings import Findings, RefusedError


@dataclass(frozen=True)
class Pool:
    limit: int
    used: int


class Quota:
    def __init__(self, session: Session, subscription_id: str, location: str) -> None:
        self._location = location
        url = (
            f"/subscriptions/{subscription_id}/providers/Microsoft.MachineLearningServices"
            f"/locations/{location}/usages"
        )
        try:
            rows = list(session.pages("read the quota", url, **{"api-version": "2023-04-01"}))
        except RefusedError:  # a submitter often may not read the subscription
            rows = []
        # Each family also has a row for spot with no limit, and may have one for each workspace.
        self._rows = {
            _plain(row["name"]["value"]): row
            for row in rows
            if not re.search(
                "(?i)vmFamily/lowPriority|/workspaces?/", f"{row.get('type')} {row.get('id')}"
            )
        }

    def check(
        self, where: str, size: Hardware, priority: str, nodes: int, findings: Findings
    ) -> None:
        need = nodes * size.vcpus
        wanted = f"{nodes} x {size.name} need {need} cores"
        for name, pool in self._pools(size, priority):
            if pool is None:
                findings.warn(
                    where,
                    f"{wanted} of {name} in {self._location}, and that quota can't be read. "
                    "If the job stays queued, look under Quota in the studio.",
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
        if priority == "spot":
            yield "all spot cores", self._pool("TotalLowPriorityCores")
            return
        yield size.quota_family or "its family", self._pool(size.quota_family or "")
        if total := self._pool("TotalDedicatedCores"):
            yield "all dedicated cores", total

    def _pool(self, name: str) -> Pool | None:
        row = self._rows.get(_plain(name))
        return Pool(int(row["limit"]), int(row.get("currentValue", 0))) if row else None


def _plain(name: str) -> str:
    """The service spells one family in several ways."""
    return re.sub("[^a-z0-9]", "", name.lower()).removesuffix("clusterdedicatedvcpus")
