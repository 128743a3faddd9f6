from pathlib import Path

import numpy as np
import pytest
from cxr_training.calibrate import finding_auc
from cxr_training.data.labels import read_cases
from cxr_training.tasks.targets import ABSENT, MAPPED, PRESENT, UNKNOWN, cell_targets, one_sided_sources, truth_of

from cxr_daemon.errors import LabelError
from cxr_daemon.inference.pixels import WHOLE, Box
from cxr_daemon.labels.case import Case, Lesion


def case(label="other_abnormal", **fields):
    return Case(Path(), label, "", **fields)


def read(tmp_path, write_image, cells):
    write_image(tmp_path / "a.png")
    (tmp_path / "labels.csv").write_text(f"file,label,split,Opacity,Nodule mass,boxes\na.png,abnormal,train,{cells}")
    return read_cases(tmp_path)[0]


@pytest.mark.parametrize(
    ("cells", "findings"),
    [
        ("1,0,", {"opacity": True, "nodule_mass": False}),
        ("TRUE,no,", {"opacity": True, "nodule_mass": False}),
        ("1.0,,", {"opacity": True}),
        ("-1,NaN,", {}),
        (',,"nodule mass 0,1 0,2 0,3 0,4; other 0 0 1 1;"', {"nodule_mass": True}),
    ],
)
def test_findings_are_read_as_people_write_them(tmp_path, write_image, cells, findings):
    assert read(tmp_path, write_image, cells).findings == findings


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("2,,", "opacity is '2'"),
        ("0,,opacity 0 0 1 1", "marked absent, but it has a box"),
        (",,opacity 10 20 300 400", "shares from 0 to 1"),
        (",,opacity 0.1 0.2", "finding left top right bottom"),
        (",,fracture 0 0 1 1", "must name one of opacity"),
    ],
)
def test_a_wrong_finding_or_box_is_named_with_its_row(tmp_path, write_image, cells, message):
    with pytest.raises(LabelError, match=f"row 2: .*{message}"):
        read(tmp_path, write_image, cells)


def test_an_unknown_finding_teaches_nothing_unless_the_chest_is_normal():
    truth = truth_of(case(findings={"effusion": False}), WHOLE, one_sided=False)
    assert truth.evidence == [PRESENT, UNKNOWN, ABSENT, *[UNKNOWN] * 4]
    assert cell_targets(truth, WHOLE, 0, 8)[..., 1].any(axis=(0, 1)).tolist() == [False, False, True, *[False] * 4]
    assert set(truth_of(case("normal"), WHOLE, one_sided=False).evidence) == {ABSENT}


def test_a_box_follows_the_trimming_and_the_crop():
    boxed = case(findings={"opacity": True}, lesions=(Lesion("opacity", 0.75, 0.25, 0.875, 0.5),))
    truth = truth_of(boxed, Box(0.5, 0, 0.5, 1), one_sided=False)
    cells = cell_targets(truth, Box(0.5, 0, 0.5, 0.5), 0, 8)[:, :, 1 + MAPPED.index("opacity")]
    assert np.argwhere(cells[..., 0]).tolist() == [[row, column] for row in range(4, 8) for column in range(4)]
    assert cells[0, 7].tolist() == [0, 1]


def test_a_source_without_healthy_chests_counts_for_less_only_beside_others():
    ward, clinic = [case(source="ward")] * 30, [case(source="clinic"), case("normal", source="clinic")]
    assert one_sided_sources(ward + clinic) == {"ward"}
    assert one_sided_sources(ward) == set()
    assert truth_of(ward[0], WHOLE, one_sided=True).evidence[0].weight < 0.5


def test_another_sources_easy_negatives_do_not_get_a_finding_shipped():
    ward = [case(source="ward", findings={"effusion": present}) for present in [True, False] * 20]
    screening = [case("normal", source="screening", findings={"effusion": False})] * 400
    odds = np.array([1.0] * 40 + [-5.0] * 400)
    assert finding_auc(ward + screening, "effusion", odds) == 0.5
    assert finding_auc(ward + screening, "opacity", odds) is None
