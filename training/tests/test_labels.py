from collections import Counter
from pathlib import Path

import numpy as np
import pydicom
import pytest
from cxr_training.data.labels import read_cases
from pydicom import examples

from cxr_daemon.errors import LabelError


@pytest.fixture
def read(tmp_path, write_image):
    for seed, name in enumerate(["a.png", "sub/b.png", "images/c.png"]):
        write_image(tmp_path / name, seed)

    def read(content):
        (tmp_path / "labels.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_cases(tmp_path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.png,normal\nsub/b.png,covid19\n",
        "\ufeffFile Name;Class\r\na.png;Normal\r\nsub\\b.png;COVID-19\r\n;\r\n",
        "Chest study, 2024\n\nlabel\tpath\n No Finding \ta.png\n\nCOVID\tsub/b.png",
        'file, label,,\r"a.png", "normal",,\rfile, label,,\rsub/b.png, covid19\ra.png,normal\r',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    assert [(case.path.name, case.label) for case in read(text)] == [("a.png", "normal"), ("b.png", "covid19")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,label\na.png,normal\nsub/b.png,1\n", "row 3: the label '1' is not one of"),
        ("file,label\n\nmissing.png,normal\n", "row 3: there is no file 'missing.png'"),
        ("file,label\na.png,COVID-19,normal\n", "row 2: more cells than columns"),
        ("file,label,split\na.png,normal,tset\n", "row 2: the split 'tset'"),
        ("file,label\na.png,normal\na.png,covid19\n", "row 3: a.png has another label or split at .*row 2"),
        ("file,label,patient,split\na.png,normal,7,train\nsub/b.png,normal,7,test\n", "row 3: this patient .*row 2"),
        ("file,label,finding\na.png,normal,covid19\n", "'label' and 'finding' could each be the label column"),
        ("picture,label\na.png,normal\n", "no header row with one file column"),
        ("file,label\n", "no labelled images"),
        ("file,label\na.png,normal\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_table_names_the_row_and_the_cause(read, content, message):
    with pytest.raises(LabelError, match=message):
        read(content)


def test_a_bad_image_names_its_row(tmp_path, read, cxr_train):
    read("file,label\na.png,normal\nsub/b.png,covid19\n")
    (tmp_path / "sub/b.png").write_text("not a picture")
    assert "row 3: cannot use b.png" in cxr_train("check", tmp_path)


def test_cohens_metadata_reads_as_it_comes(tmp_path, write_image):
    rows = [
        ("Pneumonia/Viral/COVID-19", "AP Supine", "X-ray", "covid19"),
        ("Pneumonia/Viral/SARS", "PA", "X-ray", "viral_pneumonia"),
        ("Pneumonia/Fungal/Pneumocystis", "PA", "X-ray", "other_abnormal"),
        ("No Finding", "PA", "X-ray", "normal"),
        ("Pneumonia/Viral/COVID-19", "L", "X-ray", "not_frontal_chest"),
        ("Pneumonia/Viral/COVID-19", "Axial", "CT", None),
        ("todo", "PA", "X-ray", None),
    ]
    lines = ["patientid,finding,view,modality,folder,filename,clinical_notes,"]
    for number, (finding, view, modality, _) in enumerate(rows):
        write_image(tmp_path / f"images/{number}.png", number)
        lines.append(f'{number},{finding},{view},{modality},images,{number}.png,"fever,\ncough",')
    (tmp_path / "metadata.csv").write_text("\n".join(lines))
    assert [case.label for case in read_cases(tmp_path)] == [row[3] for row in rows if row[3]]


def test_kaggles_folders_read_as_they_come(tmp_path, write_image):
    expected = {
        "COVID-19_Radiography_Dataset/COVID/images/COVID-1.png": "covid19",
        "COVID-19_Radiography_Dataset/Lung_Opacity/images/Lung_Opacity-1.png": "other_abnormal",
        "COVID-19_Radiography_Dataset/Viral Pneumonia/images/Viral Pneumonia-1.png": "viral_pneumonia",
        "chest_xray/test/NORMAL/IM-0001-0001.jpeg": "normal",
        "chest_xray/train/PNEUMONIA/person1_bacteria_1.jpeg": "other_abnormal",
        "chest_xray/train/PNEUMONIA/person1_virus_6.jpeg": "viral_pneumonia",
    }
    for seed, name in enumerate([*expected, "COVID-19_Radiography_Dataset/COVID/masks/COVID-1.png", "__MACOSX/a.png"]):
        write_image(tmp_path / name, seed)
    (tmp_path / "COVID-19_Radiography_Dataset/COVID.metadata.xlsx").touch()
    cases = read_cases(tmp_path)
    assert {case.path.relative_to(tmp_path): case.label for case in cases} == {Path(k): v for k, v in expected.items()}
    assert [case.split for case in cases[3:]] == ["test", "train", "train"]


def test_a_folder_that_names_no_class_is_an_error(tmp_path, write_image):
    write_image(tmp_path / "misc/a.png")
    with pytest.raises(LabelError, match=r"a\.png is in no folder named for a class"):
        read_cases(tmp_path)


@pytest.mark.parametrize("seed", range(5))
def test_no_patient_or_copy_crosses_a_split_in_any_row_order(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rows = []
    for number in range(200):
        (tmp_path / f"{number}.png").write_text(str(number % 190))
        rows.append(f"{number}.png,{rng.choice(['normal', 'covid19'])},{rng.integers(150)}")
    deals = []
    for order in (rows, rng.permutation(rows)):
        (tmp_path / "labels.csv").write_text("\n".join(["file,label,patient", *order]))
        cases = read_cases(tmp_path)
        deals.append({case.path: case.split for case in cases})
    assert deals[0] == deals[1]
    for key in (lambda case: case.patient, lambda case: case.path.read_text()):
        assert len({(key(case), case.split) for case in cases}) == len({key(case) for case in cases})
    assert Counter(deals[0].values()) == pytest.approx({"train": 140, "val": 30, "test": 30}, abs=12)


@pytest.mark.parametrize("has_preamble", [True, False])
def test_dicom_files_are_split_by_their_patient_id(tmp_path, has_preamble):
    dataset = pydicom.dcmread(examples.get_path("ct"))
    (tmp_path / "normal").mkdir()
    for number in range(24):
        dataset.PatientID, dataset.InstanceNumber = f"P{number % 8}", number
        dataset.save_as(path := tmp_path / "normal" / str(number))
        if not has_preamble:
            path.write_bytes(path.read_bytes()[132:])
    splits = {(int(case.path.name) % 8, case.split) for case in read_cases(tmp_path)}
    assert len(splits) == 8
    assert {split for _, split in splits} == {"train", "val", "test"}
