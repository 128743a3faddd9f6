import numpy as np
import pytest
from cxr_training.calibrate import fit_calibration, naming_thresholds
from cxr_training.evaluation.metrics import calibration_error, f1
from scipy.special import expit
from sklearn.metrics import f1_score

from cxr_daemon.inference.manifest import CLASSES, Calibration


def test_f1_matches_scikit_learn():
    positive, called = np.random.default_rng(0).random((2, 80)) < 0.3
    assert f1(positive, called) == pytest.approx(f1_score(positive, called))


def test_calibration_undoes_overconfidence():
    rng = np.random.default_rng(0)
    odds = rng.normal(0, 2, 20_000)
    abnormal = rng.random(len(odds)) < expit(odds)
    logits = np.stack([3 * odds + 3, np.zeros_like(odds)], axis=-1)[:, None]
    calibration = fit_calibration(logits, np.where(abnormal, 0, 1), np.ones(len(odds), bool))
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
