"""The rules from logits to a verdict, on an engine that returns the logits it is given."""

from pathlib import Path

import numpy as np
import pytest

from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.errors import ModelError
from cxr_daemon.inference import Analyser, Bundle
from cxr_daemon.inference.manifest import CLASSES, Calibration, Manifest, Network, View

PICTURE = np.random.default_rng(0).integers(0, 256, (300, 360), dtype=np.uint8)
NETWORKS = [Network(name=name, view=View(size=64)) for name in ("scout", "a", "b")]
MANIFEST = Manifest(
    name="rules",
    classes=CLASSES,
    scout=NETWORKS[0],
    members=NETWORKS[1:],
    calibration=Calibration(slope=0.8, intercept=0.1, temperature=1.2),
    naming={"covid19": 0.9},
    sha256={file: "" for network in NETWORKS for file in network.files},
)


class GivenLogits:
    device = "cpu"

    def __init__(self, a, b, check):
        self.outputs = {"check": np.array(check), "lungs": np.ones((32, 32), np.float32)}
        for name, logits in {"a": a, "b": b}.items():
            self.outputs |= {f"{name}/logits": np.array(logits), f"{name}/maps": np.tile(logits, (2, 2, 1))}

    def run(self, batch):
        return {name: np.stack([value] * len(batch)) for name, value in self.outputs.items()}


def analyse(a, b, check=(9, 0, 0, 0), threshold=None, pictures=(PICTURE,)):
    return Analyser(Bundle(Path(), MANIFEST), GivenLogits(a, b, check), threshold).analyse(pictures)


@pytest.mark.parametrize(
    ("a", "b", "label"),
    [
        ([9, 0, 0, 0], [9, 0, 0, 0], "covid19"),
        ([30, 0, 0, 0], [0, 0, 1, 0], "other_abnormal"),  # the members disagree
        ([3, 0, 2, 0], [3, 0, 2, 0], "other_abnormal"),  # not probable enough
        ([0, 9, 0, 0], [0, 9, 0, 0], "other_abnormal"),  # the bundle never names this class
        ([0, 0, 0, 9], [0, 0, 0, 9], None),
    ],
)
def test_a_class_is_named_only_on_agreement_and_evidence(a, b, label):
    assert analyse(a, b)[0].label == label


@pytest.mark.parametrize("seed", range(30))
def test_every_verdict_is_consistent(seed):
    rng = np.random.default_rng(seed)
    (verdict,) = analyse(*rng.normal(0, rng.choice([1, 5, 500]), (2, 4)), threshold=rng.random())
    assert sum(verdict.probabilities.values()) == pytest.approx(1)
    assert verdict.score == pytest.approx(1 - verdict.probabilities["normal"])
    assert min(verdict.member_scores.values()) - 1e-9 <= verdict.score <= max(verdict.member_scores.values()) + 1e-9
    flagged = verdict.score >= verdict.threshold
    assert (verdict.outcome is Outcome.FLAGGED) == (verdict.label is not None) == flagged
    assert (verdict.activation is not None) == flagged


def test_a_threshold_of_zero_is_a_threshold():
    assert analyse([0, 0, 0, 9], [0, 0, 0, 9], threshold=0)[0].outcome is Outcome.FLAGGED


def test_a_refusal_has_a_reason_and_no_scores():
    (verdict,) = analyse([9, 0, 0, 0], [9, 0, 0, 0], check=(0, 0, 9, 0))
    assert (verdict.outcome, verdict.reason_code) == (Outcome.NOT_ANALYSED, "negative")
    assert verdict.score is verdict.label is verdict.probabilities is verdict.member_scores is None


def test_refusals_keep_their_place_in_a_batch():
    pictures = [PICTURE[:11, :15], PICTURE, np.full((300, 300), 7, np.uint8), PICTURE]
    verdicts = analyse([9, 0, 0, 0], [9, 0, 0, 0], pictures=pictures)
    assert [verdict.reason_code for verdict in verdicts] == ["too_small", None, "blank", None]
    assert analyse([0] * 4, [0] * 4, pictures=[]) == []


def test_a_broken_network_is_an_error_and_never_a_missing_flag():
    with pytest.raises(ModelError, match="not a number"):
        analyse([np.nan] * 4, [0] * 4)
