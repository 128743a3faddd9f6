"""Labels from final reports, counts over time, agreement and drift, on both kinds of database."""

import csv
import threading
import time
from dataclasses import replace
from datetime import date, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pytest

from cxr_daemon.domain.findings import Finding, FindingName
from cxr_daemon.domain.orders import Purpose
from cxr_daemon.domain.pictures import DecodedImage, Fingerprint
from cxr_daemon.domain.thresholds import Rule
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.labels.table import read_table
from cxr_daemon.pipeline.models import Models
from cxr_daemon.pipeline.worker import Worker
from cxr_daemon.quality import agreement, drift
from cxr_daemon.quality.export import export_feedback
from cxr_daemon.quality.live_cases import live_cases, validate_site
from cxr_daemon.quality.live_labels import label_new_reports
from cxr_daemon.quality.validation.folder import write_folder
from cxr_daemon.store import images, orders, removal, results, schema, tallies, thresholds
from cxr_daemon.store.opening import open_store
from tests.support.bench import FLAGGED, NOT_ANALYSED, NOT_FLAGGED, Bench, configuration, header, sibling
from tests.support.images import image as dicom_image
from tests.support.images import saved

EFFUSION, CLEAR = "Small left effusion. Possible nodule.", "The lungs are clear."
WITH_EFFUSION = replace(FLAGGED, findings=(Finding(FindingName.EFFUSION, 0.8, 0.5, True),))


@pytest.fixture
def quick(tmp_path):
    """A bench on SQLite alone, for tests that store hundreds of results."""
    config = configuration(data_dir=str(tmp_path / "data"), shadow=True)
    with open_store(config) as (database, spool):
        yield Bench(config, database, spool)


def report(bench, image, text):
    with bench.database.write() as transaction:
        order = orders.locked_for(transaction, image)
        orders.save(transaction, replace(order, reported_at=image.received_at + 600, report_text=text))
    return image


def cases(bench):
    label_new_reports(bench.database, bench.config)
    return live_cases(bench.database, 0, "").live


def this_week(bench, field="images"):
    found = tallies.of_days(bench.database, date.today() - timedelta(60), date.today() + timedelta(1))
    return sum(getattr(each, field) for each in found)


def test_a_final_report_labels_its_study_until_it_is_corrected_or_a_radiologist_speaks(bench):
    first = bench.result(header(view="AP"), NOT_FLAGGED)
    worse = report(bench, bench.result(sibling(first.header), WITH_EFFUSION), EFFUSION)
    report(bench, bench.result(header(), FLAGGED), "See the CT.")
    bench.result(header(), FLAGGED, purpose=Purpose.PRIOR)
    labelled, unlabelled = cases(bench)
    assert (labelled.scoring.flagged, labelled.scoring.findings["effusion"].flagged) == (True, True)
    assert (labelled.label.labelled_by, labelled.label.findings["effusion"], unlabelled.label) == (
        "machine",
        True,
        None,
    )
    assert "nodule_mass" not in labelled.label.findings
    assert (labelled.link, labelled.traits.view, labelled.traits.device) == (f"/studies/{first.study_id}", "AP", "PACS")
    assert (this_week(bench, "abnormal"), this_week(bench, "normal")) == (1, 0)
    assert label_new_reports(bench.database, bench.config) == {"labelled": 0}

    report(bench, worse, CLEAR)
    assert cases(bench)[0].label.abnormal is False
    bench.judge(worse, "covid19")
    label = cases(bench)[0].label
    assert (label.abnormal, label.labelled_by, label.findings) == (True, "radiologist", {})
    removal.erase_patient(bench.database, bench.spool, first.header.patient_id)
    assert bench.count(schema.report_labels) == 1


def test_new_phrases_label_old_reports_again(bench, tmp_path):
    report(bench, bench.result(header(), FLAGGED), "Pleuraerguss rechts.")
    assert cases(bench)[0].label is None
    (tmp_path / "de.toml").write_text('[findings]\neffusion = ["*erguss"]\n[cues]\nno_before = ["kein"]\n')
    bench.config = configuration(quality={"phrases": str(tmp_path / "de.toml")})
    assert cases(bench)[0].label.findings["effusion"]


