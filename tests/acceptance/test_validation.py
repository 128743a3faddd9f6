"""A site's way from a pilot to its own thresholds and a candidate, through the commands and the pages."""

import csv
import json
import shutil
from dataclasses import replace

import hl7.client
import numpy as np
import pytest
from PIL import Image

from cxr_daemon.demo.receivers import free_port
from cxr_daemon.errors import LabelError
from cxr_daemon.inference import DEFAULT_BUNDLE, Bundle
from cxr_daemon.quality.validation.folder import write_folder
from cxr_daemon.quality.validation.proposal_file import read_proposal, rules_in
from cxr_daemon.quality.validation.report import validate
from tests.support import feed
from tests.support.archives import orthanc_archive, upload
from tests.support.cases import hospital
from tests.support.images import chest_pixels, image, leg_pixels, saved
from tests.support.site import cxr, mllp
from tests.support.waiting import until

REPORTS = """Accession,Report,Reported
OLD1,"INDICATION: Cough.
FINDINGS: Many masses in both lungs.",2020-01-02 11:00
OLD2,The lungs are clear.,2020-01-02 11:10
OLD3,Large effusion.,2020-01-02 11:20
HIP4,The lungs are clear.,
TWO5,The lungs are clear.,
GONE6,The lungs are clear.,
OLD7,See the CT.,
"""


@pytest.fixture
def past_studies():
    def old(accession, pixels=None, **more):
        return image(pixels, AccessionNumber=accession, StudyDate="20200102", StudyTime="103000", **more)

    first = old("OLD1", ViewPosition="PA", PatientName="Secret^Sam")
    lateral = old("OLD1", ViewPosition="LL", PatientID=first.PatientID, PatientName="Secret^Sam")
    others = [old("OLD2", ViewPosition="AP"), old("OLD3", leg_pixels()), old("HIP4", BodyPartExamined="HIP")]
    return [first, lateral, *others, old("TWO5"), old("TWO5")]


def table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def check_pilot(out):
    cases = [(row["case"], row["outcome"], row["label"], row["minutes_to_report"]) for row in table(out / "cases.csv")]
    assert cases == [
        ("2", "flagged", "abnormal", "30"),
        ("3", "flagged", "normal", "40"),
        ("4", "not_analysed", "abnormal", "50"),
    ]
    assert [row["row"] for row in table(out / "unused.csv")] == ["5", "6", "7", "8"]
    (missed,) = out.glob("missed/*")
    assert f'href="missed/{missed.name}"' in (out / "report.html").read_text()
    written = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file() and path != missed)
    assert not any(word in written for word in (b"OLD1", b"Secret", b"PAT", b"DICM"))


