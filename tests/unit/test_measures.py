from statistics import NormalDist

import numpy as np
import pytest

from cxr_daemon.labels.measures import auc, auc_gain, rates, share_gain, threshold_for, wilson

NONE = float("nan")


def sample(rng, size, apart=1.5):
    positive = np.arange(size) % 3 == 0
    return positive, rng.normal(size=size) + apart * positive


def test_wilsons_interval_is_the_published_one():
    estimate = wilson(8, 10)
    assert (estimate.value, estimate.low, estimate.high) == pytest.approx((0.8, 0.490, 0.943), abs=0.001)
    assert wilson(0, 0) is None


def test_a_case_without_a_score_is_a_miss_and_earns_no_specificity():
    positive = np.array([True, True, False, False, False])
    scores = np.array([0.9, NONE, 0.8, 0.1, NONE])
    found = rates(positive, scores, scores >= 0.5)
    assert (found.sensitivity.value, found.specificity.value, found.ppv.value, found.npv.value) == (0.5,) * 4
    assert rates(positive, np.full(5, NONE), np.zeros(5, bool)).specificity is None


def test_no_threshold_is_chosen_when_too_many_positive_cases_have_no_score():
    positive, scores = np.array([True, True, False]), np.array([0.8, NONE, 0.2])
    assert threshold_for(positive, scores, 0.5) == 0.5
    assert threshold_for(positive, scores, 0.9) is None


@pytest.mark.parametrize("seed", range(5))
def test_auc_is_the_share_of_pairs_in_the_right_order(seed):
    positive, scores = sample(np.random.default_rng(seed), 60)
    scores = scores.round(1)
    gaps = scores[positive][:, None] - scores[~positive]
    assert auc(positive, scores).value == pytest.approx(((gaps > 0) + (gaps == 0) / 2).mean())


def test_a_perfect_auc_on_few_cases_keeps_a_wide_interval():
    estimate = auc(np.arange(10) >= 5, np.arange(10.0))
    assert (estimate.value, estimate.low < 0.7) == (1, True)


@pytest.mark.parametrize("size", [45, 300])
def test_the_intervals_hold_the_truth_about_95_times_in_100(size):
    rng, cdf = np.random.default_rng(0), NormalDist().cdf
    held = []
    for _ in range(600):
        positive, before = sample(rng, size)
        after = 0.8 * (before - 1.5 * positive) + 0.6 * rng.normal(size=size) + 2 * positive
        pairs = [
            (auc(positive, before), cdf(1.5 / 2**0.5)),
            (auc_gain(positive, before, after), cdf(2 / 2**0.5) - cdf(1.5 / 2**0.5)),
            (share_gain(before[positive] > 1, after[positive] > 1), cdf(1) - cdf(0.5)),
        ]
        held.append([estimate.low <= truth <= estimate.high for estimate, truth in pairs])
    assert np.mean(held, axis=0) == pytest.approx(0.95, abs=0.03)
