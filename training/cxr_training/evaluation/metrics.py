"""The figures that only training needs. The rest are in cxr_daemon.labels.measures."""

from collections.abc import Callable

import numpy as np

from cxr_daemon.inference.pixels import Array
from cxr_daemon.labels.measures import Estimate

_RESAMPLES = 1000


def bootstrap(statistic: Callable[[Array, Array], float], truth: Array, output: Array) -> Estimate:
    """Each class is resampled on its own, so that none goes missing."""
    rng = np.random.default_rng(0)
    strata = [np.flatnonzero(truth == value) for value in np.unique(truth)]
    draws = (np.concatenate([rng.choice(each, len(each)) for each in strata]) for _ in range(_RESAMPLES))
    low, high = np.quantile([statistic(truth[draw], output[draw]) for draw in draws], [0.025, 0.975])
    return Estimate(statistic(truth, output), float(low), float(high))


def f1(positive: Array, called: Array) -> float:
    return float(2 * (positive & called).sum() / (positive.sum() + called.sum()))


def calibration_error(positive: Array, scores: Array) -> float:
    """The mean gap between score and frequency, over ten bins of equal width."""
    bins = np.minimum(scores * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, scores - positive)).sum() / len(scores))
