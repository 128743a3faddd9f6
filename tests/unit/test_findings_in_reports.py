"""Findings and their regions, in every kind of message."""

import json
from dataclasses import replace
from urllib.parse import parse_qs

import highdicom
import hl7
import numpy as np
import pydicom
import pytest
from fhir.resources.R4B.bundle import Bundle
from hl7apy.parser import parse_message
from pydicom.data import get_testdata_file
from pydicom.sr.codedict import codes

from cxr_daemon.domain.findings import CATALOGUE, Finding, FindingName, Region, Side, Zone
from cxr_daemon.domain.records import Report
from cxr_daemon.errors import ConfigError
from cxr_daemon.intake.header import header_of
from cxr_daemon.reporting import capture, fhir, oru, presentation_state, sr, wording
from tests.support.bench import FLAGGED, NOT_FLAGGED, configuration, header
from tests.support.images import parsed
from tests.support.needs import run, shared
from tests.support.site import mllp

UPPER = Region((0.1, 0.2, 0.4, 0.5), (0.2, 0.3), Side.RIGHT, Zone.UPPER)
LOWER = Region((0.6, 0.6, 0.9, 0.8), (0.7, 0.7), Side.LEFT, Zone.LOWER)
FOUND = replace(
    FLAGGED,
    label="other_abnormal",
    findings=(
        Finding(FindingName.OPACITY, 0.91, 0.3, True, (UPPER, LOWER)),
        Finding(FindingName.EFFUSION, 0.02, 0.2, False),
        Finding(FindingName.CARDIOMEGALY, 0.6, 0.1, True, (Region((0.4, 0.5, 0.8, 0.75), (0.5, 0.6)),)),
    ),
)
HEADER = header(rows=2000, columns=1000, photometric="MONOCHROME2")
FHIR = configuration(destinations=[{"name": "f", "kind": "fhir", "url": "http://127.0.0.1/fhir"}]).destinations[0]


def saved(message, folder):
    (path := folder / message.format).write_bytes(message.payload)
    return path


def errors_in(path):
    return [line for line in run("dciodvfy", path, check=False).stderr.splitlines() if line.startswith("Error")]


def test_the_words_name_each_finding_its_places_and_what_is_not_looked_for():
    text = wording.text(Report(HEADER, FOUND))
    assert text.startswith("FLAGGED: suspected lung opacity (right upper zone, left lower zone) and cardiomegaly.")
    assert "Not looked for: pneumothorax, nodule or mass, atelectasis." in text and "effusion" not in text
    assert wording.suspicion(replace(FOUND, label="covid19")).startswith("COVID-19 pneumonia, with lung opacity")
    assert wording.place(replace(UPPER, side=None)) == "upper zone"
    assert "names no findings" in wording.text(Report(HEADER, NOT_FLAGGED))


def test_the_codes_that_dicom_lists_mean_there_what_we_say():
    ours = [*wording.SIDES.values(), *wording.ZONES.values(), wording.BILATERAL, wording.LATERALITY, wording.FINDING]
    ours += [CATALOGUE[name].code for name in ("opacity", "effusion", "pneumothorax")]
    for code in ours:
        keyword = code.meaning.title().replace(" ", "")
        assert getattr(getattr(codes, code.scheme), keyword).value == code.value


@pytest.mark.parametrize("version", ["2.3.1", "2.5.1"])
def test_the_oru_has_an_observation_for_each_flagged_finding(version):
    destination = configuration(destinations=[mllp(1, version=version)]).destinations[0]
    text = oru.build(Report(HEADER, FOUND), destination).payload.decode()
    assert parse_message(text).validate()
    assert hl7.parse(text)["MSH.F18"] == {"2.3.1": "UNICODE", "2.5.1": "UNICODE UTF-8"}[version]
    assert [tuple(str(obx[field]) for field in (4, 5, 8)) for obx in hl7.parse(text).segments("OBX")[5:]] == [
        ("1", "112001^Opacity^DCM", "A"),
        ("1", "0.910", ""),
        ("1", "51440002^Bilateral^SCT", ""),
        ("2", "8186001^Cardiomegaly^SCT", "A"),
        ("2", "0.600", ""),
    ]
    assert "Opacity" not in oru.build(Report(HEADER, FOUND, "earlier"), destination).payload.decode()


def test_fhir_has_an_observation_for_each_finding_and_withdraws_them_all():
    def observations(report):
        payload = fhir.build(report, FHIR).payload
        Bundle.model_validate_json(payload)
        return [entry["resource"] for entry in json.loads(payload)["entry"][2:-1]]

    opacity, effusion, heart = sent = observations(Report(HEADER, FOUND))
    assert [each["code"]["coding"][0]["code"] for each in sent] == ["112001", "60046008", "8186001"]
    assert opacity["bodySite"]["text"] == "right upper zone" and "bodySite" not in heart
    assert "interpretation" in opacity and "interpretation" not in effusion
    withdrawn = observations(Report(HEADER, FOUND, "earlier"))
    assert [(each["id"], each["status"]) for each in withdrawn] == [(each["id"], "entered-in-error") for each in sent]


