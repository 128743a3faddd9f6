"""Calibration and thresholds, fitted on validation logits of shape (cases, member, class)."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_expit, log_softmax
from sklearn.metrics import roc_auc_score

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.domain.verdict import UNSPECIFIED
from cxr_daemon.inference import scoring
from cxr_daemon.inference.manifest import Calibration, FindingSettings
from cxr_daemon.inference.pixels import Array
from cxr_daemon.labels.case import Case
from cxr_daemon.labels.measures import threshold_for
from cxr_training.data.labels import labels_of

_FINDING_SENSITIVITY = 0.8
_LEAST_FINDING_THRESHOLD = 0.2
"""A finding is not named on less than one chance in five, whatever that costs in sensitivity."""
_FINDING_CASES = 10
_NAMING_PRECISION = 0.9
_NAMING_CASES = 10
_HEALTHY_NAMED = 0.03
_NAMING_STEPS = (0.8, 0.85, 0.9, 0.95, 0.98)


def fit_calibration(logits: Array, truth: Array, two_sided: Array) -> Calibration:
    """Fit the score on the cases of `two_sided` sources, which have healthy chests too, and the classes on all."""
    abnormal = truth != logits.shape[-1] - 1
    odds = scoring.log_odds(logits).mean(axis=-1).astype(np.float64)
    slope, intercept = _platt(odds[two_sided], abnormal[two_sided])
    temperature = _temperature(logits[abnormal, :, :-1].mean(axis=-2), truth[abnormal])
    return Calibration(slope=round(slope, 4), intercept=round(intercept, 4), temperature=round(temperature, 4))


def _platt(odds: Array, abnormal: Array) -> tuple[float, float]:
    """With Platt's softened targets, which keep the slope finite when the classes separate perfectly."""
    targets = np.where(abnormal, 1 - 1 / (abnormal.sum() + 2), 1 / ((~abnormal).sum() + 2))

    def loss(line: Array) -> float:
        z = line[0] * odds + line[1]
        return float(-np.mean(targets * log_expit(z) + (1 - targets) * log_expit(-z)))

    slope, intercept = minimize(loss, [1.0, 0.0], bounds=[(0.01, 100), (None, None)]).x
    return float(slope), float(intercept)


def _temperature(kinds: Array, truth: Array) -> float:
    if len(set(truth)) < 2:
        return 1.0
    rows = np.arange(len(truth))
    return float(minimize_scalar(lambda t: -log_softmax(kinds / t, axis=1)[rows, truth].mean(), bounds=(0.5, 5)).x)


def fit_finding(cases: Sequence[Case], name: FindingName, odds: Array) -> FindingSettings:
    """Calibrate a finding's log-odds on the cases where it is labelled, and choose its threshold."""
    known, present = labels_of(cases, name)
    slope, intercept = _platt(odds[known].astype(np.float64), present[known])
    settings = FindingSettings(slope=round(slope, 4), intercept=round(intercept, 4))
    threshold = flag_threshold(present[known], scoring.calibrated(odds[known], settings), _FINDING_SENSITIVITY)
    return settings.model_copy(update={"threshold": max(threshold, _LEAST_FINDING_THRESHOLD)})


def finding_auc(cases: Sequence[Case], name: FindingName, odds: Array) -> float | None:
    """Measure how well a finding is recognised, or give None if too few cases are labelled.

    Only chests of one source are compared with each other, since another source's healthy chests are too easily told
    apart. Labels that were mined from reports are used only if there are too few others.
    """
    known, present = labels_of(cases, name)
    sources = np.array([case.source for case in cases])
    for rows in (known & [not case.is_mined for case in cases], known):
        areas, positives = [], []
        for source in set(sources[rows]):
            within = rows & (sources == source)
            if min(present[within].sum(), (~present[within]).sum()) >= _FINDING_CASES:
                areas.append(roc_auc_score(present[within], odds[within]))
                positives.append(present[within].sum())
        if areas:
            return float(np.average(areas, weights=positives))
    return None


def flag_threshold(positive: Array, scores: Array, sensitivity: float) -> float:
    """Choose the threshold for a sensitivity, but always flag what is more likely there than not."""
    return round(min(threshold_for(positive, scores, sensitivity) or 0, 0.5), 6)


def naming_thresholds(
    logits: Array, truth: Array, sources: Array, calibration: Calibration, classes: Sequence[str]
) -> dict[str, float]:
    """For each class, the lowest step at which naming it is safe. With too few cases it is never named."""
    by_class = scoring.probabilities(logits, calibration)
    healthy = truth == len(classes) - 1
    naming: dict[str, float] = {}
    for index, name in enumerate(classes[:-1]):
        if name == UNSPECIFIED:
            continue
        for step in _NAMING_STEPS:
            named = scoring.unanimous(logits, index) & (by_class[:, index] >= step)
            precise = named.sum() >= _NAMING_CASES and (truth[named] == index).mean() >= _NAMING_PRECISION
            if precise and _worst_share(named[healthy], sources[healthy]) <= _HEALTHY_NAMED:
                naming[name] = step
                break
    return naming


def _worst_share(hits: Array, sources: Array) -> float:
    """Large sources of healthy chests would hide a small one whose look the model takes for a disease."""
    return max((hits[sources == source].mean() for source in set(sources)), default=0)
