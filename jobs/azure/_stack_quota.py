"""Check a whole stack against Azure ML's quota, for `doctor`.

Only a quota's limit refuses. What is in use at most warns, as it changes by the minute, and may or
may not count the idle nodes of a cluster.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from infra.catalogue import Hardware, find_size
from infra.config import StackConfig
from infra.outputs import ClusterOutput, StackOutputs
from jobs.azure._preflight.quota import (
    ASK_FOR_MORE,
    Pool,
    Quota,
    describe_need,
    family_of,
    pool_key,
    remedy,
)
from jobs.findings import Finding, Findings, Level

# Where no cluster builds a workspace's images, Azure is reported to use this size, serverless.
_SERVERLESS_SIZE = "Standard_E4ds_v4"


@dataclass(frozen=True)
class Claim:
    """A cluster that needs quota, and whether it is up or the next `pulumi up` has to make it."""

    name: str  # as the stack's config has it
    cluster: ClusterOutput
    state: Literal["new", "up", "unknown"]
    builds_images: bool = False  # If so, `name` is the config key that sets its size.

    @property
    def size(self) -> Hardware:
        return self.cluster.size

    @property
    def fewest_nodes(self) -> int:
        """The nodes that the quota must hold for Azure to make the cluster."""
        return max(1, self.cluster.min_nodes)

    @property
    def fewest_cores(self) -> int:
        return self.fewest_nodes * self.size.vcpus

    @property
    def most_cores(self) -> int:
        return self.cluster.max_nodes * self.size.vcpus


def claims_of(
    config: StackConfig | None, outputs: StackOutputs | None, *, keeps_builder: bool
) -> list[Claim]:
    """Return the clusters that a stack will have after `up`, or, with no `config`, has now.

    An image builder that the stack keeps is left out, as it needs no new quota.
    """
    if not config:
        made = outputs.clusters if outputs else {}
        return [Claim(name, cluster, "up") for name, cluster in made.items()]
    stays = outputs if outputs and outputs.location == config.location else None
    claims = []
    for name, each in config.enabled_clusters.items():
        new, old = ClusterOutput.describing(each, name), stays.clusters.get(name) if stays else None
        is_up = old and (old.size.name, old.priority) == (new.size.name, new.priority)
        claims.append(Claim(name, new, "up" if is_up else "new"))
    if config.builder and not (keeps_builder and stays):
        builder = ClusterOutput.describing(config.builder, "")
        # The outputs don't describe the image builder.
        key = config.builder_size_key
        claims.append(Claim(key, builder, "unknown" if stays else "new", builds_images=True))
    return claims


class StackQuota:
    """Compares a stack's needs with the quota. Each check yields a line for what is in order."""

    def __init__(self, quota: Quota, claims: list[Claim], findings: Findings) -> None:
        self._quota, self._claims, self._findings = quota, claims, findings

    def clusters(self) -> Iterator[str]:
        """Check each cluster alone, then those that share a quota, and then their number."""
        possible = []
        for claim in self._claims:
            problem = self._shortage(claim) or self._competition(claim)
            # A shortage of a closed size already names its successor.
            doubt = _doubt_of_spot(claim) or (None if problem else _doubt_of_closed_size(claim))
            self._findings.extend(each for each in (problem, doubt) if each)
            if not problem or problem.level is not Level.ERROR:
                possible.append(claim)
            if problem or doubt:
                continue
            if claim.builds_images:
                yield "the dedicated quota holds the image builder"
            else:
                priority, nodes = claim.cluster.priority, claim.cluster.max_nodes
                yield f"the {priority} quota holds all {nodes} nodes of {claim.name}"
        shared = {
            pool_key(name): (name, pool) for each in possible for name, pool in self._pools(each)
        }
        for name, pool in shared.values():
            self._check_shared(name, pool, self._drawing_on(name, possible))
        self._check_count()

    def serverless_builds(self, stack: str) -> Iterator[str]:
        """Warn if Azure has no node to build images on. `up` works without one."""
        size = find_size(_SERVERLESS_SIZE)
        assert size
        for name, pool in self._quota.pools(size, "dedicated").items():
            if pool is None:
                return
            if not pool.holds(size.vcpus):
                self._findings.warn(
                    "image builds",
                    f"Azure is reported to build images on a serverless {size.name}, which needs "
                    f"{size.vcpus} cores, and {self._quota.describe(name, pool)}. {ASK_FOR_MORE} "
                    f"Or build them here, with `amlstack image build --stack {stack}`.",
                )
                return
        yield "the dedicated quota holds a serverless node to build images"

    def _pools(self, claim: Claim) -> list[tuple[str, Pool]]:
        """Return the name and the pool of each known quota that a cluster counts against."""
        pools = self._quota.pools(claim.size, claim.cluster.priority)
        return [(name, pool) for name, pool in pools.items() if pool]

    def _drawing_on(self, name: str, claims: list[Claim]) -> list[Claim]:
        """Return those of the clusters that count against the named quota."""
        return [
            claim
            for claim in claims
            if any(pool_key(each) == pool_key(name) for each, _ in self._pools(claim))
        ]

    def _shortage(self, claim: Claim) -> Finding | None:
        """Return an error if the quota can't hold a cluster, or a warning if it may cramp it."""

        def too_small(nodes: int, name: str, pool: Pool) -> str:
            found = self._quota.describe(name, pool)
            return f"{describe_need(claim.size, nodes)}, and {found}. {remedy(claim.size, name)}"

        for name, pool in self._pools(claim):
            if pool.holds(claim.fewest_cores):
                continue
            message = too_small(claim.fewest_nodes, name, pool)
            if claim.state == "up" and not pool.is_listed:  # Azure made it, so it may have cores.
                return Finding(Level.WARNING, claim.name, message)
            return Finding(Level.ERROR, claim.name, f"{message} {_way_out(claim)}")
        for name, pool in self._pools(claim):
            if not pool.holds(claim.most_cores):
                message = too_small(claim.cluster.max_nodes, name, pool)
                return Finding(Level.WARNING, claim.name, message)
        for name, known in self._quota.pools(claim.size, claim.cluster.priority).items():
            if known is None:
                return Finding(Level.WARNING, claim.name, self._describe_unknown(claim, name))
        return None

    def _describe_unknown(self, claim: Claim, name: str) -> str:
        if claim.cluster.priority == "dedicated" and not family_of(claim.size):
            return f"The quota of {claim.size.name} isn't checked. Give its size a quota_family."
        return (
            f"The quota of {name} in {self._quota.location} can't be read. Look under Quota in the "
            f"studio.{self._quota.fault}"
        )

    def _competition(self, claim: Claim) -> Finding | None:
        """Return a finding if cores that a cluster needs are in use, other than by this stack."""
        notes = []
        for name, pool in self._pools(claim):
            ours = (each for each in self._drawing_on(name, self._claims) if each.state != "new")
            others = max(0, pool.used - sum(each.most_cores for each in ours))
            taken = f"{pool.used} of the {pool.limit} cores of {name} are taken"
            if claim.state == "new" and not pool.holds(others + claim.fewest_cores):
                message = f"{taken}, so `pulumi up` may fail to make it. {remedy(claim.size, name)}"
                return Finding(Level.WARNING, claim.name, message)
            if not pool.holds(others + claim.most_cores):
                notes.append(Finding(Level.NOTE, claim.name, f"{taken}, so its jobs may wait."))
        return notes[0] if notes else None

    def _check_shared(self, name: str, pool: Pool, claims: list[Claim]) -> None:
        """Report clusters that each fit a quota alone, but not all at once."""
        if len(claims) < 2:
            return
        where, found = ", ".join(each.name for each in claims), self._quota.describe(name, pool)
        always = sum(each.cluster.min_nodes * each.size.vcpus for each in claims)
        most = sum(each.most_cores for each in claims)
        advice = remedy(claims[0].size, name)
        if pool.is_listed and not pool.holds(always):
            self._findings.refuse(
                where,
                f"Their min_nodes together need {always} cores, and {found}. {advice} "
                "Or lower min_nodes.",
            )
        elif not pool.holds(most) and all(pool.holds(each.most_cores) for each in claims):
            together = f"At their largest they need {most} cores together, and {found}"
            if any(each.state == "new" for each in claims):
                self._findings.warn(
                    where,
                    f"{together}. Azure may count idle nodes too, and refuse one of them. {advice} "
                    "Or lower max_nodes.",
                )
            else:
                self._findings.note(where, f"{together}, so their jobs may wait for each other.")

    def _check_count(self) -> None:
        """Refuse more clusters than the region allows. A replaced one counts until `up` ends."""
        pool, new = self._quota.row("TotalClusters"), sum(c.state == "new" for c in self._claims)
        if pool and new and not pool.holds(pool.used + new):
            self._findings.refuse(
                "clusters",
                f"`pulumi up` has to make {new} cluster(s), and {self._quota.location} already has "
                f"{pool.used} of the {pool.limit} that its quota allows. {ASK_FOR_MORE} Or delete "
                "some clusters.",
            )


