"""Azure's three policies for stopping a trial early.

An interval is one logged value of the primary metric, and they are counted from 1.
"""

import math
import statistics
from collections.abc import Collection, Sequence

from jobs.spec.sweep import Policy

History = Sequence[float]  # each logged value of the primary metric, in order


def is_checked_at(policy: Policy, interval: int) -> bool:
    """Return whether the policy judges a trial at this interval."""
    every, first = policy.evaluation_interval or 1, policy.delay_evaluation or 0
    return interval % every == 0 and interval >= first


def should_stop(policy: Policy, goal: str, own: History, others: Collection[History]) -> bool:
    """Return whether the policy stops a trial at its last interval.

    It is compared with the other trials that got as far, by their values up to the same interval.
    """
    sign, interval = (1 if goal == "maximize" else -1), len(own)

    def scores(history: History) -> list[float]:
        """Return the values as scores, of which higher is better and NaN is worst."""
        return [-math.inf if math.isnan(value) else sign * value for value in history[:interval]]

    own_scores = scores(own)
    all_scores = [own_scores, *(scores(other) for other in others if len(other) >= interval)]
    if policy.type == "bandit":
        return max(own_scores) < _least_allowed(policy, max(map(max, all_scores)))
    if policy.type == "median_stopping":
        return max(own_scores) < statistics.median(sum(each) / interval for each in all_scores)
    count_to_stop = len(all_scores) * (policy.truncation_percentage or 0) // 100
    return sum(each[-1] <= own_scores[-1] for each in all_scores) <= count_to_stop


def _least_allowed(policy: Policy, best: float) -> float:
    """Return the lowest score that the bandit policy lets go on."""
    if policy.slack_factor is None:
        return best - (policy.slack_amount or 0)
    return best / (1 + policy.slack_factor) if best > 0 else best * (1 + policy.slack_factor)
