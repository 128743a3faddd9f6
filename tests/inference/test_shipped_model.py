"""The shipped bundle on real radiographs, none of which it was trained on."""

import csv
import os
from pathlib import Path

import cv2
import numpy as np
import pydicom
import pytest

from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.imaging import load_picture
from cxr_daemon.inference import Context
from cxr_daemon.labels.measures import auc
from cxr_daemon.labels.table import read_table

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


@pytest.mark.parametrize("name", ["RG3_UNCR.dcm", "693_UNCR.dcm", "MR2_UNCR.dcm"])
def test_a_leg_a_ct_and_an_mr_are_refused(analyser, samples, name):
    assert verdict_of(analyser, load_picture(samples / name)).outcome is Outcome.NOT_ANALYSED


def test_an_ultrasound_is_refused_even_in_grey(analyser, samples):
    grey = cv2.cvtColor(pydicom.dcmread(samples / "US1_UNCR.dcm").pixel_array, cv2.COLOR_RGB2GRAY)
    assert verdict_of(analyser, grey).outcome is Outcome.NOT_ANALYSED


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


def test_its_masses_are_named_and_located_and_a_mirror_swaps_no_side(analyser, chest):
    mirrored = np.ascontiguousarray(chest[:, ::-1])
    contexts = [Context(), Context(), Context(patient_orientation="R\\F")]
    plain, unknown, declared = (
        {finding.name: finding.regions for finding in verdict.flagged_findings}["opacity"]
        for verdict in analyser.analyse([chest, mirrored, mirrored], contexts)
    )
    assert all(region.side == ("right" if region.peak[0] < 0.5 else "left") for region in plain)
    assert all(region.side == ("left" if region.peak[0] < 0.5 else "right") for region in declared)
    assert {region.side for region in unknown} == {None}


def test_part_of_a_chest_is_refused_as_such(analyser, chest):
    rows, columns = chest.shape
    parts = [chest[: rows // 2], chest[rows * 2 // 5 :], chest[:, : columns * 3 // 5]]
    assert [verdict.reason_code for verdict in analyser.analyse(parts)] == ["partial_chest"] * 3


def test_a_small_chest_in_scatter_keeps_its_flag_and_its_regions(analyser, chest):
    rows, columns = chest.shape
    coarse = np.random.default_rng(0).integers(120, 230, (4, 4), dtype=np.uint8)
    plate = cv2.resize(coarse, (3 * columns, 2 * rows), interpolation=cv2.INTER_CUBIC)
    plate[rows:, 2 * columns :] = chest
    verdict = verdict_of(analyser, plate)
    assert verdict.score == pytest.approx(verdict_of(analyser, chest).score, abs=0.05)
    regions = [region for finding in verdict.findings for region in finding.regions]
    assert regions and all(region.peak[0] > 2 / 3 and region.peak[1] > 1 / 2 for region in regions)


@needs_data
def test_the_pictures_from_the_field_get_their_right_answers(analyser):
    with (DATA / "field" / "expected.csv").open() as file:
        clean = {row["file"]: DATA / row["made_from"] for row in csv.DictReader(file)}
    for name in ("upper-half.dcm", "bases-cut-off.dcm"):
        assert verdict_of(analyser, load_picture(DATA / "field" / name)).reason_code == "partial_chest"
    for name in ("shutter.dcm", "screenshot.png", "signed-stream.dcm", "rgb-12-bits.png"):
        found, right = analyser.analyse([load_picture(DATA / "field" / name), load_picture(clean[name])])
        assert found.outcome == right.outcome, name
        if name != "screenshot.png":  # which holds the chest at another size
            assert found.score == pytest.approx(right.score, abs=0.1), name


@needs_data
@pytest.mark.parametrize(("source", "least_auc"), [("shenzhen", 0.9), ("nih-expert", 0.88)])
def test_validation_chests_fare_no_worse_than_when_the_model_was_made(analyser, source, least_auc):
    """These floors guard the pixel path against regressions. They are not the aims, which the model card states."""
    cases = [
        case for case in read_table(DATA / "findings" / "labels.csv") if (case.source, case.split) == (source, "val")
    ]
    verdicts = [verdict_of(analyser, load_picture(case.path)) for case in cases]
    scores = np.array([verdict.score for verdict in verdicts], float)
    assert np.isnan(scores).mean() <= 0.02
    assert auc(np.array([case.label != "normal" for case in cases]), scores).value >= least_auc
    assert np.mean([verdict.label == "covid19" for verdict in verdicts]) <= 0.03