def test_a_candidate_gets_a_small_chest_as_finely_as_the_live_model(bench):
    picture, given = np.zeros((300, 300), np.uint8), []
    decoded = DecodedImage(picture, Fingerprint("0" * 32, bytes(2048)))
    decoders = SimpleNamespace(decode=lambda _path: decoded, load=lambda path, side: (path.exists(), side))

    def analyse(_pictures, contexts):
        given.append((contexts[0].patient_orientation, contexts[0].decode(900)))
        return [NOT_FLAGGED]

    analyser = SimpleNamespace(bundle=SimpleNamespace(id="test/1"), analyse=analyse)
    stop = threading.Event()
    stop.set()
    bench.receive(header(patient_orientation="L\\F"))
    models = Models(analyser, analyser, 1)
    Worker(bench.leases, bench.spool, decoders, lambda: bench.messenger, lambda: models, stop).run()
    assert given == [("L\\F", (True, 900))] * 2


def test_a_candidate_is_compared_on_labelled_studies(bench, tmp_path):
    for verdict, text in [(NOT_FLAGGED, EFFUSION), (NOT_ANALYSED, EFFUSION), (FLAGGED, CLEAR), (NOT_FLAGGED, CLEAR)]:
        image = report(bench, bench.result(header(), verdict), text)
        results.record_candidate(bench.database, image.id, "test/2", WITH_EFFUSION if text == EFFUSION else NOT_FLAGGED)
    validation = validate_site(bench.database, bench.config, 0, 0.9, "")
    assert [each.model for each in validation.assessments] == ["test/1", "test/2"]
    (comparison,) = validation.comparisons
    assert (comparison.sensitivity.value, comparison.specificity.value, comparison.newly_found) == (1, 0.5, [1, 2])
    assert validation.assessments[1].findings[1].figures.rates.sensitivity.value == 1
    assert sum(each.candidate_right for each in tallies.candidate_counts(bench.database, 0)) == 4
    write_folder(validation, tmp_path / "out", identify=False)
    assert 'href="/studies/2"' in (tmp_path / "out/report.html").read_text()
    with (tmp_path / "out/cases.csv").open() as file:
        assert [row["minutes_to_report"] for row in csv.DictReader(file)] == ["10"] * 8


def test_the_export_has_labels_and_findings_from_reports(bench, tmp_path):
    stored = [
        report(bench, bench.result(header(), verdict), text)
        for verdict, text in [(NOT_FLAGGED, EFFUSION), (FLAGGED, CLEAR), (FLAGGED, EFFUSION), (FLAGGED, CLEAR)]
    ]
    lateral = bench.result(sibling(stored[0].header), NOT_ANALYSED)
    for image in (*stored[:3], lateral):
        saved(dicom_image(), bench.spool.path(image.file))
    bench.judge(stored[2], "covid19")
    assert export_feedback(bench.database, bench.spool, bench.config, tmp_path / "export") == (3, 1)
    exported = read_table(tmp_path / "export/labels.csv")
    assert [(case.label, case.is_mined, case.findings["effusion"], len(case.findings)) for case in exported] == [
        ("other_abnormal", True, True, 5),
        ("normal", True, False, 6),
        ("covid19", False, True, 5),
    ]


def test_an_image_counts_once_whatever_becomes_of_it(bench):
    stored = [bench.result(header(), NOT_FLAGGED) for _ in range(3)]
    hip, ignored = header(body_part="HIP"), Verdict(Outcome.IGNORED, "the body part is hip", "body_part")
    for listed in (hip, hip, header()):
        images.add_ignored(bench.database, listed, "PACS", ignored)
    bench.reanalyse(stored[0], FLAGGED)
    bench.result(stored[1].header, NOT_FLAGGED)
    assert this_week(bench) == 5
    bench.deliver_all()
    bench.age(40)
    retention = bench.config.retention
    assert removal.expire(bench.database, bench.spool, retention)["ignored"] == 2
    assert this_week(bench) == 5
    assert removal.expire(bench.database, bench.spool, retention.model_copy(update={"result_days": 1}))["results"] == 3
    assert this_week(bench) == 5


