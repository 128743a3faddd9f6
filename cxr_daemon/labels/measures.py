"""How well scores and flags match labels, with 95% intervals. The daemon and training both measure with these.

A case that got no score has NaN for one. It raised no flag, so it counts as missed if it is positive. If it is
negative it is left out, since refusing images must not earn specificity.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Truths = NDArray[np.bool_]
Scores = NDArray[np.floating]

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Rates:
    """The figures of one way of flagging. Each is None where it has no cases."""

    sensitivity: Estimate | None
    specificity: Estimate | None
    ppv: Estimate | None
    npv: Estimate | None
    flag_rate: Estimate | None


def wilson(hits: int, count: int) -> Estimate | None:
    """Return a share with Wilson's interval, or None for a share of nothing."""
    if not count:
        return None
    return _wilson_of(hits / count, count)


def share(hits: Truths) -> Estimate | None:
    """Return the share of the values that are true."""
    return wilson(int(hits.sum()), len(hits))


def counted(positive: Truths, scores: Scores) -> Truths:
    """Say which cases count towards sensitivity or specificity: all but the negative ones that have no score."""
    return positive | ~np.isnan(scores)


def rates(positive: Truths, scores: Scores, flagged: Truths) -> Rates:
    """Compare flags with the truth."""
    kept = counted(positive, scores)
    positive, flagged = positive[kept], flagged[kept]
    return Rates(
        sensitivity=share(flagged[positive]),
        specificity=share(~flagged[~positive]),
        ppv=share(positive[flagged]),
        npv=share(~positive[~flagged]),
        flag_rate=share(flagged),
    )


def threshold_for(positive: Truths, scores: Scores, sensitivity: float) -> float | None:
    """Choose the threshold that flags the wanted share of the positive cases, and no more cases than it must.

    It lies midway between the last positive case that must be flagged and the next lower score of any case. There is
    none if too few of the positive cases have a score.
    """
    needed = max(math.ceil(round(sensitivity * int(positive.sum()), 9)), 1)
    ranked = np.sort(scores[positive & ~np.isnan(scores)])[::-1]
    if len(ranked) < needed:
        return None
    lowest = ranked[needed - 1]
    return float((lowest + scores[scores < lowest].max(initial=0)) / 2)


def auc(positive: Truths, scores: Scores) -> Estimate | None:
    """Return the area under the ROC curve of the cases that have a score, or None if they are all of one kind.

    The interval is Wilson's, for the number of cases that DeLong's variance is worth. It therefore stays between 0 and
    1, and keeps a width when the scores separate a few cases perfectly.
    """
    scored = ~np.isnan(scores)
    positive, scores = positive[scored], scores[scored]
    if positive.all() or not positive.any():
        return None
    of_positives, of_negatives = _placements(positive, scores)
    area = float(of_positives.mean())
    variance = _variance(of_positives, of_negatives)
    worth = float(min(len(of_positives), len(of_negatives)))
    if variance > 0:
        worth = min(area * (1 - area) / variance, len(of_positives) * len(of_negatives))
    return _wilson_of(area, worth)


def auc_gain(positive: Truths, before: Scores, after: Scores) -> Estimate | None:
    """Return how much higher the AUC of `after` is on the same cases, with DeLong's paired interval.

    Only cases that have both scores count, and it takes two of each kind.
    """
    scored = ~np.isnan(before) & ~np.isnan(after)
    positive = positive[scored]
    if min(positive.sum(), (~positive).sum()) < 2:
        return None
    old, new = _placements(positive, before[scored]), _placements(positive, after[scored])
    of_positives, of_negatives = new[0] - old[0], new[1] - old[1]
    return _difference(float(of_positives.mean()), _variance(of_positives, of_negatives))


def share_gain(before: Truths, after: Truths) -> Estimate | None:
    """Return how much larger the share of true values is in `after`, with Agresti and Min's paired interval."""
    if not len(before):
        return None
    gained, lost = int((after & ~before).sum()), int((before & ~after).sum())
    count = len(before) + 2
    around = _difference((gained - lost) / count, (gained + lost + 1 - (gained - lost) ** 2 / count) / count**2)
    value = (gained - lost) / len(before)
    return Estimate(value, min(around.low, value), max(around.high, value))


def percent(estimate: Estimate | None) -> str:
    """Write a share as `80.0% (49.0-94.3)`."""
    if estimate is None:
        return "-"
    return f"{estimate.value:.1%} ({100 * estimate.low:.1f}-{100 * estimate.high:.1f})"


def decimal(estimate: Estimate | None) -> str:
    """Write an AUC as `0.912 (0.880-0.936)`."""
    if estimate is None:
        return "-"
    return f"{estimate.value:.3f} ({estimate.low:.3f}-{estimate.high:.3f})"


def signed(gain: Estimate | None) -> str:
    """Write a gain in AUC as `+0.012 (-0.004 to +0.028)`."""
    if gain is None:
        return "-"
    return f"{gain.value:+.3f} ({gain.low:+.3f} to {gain.high:+.3f})"


def points(gain: Estimate | None) -> str:
    """Write a gain in a share as `+1.2 points (-0.4 to +2.8)`."""
    if gain is None:
        return "-"
    return f"{100 * gain.value:+.1f} points ({100 * gain.low:+.1f} to {100 * gain.high:+.1f})"


def _wilson_of(value: float, count: float) -> Estimate:
    centre = value * count + _Z**2 / 2
    reach = _Z * math.sqrt(value * (1 - value) * count + _Z**2 / 4)
    return Estimate(value, max(centre - reach, 0) / (count + _Z**2), min((centre + reach) / (count + _Z**2), 1))


def _placements(positive: Truths, scores: Scores) -> tuple[Scores, Scores]:
    """For each case, find the share of the other kind that it is ranked rightly against. A tie counts half."""
    return _share_below(scores[~positive], scores[positive]), 1 - _share_below(scores[positive], scores[~positive])


def _share_below(others: Scores, scores: Scores) -> Scores:
    others = np.sort(others)
    return (others.searchsorted(scores, "left") + others.searchsorted(scores, "right")) / (2 * len(others))


def _variance(of_positives: Scores, of_negatives: Scores) -> float:
    if min(len(of_positives), len(of_negatives)) < 2:
        return 0.0
    return float(of_positives.var(ddof=1) / len(of_positives) + of_negatives.var(ddof=1) / len(of_negatives))


def _difference(value: float, variance: float) -> Estimate:
    reach = _Z * math.sqrt(variance)
    return Estimate(value, max(value - reach, -1), min(value + reach, 1))