def test_a_pilot_on_a_folder_needs_no_site_and_resumes(tmp_path, past_studies):
    (tmp_path / "images").mkdir()
    for number, dataset in enumerate(past_studies):
        saved(dataset, tmp_path / f"images/{number}.dcm")
    (tmp_path / "reports.csv").write_text(REPORTS)
    command = ["pilot", tmp_path / "reports.csv", "--out", tmp_path / "out", "--images", tmp_path / "images"]
    done = cxr(*command)
    check_pilot(tmp_path / "out")
    assert "GONE6: the folder has no radiograph" in done.stdout
    assert "TWO5: several patients" in done.stdout

    with (tmp_path / "out/.progress.jsonl").open("a") as progress:
        progress.write('\n{"key": "cut sho')
    Image.fromarray((chest_pixels() // 16).astype(np.uint8)).save(tmp_path / "images/GONE6.png")
    assert "3 studies to score; 3 were scored before" in cxr(*command, "--identify").stderr
    assert [row["accession"] for row in table(tmp_path / "out/cases.csv")] == ["OLD1", "OLD2", "OLD3", "GONE6"]


def test_a_pilot_fetches_from_the_archive_and_leaves_a_live_site_alone(new_site, ris, tmp_path, past_studies):
    (tmp_path / "reports.csv").write_text(REPORTS)
    command = ["pilot", tmp_path / "reports.csv", "--out", tmp_path / "out"]
    with orthanc_archive(tmp_path / "orthanc") as pacs:
        upload(pacs, *past_studies)
        site = new_site(destinations=[mllp(ris.port)], archive=pacs.sections["get"] | {"catch_up": False}).start()
        site.cli(*command)
    check_pilot(tmp_path / "out")
    assert (site.sql("SELECT count(*) FROM images"), ris.arrivals) == ([(0,)], [])
    assert "Run the same command again to resume" in site.cli(*command, check=False).stderr
    assert "add --images FOLDER" in cxr(*command, check=False).stderr


def test_validate_takes_class_folders_and_old_images_and_says_why_none_is_scored(tmp_path):
    cxr("init", "--config", tmp_path / "config.toml", "--data-dir", tmp_path / "data")
    for name, pixels in {"NORMAL": leg_pixels(), "Pneumonia": None}.items():
        (tmp_path / "images" / name).mkdir(parents=True)
        saved(image(pixels, StudyDate="20200102"), tmp_path / "images" / name / "1.dcm")
    command = ["validate", tmp_path / "images", "--config", tmp_path / "config.toml"]
    found = json.loads(cxr(*command, "--json").stdout)
    assert (found["sensitivity"]["value"], found["specificity"], found["unscored"]) == (1, None, 1)
    shutil.rmtree(tmp_path / "images/Pneumonia")
    refused = cxr(*command, check=False)
    assert refused.returncode == 1
    assert "nothing got a score, so there are no figures: the image does not look like" in refused.stderr
    assert not (tmp_path / "data").exists()


def test_accepted_thresholds_and_a_candidate_on_a_live_site(new_site, ris, tmp_path):
    feed_port, model = free_port(), Bundle.load(DEFAULT_BUNDLE).id
    site = new_site(destinations=[mllp(ris.port)], hl7_listener={"port": feed_port})
    low = [
        replace(each, scoring=replace(each.scoring, score=each.scoring.score / 100))
        for each in hospital(1200, model=model)
    ]
    write_folder(validate("Made up.", low, 0.9), tmp_path / "ours", identify=False)
    with pytest.raises(LabelError, match="mean nothing to other/1"):
        rules_in(read_proposal(tmp_path / "ours"), "other/1", None)
    assert "for view AP" in site.cli("thresholds", "accept", tmp_path / "ours").stdout
    site.cli("thresholds", "set", "0.99999999", "--view", "ap", "--device", "room1")

    site.start()
    films = [image(ViewPosition="AP"), image(ViewPosition="AP", StationName="ROOM1")]
    for film in films:
        assert site.send(film) == 0
    site.settled()
    saved(films[1], tmp_path / "room1.dcm")
    analysed = json.loads(site.cli("analyze", "--json", tmp_path / "room1.dcm").stdout)
    assert (analysed["outcome"], analysed["threshold_rule"]) == ("not_flagged", "view AP, device room1")
    assert b"rule for view AP, device room1" in b"".join(arrival.payload for arrival in ris.arrivals)

    with hl7.client.MLLPClient("127.0.0.1", feed_port) as ris_feed:
        for film in films:
            for text in ("The lungs are clear.", "Addendum after review. There are many masses."):
                answer = ris_feed.send_message(feed.final_report(film.PatientID, film.AccessionNumber, text))
                assert b"MSA|AA" in answer
    assert "2 abnormal and 0 normal" in site.cli("validate").stdout
    candidate = shutil.copytree(DEFAULT_BUNDLE, tmp_path / "candidate")
    manifest = json.loads((candidate / "manifest.json").read_text())
    (candidate / "manifest.json").write_text(json.dumps(manifest | {"name": "next"}))
    site.configure(model={"candidate": candidate})
    assert site.reload()["event"] == "reloaded"
    assert until(lambda: site.events("candidate_scored"), 60)[0]["images"] == 2
    assert "newly finds: 1. That it newly misses: 0" in site.cli("validate", "--out", tmp_path / "live").stdout
    assert [(row["outcome"], row["threshold_rule"]) for row in table(tmp_path / "live/cases.csv")] == [
        ("flagged", "view AP"),
        ("not_flagged", "view AP, device room1"),
        ("flagged", ""),
        ("flagged", ""),
    ]
    audited = site.sql("SELECT action, detail FROM audit ORDER BY id")
    assert [action for action, _ in audited] == ["thresholds", "thresholds", "model", "candidate"]
    assert audited[0][1].endswith("(was no rules)")
    assert len(ris.arrivals) == 2
