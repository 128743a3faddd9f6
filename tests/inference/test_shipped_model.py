"""The shipped bundle on real radiographs, none of which it was trained on."""

import csv
import os
from pathlib import Path

import cv2
import numpy as np
import pytest

from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.imaging import load_picture

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.exists() and not os.environ.get("CI"), reason="../shared/data is absent")


def verdict_of(analyser, picture):
    return analyser.analyse([picture])[0]


def test_a_chest_full_of_masses_is_flagged_with_a_map_of_the_lungs(analyser, chest):
    verdict = verdict_of(analyser, np.pad(chest, [(0, 0), (chest.shape[1], 0)]))
    assert (verdict.outcome, verdict.label) == (Outcome.FLAGGED, "other_abnormal")
    row, column = np.argwhere(verdict.activation == 255)[0] / verdict.activation.shape
    assert 0.1 < row < 0.85 and 0.55 < column < 0.95
    assert verdict.features["trimmed"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("name", ["RG3_UNCR.dcm", "693_UNCR.dcm", "MR2_UNCR.dcm", "US1_UNCR.dcm"])
def test_a_leg_a_ct_an_mr_and_an_ultrasound_are_refused(analyser, samples, name):
    assert verdict_of(analyser, load_picture(samples / name)).outcome is Outcome.NOT_ANALYSED


def test_a_rotated_or_negative_chest_is_refused_as_such(analyser, chest):
    verdicts = analyser.analyse([np.rot90(chest, 1), np.rot90(chest, 2), np.rot90(chest, 3), 255 - chest])
    assert [verdict.reason_code for verdict in verdicts] == ["rotated"] * 3 + ["negative"]


@pytest.mark.parametrize("seed", range(10))
def test_noise_of_any_grain_is_refused(analyser, seed):
    rng = np.random.default_rng(seed)
    grains = rng.integers(0, 256, (int(2 ** rng.uniform(2, 9)),) * 2, dtype=np.uint8)
    assert verdict_of(analyser, cv2.resize(grains, (400, 500))).outcome is Outcome.NOT_ANALYSED


def test_drift_features_notice_processing_that_the_score_ignores(analyser, chest):
    darker = (255 * (chest / 255) ** 1.4).astype(np.uint8)
    plain, dark, soft = analyser.analyse([chest, darker, cv2.GaussianBlur(chest, (0, 0), len(chest) / 240)])
    assert dark.features["brightness"] < plain.features["brightness"] - 0.05
    assert soft.features["fine_detail"] < 0.8 * plain.features["fine_detail"]
    assert dark.score == pytest.approx(plain.score, abs=0.05)


def test_a_reduced_jpeg_2000_decode_scores_like_the_full_one(analyser, samples):
    pictures = [load_picture(samples / "RG1_J2KR.dcm", side) for side in (4000, 800, 400)]
    assert len({picture.shape for picture in pictures}) == 3
    full, *reduced = (verdict.score for verdict in analyser.analyse(pictures))
    assert reduced == pytest.approx([full, full], abs=0.02)


@needs_data
@pytest.mark.parametrize(
    ("name", "analysed"),
    [
        ("dwv/gdcm-CR-MONO1-10-chest.dcm", True),
        ("tcia-pseudo-phi/0_ORIGINAL_compressed.dcm", True),
        ("torchxrayvision/siim-chest.dcm", True),
        ("torchxrayvision/Fake_MONOHR1.dcm", False),
        ("fo-dicom/CR-ModalitySequenceLUT.dcm", False),
        ("wg04/RG2_JPLL.dcm", False),
        ("wg04/CT1_J2KI.dcm", False),
        ("wg04/XA1_J2KI.dcm", False),
    ],
)
def test_the_pixels_alone_tell_chests_from_the_rest(analyser, name, analysed):
    assert (verdict_of(analyser, load_picture(DATA / "dicom" / name)).score is not None) == analysed


@needs_data
def test_unseen_sources_fare_no_worse_than_the_model_card_says(analyser):
    """These floors guard the pixel path against regressions. They are not the aims, which the card states."""
    with (DATA / "cxr" / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "external"]
    verdicts = [verdict_of(analyser, load_picture(DATA / "cxr" / row["file"])) for row in rows]
    healthy = np.array([row["label"] == "normal" for row in rows])
    outcomes = np.array([verdict.outcome for verdict in verdicts])
    assert (outcomes != Outcome.NOT_ANALYSED).mean() >= 0.98
    assert (outcomes[healthy] == Outcome.NOT_FLAGGED).mean() >= 0.85
    assert (outcomes[~healthy] == Outcome.FLAGGED).mean() >= 0.85
    assert np.array([verdict.label == "covid19" for verdict in verdicts])[healthy].mean() <= 0.03
