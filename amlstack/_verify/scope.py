"""Choose the clusters that a verification uses, and state what it will cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from infra.outputs import StackOutputs
from jobs.azure._preflight.clusters import Target
from jobs.findings import refusal, suggest

_LIKELY_MINUTES = 5  # for one job, with its start; a guess until runs on Azure have shown better


@dataclass(frozen=True)
class Scope:
    """Where the jobs run: on `target`, and on `gpu` if the user asked for that."""

    target: Target
    gpu: Target | None

    @classmethod
    def choose(cls, outputs: StackOutputs, compute: str | None, gpu: bool | str) -> Self:
        """Return the named clusters, or else the cheapest that suit."""
        targets = [Target(logical, cluster) for logical, cluster in outputs.clusters.items()]
        if not targets and outputs.made_by_pulumi:
            raise refusal("--stack", "The stack has no cluster. Enable one, and run `pulumi up`.")
        if not targets:
            raise refusal(
                outputs.workspace,
                "`verify` needs a cluster whose hardware is known, and the workspace has none. "
                "Make one in the studio, such as of Standard_D4ds_v5.",
            )
        target = min(targets, key=_expense)
        if compute is not None:
            target = _named(targets, "--compute", compute)
        if gpu is False:
            return cls(target, None)
        with_gpus = [each for each in targets if each.cluster.size.gpus]
        if not with_gpus and outputs.made_by_pulumi:
            raise refusal("--gpu", "The stack has no GPU cluster. Enable one, or leave this out.")
        if not with_gpus:
            raise refusal("--gpu", "No cluster is known to have GPUs. Leave this out.")
        if isinstance(gpu, str):
            return cls(target, _named(with_gpus, "--gpu", gpu))
        return cls(target, min(with_gpus, key=_expense))

    def describe_cost(self, jobs: int, gpu_jobs: int, timeout: float) -> str:
        """Return what will run, what that is likely to cost, and the most that it can."""
        uses = [(self.target, jobs)]
        if self.gpu and gpu_jobs:
            uses.append((self.gpu, gpu_jobs))
        where = " and ".join(
            f"{count} small job(s) on {target.logical} "
            f"(up to {nodes_on(target)} x {target.cluster.size.name})"
            for target, count in uses
        )
        hourly = [_hourly(target) for target, _ in uses]
        if math.inf in hourly:
            cost = "amlstack has no list price for those nodes."
        else:
            likely = sum(_hourly(target) * count for target, count in uses) * _LIKELY_MINUTES / 60
            most = max(hourly) * timeout / 3600
            cost = (
                f"At list prices and {_LIKELY_MINUTES} minutes a job, that is about "
                f"${min(likely, most):.2f}, and at most ${most:.2f} within the time limit."
            )
        return (
            f"This runs {where}, one after another, and gives up after {timeout:g} seconds. "
            f"{cost} The image's first build and the nodes' idle time come on top."
        )


def nodes_on(target: Target) -> int:
    """Return how many of a cluster's nodes a distributed job takes: two, if it has as many."""
    return min(2, target.cluster.max_nodes)


def _hourly(target: Target) -> float:
    price = target.cluster.size.usd_per_hour
    return math.inf if price is None else price * nodes_on(target)


def _expense(target: Target) -> tuple[bool, bool, float, bool]:
    """Order clusters by their list price. Those with GPUs, or with only one node, come last."""
    cluster = target.cluster
    may_be_evicted = cluster.priority == "spot"  # which would spoil a verdict
    return cluster.size.gpus > 0, nodes_on(target) < 2, _hourly(target), may_be_evicted


def _named(targets: Sequence[Target], flag: str, name: str) -> Target:
    by_name = {each.logical: each for each in targets}
    if name not in by_name:
        remedy = suggest(name, by_name, f"Name one of: {', '.join(by_name)}.")
        raise refusal(flag, f"There is no cluster '{name}' that this flag can use. {remedy}")
    return by_name[name]
