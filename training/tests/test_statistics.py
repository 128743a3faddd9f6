import numpy as np
import pytest
from cxr_training.calibrate import fit_calibration, naming_thresholds, threshold_for
from cxr_training.evaluation.metrics import auc, calibration_error, f1, share
from scipy.special import expit
from sklearn.metrics import f1_score, roc_auc_score

from cxr_daemon.inference.manifest import CLASSES, Calibration


@pytest.mark.parametrize("seed", range(5))
def test_auc_and_f1_match_scikit_learn_with_ties(seed):
    rng = np.random.default_rng(seed)
    positive = rng.random(80) < 0.3
    scores = (rng.normal(size=80) + positive).round(1)
    estimate = auc(positive, scores)
    assert estimate.low < estimate.value == pytest.approx(roc_auc_score(positive, scores))
    assert estimate.value < estimate.high
    assert f1(positive, scores > 0.5) == pytest.approx(f1_score(positive, scores > 0.5))


def test_a_share_has_wilsons_interval_and_nothing_has_none():
    estimate = share(np.arange(10) < 8)
    assert (estimate.value, estimate.low, estimate.high) == pytest.approx((0.8, 0.490, 0.943), abs=0.001)
    assert share(np.array([], bool)) is None
    assert auc(np.ones(3, bool), np.arange(3)) is None


@pytest.mark.parametrize("seed", range(20))
def test_the_threshold_gives_the_sensitivity_and_no_more(seed):
    rng = np.random.default_rng(seed)
    scores, abnormal, wanted = rng.random(120), rng.random(120) < 0.5, rng.uniform(0.5, 1)
    reached = (scores[abnormal] >= threshold_for(scores, abnormal, wanted)).mean()
    assert wanted <= reached < wanted + 1 / abnormal.sum()


def test_calibration_undoes_overconfidence():
    rng = np.random.default_rng(0)
    odds = rng.normal(0, 2, 20_000)
    abnormal = rng.random(len(odds)) < expit(odds)
    logits = np.stack([3 * odds + 3, np.zeros_like(odds)], axis=-1)[:, None]
    calibration = fit_calibration(logits, np.where(abnormal, 0, 1))
    assert (calibration.slope, calibration.intercept) == pytest.approx((1 / 3, -1), abs=0.05)
    assert calibration_error(abnormal, expit(odds)) < 0.02 < 0.1 < calibration_error(abnormal, expit(logits[:, 0, 0]))


def test_a_class_that_is_often_wrong_or_rare_is_never_named():
    called = np.array([0] * 40 + [1] * 40)
    truth = np.array([0] * 40 + [1] * 30 + [3] * 10)
    logits = 9 * np.eye(4)[called][:, None]
    assert naming_thresholds(logits, truth, np.zeros(80), Calibration(), CLASSES) == {"covid19": 0.8}
    assert naming_thresholds(logits[:5], truth[:5], np.zeros(5), Calibration(), CLASSES) == {}


def test_naming_must_spare_the_healthy_of_every_source():
    truth = np.array([0] * 40 + [3] * 100)
    logits = 9 * np.eye(4)[truth][:, None]
    logits[-1] = [3, 0, 0, 0]  # a healthy chest with a probability of 0.87 for COVID-19
    assert naming_thresholds(logits, truth, np.zeros(140), Calibration(), CLASSES) == {"covid19": 0.8}
    assert naming_thresholds(logits, truth, np.arange(140) >= 135, Calibration(), CLASSES) == {"covid19": 0.9}