def test_days_are_the_servers(quick, monkeypatch):
    quick.result(header(), FLAGGED)
    sunday_noon = datetime.fromisoformat("2026-03-01T12:00Z").timestamp()
    quick.database.change(schema.images.update().values(received_at=sunday_noon))
    try:
        for zone, count in [("UTC0", 0), ("NZDT-13", 1)]:
            monkeypatch.setenv("TZ", zone)
            time.tzset()
            assert len(tallies.of_days(quick.database, date(2026, 3, 2), date(2026, 3, 9))) == count
    finally:
        monkeypatch.undo()
        time.tzset()


def test_a_fall_in_sensitivity_is_an_alarm_until_someone_acts(bench, monkeypatch):
    for name in ("BASELINE_SIZE", "RECENT_SIZE", "LEAST_RECENT"):
        monkeypatch.setattr(agreement, name, 8)

    def after(verdict):
        for _ in range(8):
            report(bench, bench.result(header(), verdict), EFFUSION)
        label_new_reports(bench.database, bench.config)
        agreement.check_agreement(bench.database)
        return agreement.trends(bench.database)["sensitivity"]

    assert after(FLAGGED) == agreement.Trend()
    assert after(FLAGGED) == agreement.Trend(1, 1, 8, False)
    assert after(NOT_FLAGGED) == after(NOT_FLAGGED) == agreement.Trend(1, 0, 8, True)
    thresholds.accept(bench.database, "test/1", [Rule(0.05)], "admin", "local")
    assert after(FLAGGED) == agreement.Trend()


def test_chance_seldom_looks_like_a_fall_and_a_real_one_is_seen():
    rng = np.random.default_rng(0)

    def alarms(recent):
        draws = ([(rng.random(100) < share).tolist() for share in (0.9, recent)] for _ in range(1000))
        return sum(agreement.has_fallen(*pair) for pair in draws)

    assert alarms(0.9) <= 3
    assert alarms(0.6) > 950


@pytest.fixture
def stream(quick, monkeypatch):
    """Sends a device's images of a given contrast, checks, and returns each device's state. Sizes are a fifth."""
    for name, size in {"BASELINE_SIZE": 40, "RECENT_SIZE": 20, "LEAST_RECENT": 10, "FALSE_ALARM": 1e-2}.items():
        monkeypatch.setattr(drift, name, size)
    rng = np.random.default_rng(0)

    def send(device, count, contrast, model="test/1"):
        for _ in range(count):
            verdict = replace(NOT_FLAGGED, model=model, features={"contrast": contrast + rng.random()})
            quick.result(header(device=device), verdict)
        drift.check_drift(quick.database)
        return " ".join(found.state for found in drift.by_device(quick.database).values())

    return send


def test_an_odd_new_device_does_not_become_a_baseline_by_itself(stream):
    assert stream("A", 50, 0) == "steady"
    assert stream("B", 10, 5) == "steady drift"
    assert stream("B", 45, 5) == "steady drift"
    assert stream("C", 45, 5) == "steady drift drift"
    assert stream("D", 50, 0) == "steady drift drift steady"
    assert stream("B", 45, 5, model="test/2") == "steady drift drift steady"


def test_an_accepted_change_does_not_warn_again(quick, stream):
    assert stream("A", 50, 0) == "steady"
    assert stream("A", 14, 5) == "drift"
    assert drift.accept(quick.database, "A")
    assert not drift.accept(quick.database, "no such device")
    assert stream("A", 20, 5) == "learning"
    assert stream("A", 20, 5) == "steady"
    assert stream("A", 20, 0) == "drift"
