"""Azure's three rules for stopping a trial early."""

import math
import statistics
from collections.abc import Collection, Sequence

from jobs.spec.sweep import Policy

History = Sequence[float]  # each report of the primary metric, in order


def is_checked_at(policy: Policy, interval: int) -> bool:
    every, first = policy.evaluation_interval or 1, policy.delay_evaluation or 0
    return interval % every == 0 and interval >= first


def should_stop(policy: Policy, goal: str, own: History, others: Collection[History]) -> bool:
    """At the trial's last report, against the other trials' reports up to the same interval."""
    sign, interval = (1 if goal == "maximize" else -1), len(own)

    def scores(history: History) -> list[float]:
        """Higher is better, and what isn't a number is worst."""
        return [-math.inf if math.isnan(value) else sign * value for value in history[:interval]]

    mine = scores(own)
    field = [mine, *(scores(other) for other in others if len(other) >= interval)]
    if policy.type == "bandit":
        return max(mine) < _least_allowed(policy, max(map(max, field)))
    if policy.type == "median_stopping":
        return max(mine) < statistics.median(sum(each) / interval for each in field)
    doomed = len(field) * (policy.truncation_percentage or 0) // 100
    return sum(each[-1] <= mine[-1] for each in field) <= doomed


def _least_allowed(policy: Policy, best: float) -> float:
    if policy.slack_factor is None:
        return best - (policy.slack_amount or 0)
    return best / (1 + policy.slack_factor) if best > 0 else best * (1 + policy.slack_factor)
