"""What becomes of an arrival, given what is here already: priors, captures, late corrections and rejection notes."""

from dataclasses import replace
from datetime import date, timedelta

import pytest
from pydicom import uid

from cxr_daemon.domain.orders import Purpose
from cxr_daemon.intake.admission import admit
from cxr_daemon.intake.header import header_of
from cxr_daemon.intake.rejection_notes import apply_rejection_note
from cxr_daemon.store import arrivals, images
from tests.support.bench import FLAGGED, configuration, header, sibling
from tests.support.images import image, rejection_note


def days_ago(days):
    return f"{date.today() - timedelta(days):%Y%m%d}"


def admitted(bench, header):
    """The purpose for which an image is queued, or None if it is ignored."""
    image_id = admit(bench.database, bench.config, header, "PACS", bench.spool.new_name)
    return image_id and images.get(bench.database, image_id).purpose


def test_an_earlier_film_that_follows_todays_is_a_prior(bench):
    late = header(patient_id="P", study_date=days_ago(5))
    assert admitted(bench, late) == Purpose.LIVE
    assert admitted(bench, header(patient_id="P")) == Purpose.LIVE
    assert admitted(bench, header(patient_id="P", study_date=days_ago(5))) == Purpose.PRIOR
    assert admitted(bench, replace(late, accession="CORRECTED")) == Purpose.LIVE


def test_a_misdated_image_is_counted_by_device_or_reported(bench):
    limits = {"max_study_age_days": 7}
    bench.config, misdated = configuration(eligibility=limits), header(study_date="20000101", device="Room 2")
    assert admitted(bench, misdated) is None
    assert arrivals.too_old_since(bench.database, 0) == {"Room 2": 1}
    bench.config = configuration(eligibility=limits | {"report_as_not_analysed": ["old_study"]})
    assert admitted(bench, misdated) == Purpose.LIVE


@pytest.mark.parametrize("change", [{"body_part": "RIBS"}, {"view": "LL"}])
def test_a_correction_is_queued_even_if_its_header_is_not_for_us(bench, change):
    first = bench.result(header(), FLAGGED)
    assert admitted(bench, replace(sibling(first.header), **change)) is None
    assert admitted(bench, replace(first.header, patient_id="RIGHT", **change)) == Purpose.LIVE


def test_a_capture_is_ignored_only_if_we_have_its_original(bench):
    capture = {"sop_class_uid": uid.SecondaryCaptureImageStorage, "is_derived": True}
    original, real_capture = bench.result(header(), FLAGGED).header, bench.result(header(**capture), FLAGGED).header
    assert admitted(bench, replace(sibling(original), **capture)) is None
    assert admitted(bench, replace(sibling(real_capture), source_uids=(real_capture.sop_instance_uid,))) is None
    assert admitted(bench, sibling(real_capture)) == Purpose.LIVE
    assert admitted(bench, replace(sibling(original), is_derived=True)) == Purpose.LIVE


@pytest.mark.parametrize(
    ("title", "withdraws"), [("113037", True), ("113001", True), ("113038", True), ("113039", False)]
)
def test_a_rejection_note_withdraws_unless_it_is_for_retention(bench, title, withdraws):
    here = image()
    overtaken = image(PatientID=here.PatientID)
    bench.result(header_of(here), FLAGGED)
    bench.deliver_all()
    for rejected in (here, overtaken):
        apply_rejection_note(bench.database, bench.config, rejection_note(rejected, title=title))
    for dataset in (here, overtaken):
        bench.result(header_of(dataset), FLAGGED)
        assert images.with_uid(bench.database, dataset.SOPInstanceUID)[0].withdrawn == withdraws
    assert [b"was rejected" in message for message in bench.messages("ris")] == [False, withdraws]