def _way_out(claim: Claim) -> str:
    """Return how to bring the stack up without the quota that a cluster lacks."""
    if claim.builds_images:
        return f"All clusters wait for this image builder, whose size is set by {claim.name}."
    command = f"pulumi config set --path clusters.{claim.name}.enabled false"
    return f"Until then, turn the cluster off with `{command}`."


def _doubt_of_spot(claim: Claim) -> Finding | None:
    """Return a warning if Azure may refuse to make this cluster of spot nodes."""
    known = find_size(claim.size.name)
    is_h100 = known and known.gpu_model == "H100"
    if not (is_h100 and claim.state == "new" and claim.cluster.priority == "spot"):
        return None
    return Finding(
        Level.WARNING,
        claim.name,
        "Azure ML is reported to refuse H100 nodes as spot, whatever the quota. If `pulumi up` "
        f"fails, run `pulumi config set --path clusters.{claim.name}.priority dedicated`.",
    )


def _doubt_of_closed_size(claim: Claim) -> Finding | None:
    """Return a warning if a new cluster has a closed size, whose listed quota may be no use."""
    known = find_size(claim.size.name)
    if not (known and known.closed and claim.state == "new"):
        return None
    return Finding(
        Level.WARNING,
        claim.name,
        f"A subscription made since {known.closed} can't deploy {known.name}. Move to "
        f"{known.successor}.",
    )
