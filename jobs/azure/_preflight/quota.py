"""Check a job against Azure ML's quota of cores, which is separate from the quota for VMs."""

import re
from dataclasses import dataclass

from infra.catalogue import Hardware, find_size
from jobs.azure._service import replies
from jobs.azure._service.session import Session
from jobs.findings import Findings, RefusedError

ASK_FOR_MORE = "Ask for more under Quota in the studio."
# Each family also has a row for spot with no limit, and may have one for each workspace.
_IGNORED_ROWS = re.compile("(?i)vmFamily/lowPriority|/workspaces?/")
# The quota for VMs has another name for this family, which stored stack outputs may carry.
_AZURE_ML_NAMES = {"standardndsh100v5family": "standardNDv5H100Family"}


@dataclass(frozen=True)
class Pool:
    """The cores of one quota: how many there are, and how many are in use."""

    limit: int  # negative for none
    used: int
    is_listed: bool = True  # A family that Azure leaves out is reported to have no cores.

    def holds(self, cores: int) -> bool:
        """Return whether the limit allows this many cores, whatever is in use."""
        return self.limit < 0 or cores <= self.limit


class Quota:
    """A subscription's quota in one region, as it was when this object was made."""

    def __init__(self, session: Session, subscription_id: str, location: str) -> None:
        self.location = location
        url = (
            f"/subscriptions/{subscription_id}/providers/Microsoft.MachineLearningServices"
            f"/locations/{location}/usages"
        )
        self._by_name: dict[str, Pool] = {}
        self.fault = ""  # what was wrong with a reply, as a sentence to add to a warning
        try:
            rows = list(session.pages("read the quota", url, **{"api-version": "2023-04-01"}))
        except replies.UnreadableReplyError as error:
            rows, self.fault = [], f" {error.findings[0].message}"
        except RefusedError:  # A submitter often may not read the subscription.
            rows = []
        for row in rows:
            self._add(row)

    def _add(self, row: object) -> None:
        """Take in one row. One that can't be read is skipped, as a job needs only two of them."""
        try:
            usage = replies.parse(replies.Usage, row, "read a row of the quota")
        except replies.UnreadableReplyError as error:
            self.fault = f" {error.findings[0].message}"
            return
        if _IGNORED_ROWS.search(f"{usage.type} {usage.id}"):
            return
        key, pool = pool_key(usage.name.value), Pool(usage.limit, usage.current_value)
        known = self._by_name.get(key)
        # Of a family that is listed under both of its names, the larger quota counts.
        if known is None or (known.limit >= 0 and pool.holds(known.limit)):
            self._by_name[key] = pool

    @property
    def was_read(self) -> bool:
        """Whether Azure gave any row that could be read."""
        return bool(self._by_name)

    def check(
        self,
        where: str,
        size: Hardware,
        priority: str,
        nodes: int,
        findings: Findings,
        *,
        expects_access: bool = True,
    ) -> None:
        """Refuse nodes that the quota can never hold, and note if they may have to wait.

        A family that isn't listed only warns, because its cluster exists and may well get nodes.
        Without `expects_access`, a quota that can't be read is only noted, as most users of a
        team's own workspace have no role on the subscription and can do nothing about that.
        """
        need, wanted = nodes * size.vcpus, describe_need(size, nodes)
        if_queued = "If the job stays queued, look under Quota in the studio."
        for name, pool in self.pools(size, priority).items():
            if pool is None:
                report = findings.warn if expects_access or self.fault else findings.note
                report(
                    where,
                    f"{wanted} of {name} in {self.location}, and that quota can't be read. "
                    f"{if_queued}{self.fault}",
                )
            elif not pool.is_listed:
                findings.warn(where, f"{wanted}, and {self.describe(name, pool)}. {if_queued}")
            elif not pool.holds(need):
                findings.refuse_unless_forced(
                    where, f"{wanted}, and {self.describe(name, pool)}. {remedy(size, name)}"
                )
                return
            elif not pool.holds(need + pool.used):
                findings.note(
                    where,
                    f"{pool.used} of the {pool.limit} cores of {name} are taken, so the job may "
                    "wait.",
                )

    def shortage(self, size: Hardware, priority: str, nodes: int) -> str | None:
        """Return why these nodes may not be had now, though `check` doesn't refuse them."""
        for name, pool in self.pools(size, priority).items():
            if pool and not pool.holds(nodes * size.vcpus + pool.used):
                taken = f", of which {pool.used} are taken" if pool.used else ""
                return f"{describe_need(size, nodes)}, and {self.describe(name, pool)}{taken}."
        return None

    def pools(self, size: Hardware, priority: str) -> dict[str, Pool | None]:
        """Return each quota that the nodes count against by its name, with None if unknown."""
        if priority == "spot":
            return {"all spot cores": self.row("TotalLowPriorityCores")}
        family = family_of(size)
        pool = self.row(family) if family else None
        if family and pool is None and self.was_read and not self.fault:
            pool = Pool(0, 0, is_listed=False)
        total = self.row("TotalDedicatedCores")
        return {family or "its family": pool} | ({"all dedicated cores": total} if total else {})

    def row(self, name: str) -> Pool | None:
        """Return the row of the listing that has this name, however it is spelt."""
        return self._by_name.get(pool_key(name))

    def describe(self, name: str, pool: Pool) -> str:
        """Return a clause that says how large a quota is."""
        if pool.is_listed:
            return f"the quota of {name} in {self.location} is {pool.limit}"
        return f"Azure lists no quota of {name} in {self.location}"


def describe_need(size: Hardware, nodes: int) -> str:
    """Return a clause that says how many cores these nodes need."""
    return f"{nodes} x {size.name} need {nodes * size.vcpus} cores"


def family_of(size: Hardware) -> str | None:
    """Return Azure ML's name for a size's quota family, if it is known."""
    family = size.quota_family
    return _AZURE_ML_NAMES.get(_normalised(family), family) if family else None


def remedy(size: Hardware, pool_name: str) -> str:
    """Return what to do about a quota that is too small. A closed size's quota can't grow."""
    known = find_size(size.name)
    if known and known.closed and pool_name == family_of(size):
        return f"Azure grants no more quota for this size. Move to {known.successor}."
    return ASK_FOR_MORE


def pool_key(name: str) -> str:
    """Return the same text for all the names of one quota."""
    return _normalised(_AZURE_ML_NAMES.get(_normalised(name), name))


def _normalised(name: str) -> str:
    """Return one spelling of a family's name, which Azure spells in several ways."""
    return re.sub("[^a-z0-9]", "", name.lower()).removesuffix("clusterdedicatedvcpus")