@pytest.mark.integration
def test_the_sr_has_regions_that_a_viewer_can_draw(tmp_path):
    path = saved(sr.measurement_report(Report(HEADER, FOUND)), tmp_path)
    content = highdicom.sr.srread(path).content
    upper, lower, heart = content.get_planar_roi_measurement_groups()
    assert upper.roi.value.tolist() == [[100, 400], [400, 400], [400, 1000], [100, 1000], [100, 400]]
    assert upper.roi.ContentSequence[0].referenced_sop_instance_uid == HEADER.sop_instance_uid
    assert [group.finding_type.value for group in (upper, lower, heart)] == ["112001", "112001", "8186001"]
    (site,) = lower.finding_sites
    assert (site.value.meaning, site.laterality.meaning) == ("Lower zone of lung", "Left")
    assert [each.value for each in heart.get_measurements()] == [0.6, 0.1]
    assert len({group.tracking_uid for group in (upper, lower, heart)}) == 3
    whole_image = content.get_image_measurement_groups()[0]
    assert [each.name.value for each in whole_image.get_measurements()] == ["score", "threshold"]
    assert errors_in(path) == []
    run("dsrdump", path)


def test_the_capture_outlines_a_finding_and_does_not_paint_over_it():
    picture = np.full((500, 400), 90, np.uint8)
    pixels = parsed(capture.build(Report(HEADER, FOUND), picture).payload).pixel_array
    assert abs(pixels[210:490, 90:310].astype(int) - 90).max() <= 8
    for edge in (81, 319):
        assert pixels[300, edge].tolist() == pytest.approx([255, 197, 61], abs=45)


@pytest.mark.integration
def test_the_presentation_state_shows_the_image_as_it_is_with_a_layer_for_each_finding(tmp_path):
    source = get_testdata_file("RG1_UNCR.dcm")
    original = pydicom.dcmread(source, stop_before_pixels=True)
    path = saved(presentation_state.build(Report(header_of(original), FOUND), original), tmp_path)
    state = pydicom.dcmread(path)
    assert [layer.GraphicLayer for layer in state.GraphicLayerSequence] == ["OPACITY", "CARDIOMEGALY", "NOTICE"]
    corner = state.GraphicAnnotationSequence[0].GraphicObjectSequence[0].GraphicData[:2]
    assert corner == pytest.approx([0.1 * original.Columns, 0.2 * original.Rows])
    assert errors_in(path) == []
    run("dcmp2pgm", "-p", path, source, tmp_path / "through.pgm")
    run("dcmp2pgm", source, tmp_path / "plain.pgm")
    assert (tmp_path / "through.pgm").read_bytes() == (tmp_path / "plain.pgm").read_bytes()


@pytest.mark.integration
def test_a_presentation_state_adds_no_fault_to_any_real_header_and_can_be_withdrawn(tmp_path):
    for source in shared("dicom").glob("*/*.dcm"):
        original = pydicom.dcmread(source, force=True, stop_before_pixels=True)
        report = Report(header_of(original), FOUND)
        if presentation_state.applies_to(report) and report.header.modality in ("CR", "DX"):
            ours = errors_in(saved(presentation_state.build(report, original), tmp_path))
            theirs = errors_in(source)  # what is copied keeps the faults that it had
            assert [line for line in ours if line not in theirs and report.header.sop_instance_uid not in line] == []
    withdrawal = saved(presentation_state.build(Report(HEADER, FOUND, "earlier"), None), tmp_path)
    assert errors_in(withdrawal) == []
    (notice,) = pydicom.dcmread(withdrawal).GraphicAnnotationSequence
    assert notice.TextObjectSequence[0].UnformattedTextValue.startswith("WITHDRAWN")


@pytest.mark.parametrize("offset", ["", "-0500"])
def test_a_time_zone_is_stated_only_if_the_image_states_one(offset):
    document = parsed(sr.measurement_report(Report(header(utc_offset=offset), FOUND)).payload)
    assert document.get("TimezoneOffsetFromUTC", "") == offset


def test_a_conditional_reference_searches_for_exactly_this_patient():
    settings = {"name": "f", "kind": "fhir", "url": "http://127.0.0.1/fhir", "patient_reference": "conditional"}
    with pytest.raises(ConfigError, match="patient_id_system"):
        configuration(destinations=[settings])
    destination = configuration(destinations=[settings | {"patient_id_system": "urn:oid:1.2"}]).destinations[0]
    payload = fhir.build(Report(header(patient_id="7,8|&_id=$"), FOUND), destination).payload
    Bundle.model_validate_json(payload)
    (reference,) = {entry["resource"]["subject"]["reference"] for entry in json.loads(payload)["entry"]}
    assert parse_qs(reference.removeprefix("Patient?")) == {"identifier": [r"urn:oid:1.2|7\,8\|&_id=\$"]}
