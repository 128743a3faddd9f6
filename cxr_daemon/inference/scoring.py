"""The ensemble's arithmetic. Logits are (..., member, class), and `normal` is the last class."""

import numpy as np

from cxr_daemon.domain.verdict import UNSPECIFIED
from cxr_daemon.inference.manifest import Calibration, FindingSettings, Manifest
from cxr_daemon.inference.pixels import Array


def sigmoid(logits: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def softmax(logits: Array) -> Array:
    raised = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64)
    return raised / raised.sum(axis=-1, keepdims=True)


def pooled(maps: Array) -> Array:
    """Reduce (..., rows, columns, map) log-odds to one for each map, by averaging the odds: a small lesion counts."""
    peak = maps.max(axis=(-3, -2))
    return peak + np.log(np.exp(maps - peak[..., None, None, :]).mean(axis=(-3, -2)))


def class_logits(kinds: Array, maps: Array) -> Array:
    """Join a member's logits for the kinds of abnormality, and its map of abnormality, into logits for all classes."""
    odds = pooled(maps[..., :1])
    abnormal = kinds - np.logaddexp.reduce(kinds, axis=-1, keepdims=True) + odds
    return np.concatenate([abnormal, np.zeros_like(odds)], axis=-1)


def log_odds(logits: Array) -> Array:
    """Of abnormal, of whatever kind, against normal."""
    return np.logaddexp.reduce(logits[..., :-1], axis=-1) - logits[..., -1]


def calibrated(odds: Array, calibration: Calibration | FindingSettings) -> Array:
    return sigmoid(calibration.slope * odds.astype(np.float64) + calibration.intercept)


def probabilities(logits: Array, calibration: Calibration) -> Array:
    """By class. Whether a chest is abnormal, and in what way, are pooled and calibrated apart."""
    score = calibrated(log_odds(logits).mean(axis=-1), calibration)[..., None]
    kinds = softmax(logits[..., :-1].mean(axis=-2) / calibration.temperature)
    return np.concatenate([score * kinds, 1 - score], axis=-1)


def unanimous(logits: Array, index: int) -> Array:
    """Tell whether this class is every member's first choice."""
    return (logits.argmax(axis=-1) == index).all(axis=-1)


def suspected_class(logits: Array, by_class: Array, manifest: Manifest) -> str:
    """A class is named only if it is every member's first choice and is probable enough."""
    index = int(by_class[:-1].argmax())
    name = manifest.classes[index]
    supported = name in manifest.naming and by_class[index] >= manifest.naming[name]
    return name if supported and unanimous(logits, index) else UNSPECIFIED
