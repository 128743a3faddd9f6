"""`analyze` and `validate`, on files."""

import csv
import json
import random

import cv2
import hl7
import imagecodecs
import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from cxr_daemon.imaging import load_picture
from cxr_daemon.inference import DEFAULT_BUNDLE, Analyser, Bundle
from cxr_daemon.inference.engine import open_engine
from cxr_daemon.quality import drift
from tests.support.images import chest_pixels, compressed, image, parsed, saved
from tests.support.needs import shared
from tests.support.site import cxr


@pytest.fixture(scope="module")
def analyser():
    bundle = Bundle.load(DEFAULT_BUNDLE)
    return Analyser(bundle, open_engine(bundle, "onnx", "cpu", 1))


def public(**wanted):
    rows = csv.DictReader((shared("cxr") / "labels.csv").read_text().splitlines())
    return [(shared("cxr") / row["file"], row["label"]) for row in rows if wanted.items() <= row.items()]


def test_one_line_for_each_file_and_the_reports(tmp_path):
    (folder := tmp_path / "in/deeper").mkdir(parents=True)
    chest = image()
    saved(chest, folder / "a.dcm")
    saved(image(BodyPartExamined="HIP"), folder / "b.dcm")
    Image.fromarray((chest_pixels() >> 4).astype("u1")).save(folder / "c [bold].png")
    (folder / "d.txt").write_text("notes")
    (folder / "e").touch()
    (folder / "loop").symlink_to(tmp_path / "in")
    done = cxr("analyze", "--json", "--reports", tmp_path / "out", tmp_path / "in", tmp_path / "missing.dcm")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line["outcome"] for line in lines] == ["flagged", "ignored", "flagged", *["not_analysed"] * 3]
    for line in lines:
        assert list(line) == ["path", "outcome", "reason", "score", "label", "probabilities", "model", "findings"]
        assert bool(line["reason"]) != bool(line["label"])
    assert sum(lines[0]["probabilities"].values()) == pytest.approx(1)
    report, message = sorted((tmp_path / "out").iterdir())
    assert (
        parsed(report.read_bytes()).StudyInstanceUID
        == hl7.parse(message.read_bytes().decode())["OBX1.F5"]
        == chest.StudyInstanceUID
    )
    assert "c [bold].png" in cxr("analyze", folder).stdout
    assert "model bundle" in cxr("analyze", "--model", tmp_path, folder, check=False).stderr


REAL = [
    "wg04/RG1_J2KI.dcm",
    "wg04/RG1_JLSN.dcm",
    "tcia-pseudo-phi/0_ORIGINAL_compressed.dcm",
    "torchxrayvision/siim-chest.dcm",
]


@pytest.mark.parametrize("name", REAL)
def test_the_fast_paths_score_as_the_plain_one(analyser, tmp_path, name):
    plain = load_picture(shared("dicom") / name, side=10_000)  # every pixel is decoded, and goes through the tables
    large = cv2.resize(
        plain.astype(np.uint16) << 4,
        (2500, round(2500 * plain.shape[0] / plain.shape[1])),
        interpolation=cv2.INTER_LINEAR,
    )
    dataset = image(large, WindowCenter=2040, WindowWidth=4080)
    packed = compressed(
        dataset,
        uid.JPEG2000Lossless,
        imagecodecs.jpeg2k_encode(large, reversible=True, bitspersample=12, codecformat="j2k", numthreads=2),
    )
    paths = [shared("dicom") / name, saved(dataset, tmp_path / "large.dcm"), saved(packed, tmp_path / "packed.dcm")]
    pictures = [plain, load_picture(paths[1], side=10_000), *map(load_picture, paths)]
    original, enlarged, *fast = (verdict.score for verdict in analyser.analyse(pictures))
    assert fast == pytest.approx([original, enlarged, enlarged], abs=0.05)


def test_validate_on_a_labelled_folder(tmp_path):
    cases = public(split="val", source="rsna")[:32] + public(split="val", source="covid-mixed")[:32]
    (tmp_path / "labels.csv").write_text("File;Label\n" + "".join(f"{path};{label.upper()}\n" for path, label in cases))
    report = json.loads(cxr("validate", tmp_path, "--sensitivity", "0.95", "--json").stdout)
    assert (report["abnormal"], report["normal"], report["enough_cases"]) == (32, 32, True)
    assert report["auc"]["low"] > 0.5
    assert report["threshold"] is None
    (tmp_path / "labels.csv").write_text(f"file,label\n{cases[0][0]},normal\n{cases[1][0]},fine\n")
    assert "row 3" in cxr("validate", tmp_path, check=False).stderr


@pytest.fixture(scope="module")
def streams(analyser):
    def verdicts(source, start, stop, process=lambda picture: picture):
        cases = public(source=source, split="val") + public(source=source, split="test")
        random.Random(0).shuffle(cases)
        found = (analyser.analyse([process(load_picture(path))])[0] for path, _ in cases[start:stop])
        return [verdict for verdict in found if verdict.score is not None]

    return {
        "baseline": verdicts("nih", 0, 210),
        "same": verdicts("nih", 210, 410),
        "source": verdicts("bimcv", 0, 60),
        "gamma": verdicts("nih", 410, 470, lambda picture: (255 * (picture / 255) ** 1.5).astype(np.uint8)),
        "sharpened": verdicts(
            "nih", 470, 530, lambda picture: cv2.addWeighted(picture, 2, cv2.GaussianBlur(picture, (0, 0), 2), -1, 0)
        ),
    }


def test_drift_notices_a_change_and_only_a_change(streams):
    def moved(verdicts):
        return drift.shifted(*(drift.columns(group) for group in (streams["baseline"], verdicts)))

    assert not any(moved(streams["same"][start : start + size]) for size in (50, 100) for start in range(0, 100, 10))
    assert "brightness" in moved(streams["gamma"])
    assert "fine_detail" in moved(streams["sharpened"])
    assert moved(streams["source"])
