import json
import re
from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
from fhir.resources.R4B.bundle import Bundle

from cxr_daemon import reporting
from cxr_daemon.domain.records import Report
from cxr_daemon.intake.header import header_of
from cxr_daemon.reporting import sr
from tests.support.bench import FLAGGED, NOT_ANALYSED, NOT_FLAGGED, configuration, header
from tests.support.images import chest_pixels, parsed
from tests.support.needs import run, shared
from tests.support.site import dicom

ALL = configuration(destinations=[dicom(1, documents=["sr", "basic_text_sr", "secondary_capture"])]).destinations[0]
FHIR = configuration(destinations=[{"name": "f", "kind": "fhir", "url": "http://127.0.0.1/fhir"}]).destinations[0]
PICTURE = (chest_pixels() >> 4).astype(np.uint8)


def errors_in(path):
    return [line for line in run("dciodvfy", path, check=False).stderr.splitlines() if line.startswith("Error")]


@pytest.mark.parametrize(("verdict", "withdraws"), [(FLAGGED, None), (NOT_FLAGGED, None), (FLAGGED, "earlier")])
@pytest.mark.integration
def test_every_document_conforms(tmp_path, verdict, withdraws):
    source = header(patient_name="Müller|O&Neil^Zoë~A")
    for message in reporting.messages(
        Report(source, verdict, withdraws), ALL, reporting.Original(None if withdraws else PICTURE)
    ):
        (path := tmp_path / message.format).write_bytes(message.payload)
        assert errors_in(path) == []
        document = parsed(message.payload)
        assert (document.StudyInstanceUID, document.PatientName) == (source.study_uid, source.patient_name)
        assert document.SeriesInstanceUID != source.series_uid
        assert document.SOPInstanceUID == message.id
        if document.Modality == "SR":
            text = run("dsrdump", "+Pl", "+Pu", path).stdout
            assert source.sop_instance_uid in text
            assert "not a diagnosis" in text
            assert not re.search(r"\bnormal\b", text, re.I)


def test_the_measurement_report_reads_back(tmp_path):
    source = header()
    (tmp_path / "sr").write_bytes(sr.measurement_report(Report(source, FLAGGED)).payload)
    document = highdicom.sr.srread(tmp_path / "sr")
    (group,) = document.content.get_image_measurement_groups()
    assert {each.name.value: each.value for each in group.get_measurements()} == {
        "score": 0.9,
        "threshold": 0.5,
        "111012": 80,
    }
    assert [each.value.value for each in group.get_qualitative_evaluations()] == ["flagged", "882784691000119100"]
    assert group.source_images[0].referenced_sop_instance_uid == source.sop_instance_uid
    assert document.get_evidence()[0][:3] == (source.study_uid, source.series_uid, source.sop_instance_uid)
    assert (document.CompletionFlag, document.VerificationFlag) == ("COMPLETE", "UNVERIFIED")


def test_the_device_uid_follows_the_model():
    documents = [
        parsed(sr.measurement_report(Report(header(), replace(FLAGGED, model=model))).payload)
        for model in ("m/1", "m/1", "m/2")
    ]
    first, same, other = (document.ContributingEquipmentSequence[0].DeviceUID for document in documents)
    assert first == same != other


def test_a_withdrawal_names_what_it_replaces():
    first = Report(header(), FLAGGED)
    second = parsed(sr.measurement_report(Report(first.header, FLAGGED, first.id)).payload)
    replaced = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
    assert replaced.ReferencedSOPInstanceUID == sr.measurement_report(first).id != second.SOPInstanceUID


def test_every_real_header_gives_documents_with_its_name():
    for path in shared("dicom").glob("*/*.dcm"):
        source = pydicom.dcmread(path, force=True, stop_before_pixels=True)
        for message in reporting.messages(Report(header_of(source), FLAGGED), ALL):
            assert parsed(message.payload).PatientName == str(source.get("PatientName", "")), path


def test_the_capture_of_a_flag_without_findings_rings_its_evidence():
    spot = np.zeros((8, 8), np.uint8)
    spot[2, 2] = 255
    pixels = parsed(
        reporting.messages(Report(header(), replace(FLAGGED, activation=spot)), ALL, reporting.Original(PICTURE))[
            2
        ].payload
    ).pixel_array
    tint = np.ptp(pixels, axis=2)
    assert tint[266, 150:250].any() and tint[266, 250:350].any() and not tint[250:280, 235:265].any()
    assert not tint[450:850].any()
    assert pixels[860:].any()


@pytest.mark.parametrize(
    ("verdict", "withdraws"), [(FLAGGED, None), (NOT_FLAGGED, None), (NOT_ANALYSED, None), (FLAGGED, "earlier")]
)
@pytest.mark.parametrize("fields", [{}, {"patient_id": "", "patient_name": "", "accession": "", "study_date": ""}])
def test_fhir_is_valid(verdict, withdraws, fields):
    (message,) = reporting.messages(Report(header(**fields), verdict, withdraws), FHIR)
    *observations, report = (entry.resource for entry in Bundle.model_validate_json(message.payload).entry)
    assert report.status == ("entered-in-error" if withdraws else "preliminary")
    assert [result.reference for result in report.result] == [f"Observation/{each.id}" for each in observations]
    assert bool(observations[0].interpretation) == (verdict is FLAGGED and not withdraws)
    assert {entry["request"]["method"] for entry in json.loads(message.payload)["entry"]} == {"PUT"}
