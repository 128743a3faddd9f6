"""Resends, corrections, the study rule and routing, on both databases."""

import json
from dataclasses import replace

import hl7
import pytest

from cxr_daemon.store import images, schema, worklist
from tests.support.bench import FLAGGED, NOT_ANALYSED, NOT_FLAGGED, configuration, header, sibling
from tests.support.images import parsed
from tests.support.site import dicom, mllp


def told(bench, name="ris"):
    found = [hl7.parse(payload.decode()) for payload in bench.messages(name)]
    assert len({message["MSH.F10"] for message in found}) == len(found)
    return [(message["PID.F3"], message["OBR.F18"], message["OBX3.F5"]) for message in found]


def states(bench):
    return [state for *_, state in told(bench)]


def test_a_message_goes_out_only_when_the_study_rises(bench):
    first = header()
    for verdict in (NOT_ANALYSED, NOT_ANALYSED, NOT_FLAGGED, NOT_ANALYSED, FLAGGED, NOT_FLAGGED, FLAGGED):
        image = bench.result(sibling(first), verdict)
    assert states(bench) == ["not_analysed", "not_flagged", "flagged"]
    assert len(bench.messages("pacs")) == 4
    assert worklist.study(bench.database, image.study_id).state == "flagged"


def test_a_resend_gives_no_second_result(bench):
    first = header(issuer="")
    bench.result(first, FLAGGED)
    assert bench.result(first, FLAGGED) is None
    assert bench.result(replace(first, issuer="PACS", patient_name="EXAMPLE^ERIKA^^"), FLAGGED) is None
    assert (bench.count(schema.images), bench.count(schema.outbox)) == (1, 2)


def test_another_picture_under_the_same_uid_is_another_image(bench):
    first = header()
    bench.result(first, FLAGGED)
    bench.result(replace(first, patient_id="OTHER"), NOT_FLAGGED, picture=2)
    assert states(bench) == ["flagged", "not_flagged"]


@pytest.mark.parametrize("change", [{"patient_id": "RIGHT"}, {"accession": "RIGHT"}, {"study_uid": "1.2.3"}])
def test_a_correction_withdraws_the_wrong_result(bench, change):
    wrong = header()
    right, first = replace(wrong, **change), bench.result(wrong, FLAGGED)
    bench.result(right, FLAGGED)
    before, after = (wrong.patient_id, wrong.accession), (right.patient_id, right.accession)
    assert told(bench) == [(*before, "flagged"), (*before, "withdrawn"), (*after, "flagged")]
    documents = [parsed(payload) for payload in bench.messages("pacs")]
    assert [(each.PatientID, "PredecessorDocumentsSequence" in each) for each in documents] == [
        (before[0], False),
        (before[0], True),
        (after[0], False),
    ]
    assert images.get(bench.database, first.id).withdrawn
    assert [row.header["study_uid"] for row in worklist.page(bench.database, worklist.Filter(), None, 9)[0]] == [
        right.study_uid
    ]


def test_a_correction_can_be_corrected_back(bench):
    first = header(patient_id="A")
    for patient in "ABA":
        bench.result(replace(first, patient_id=patient), FLAGGED)
    assert [f"{patient} {state}" for patient, _, state in told(bench)] == [
        "A flagged",
        "A withdrawn",
        "B flagged",
        "B withdrawn",
        "A flagged",
    ]


def test_a_corrected_name_replaces_the_message(bench):
    first = header(patient_name="Trauma^Unknown")
    bench.result(first, FLAGGED)
    bench.result(replace(first, patient_name="Real^Name"), FLAGGED)
    assert states(bench) == ["flagged", "flagged"]
    assert b"Real^Name" in bench.messages("ris")[1]


@pytest.mark.parametrize(("other", "expected"), [(FLAGGED, []), (NOT_FLAGGED, ["withdrawn", "not_flagged"])])
def test_what_is_left_of_a_study_decides_it(bench, other, expected):
    first = header()
    bench.result(first, FLAGGED)
    bench.result(sibling(first), other)
    bench.result(replace(first, patient_id="RIGHT"), FLAGGED)
    assert states(bench) == ["flagged", *expected, "flagged"]


def test_routing_by_caller_and_outcome(bench):
    bench.config = configuration(
        destinations=[
            mllp(1, name="north", callers=["ROOM1"]),
            mllp(1, name="flags", outcomes=["flagged"]),
            dicom(1, callers=["PACS"]),
        ]
    )
    bench.result(header(patient_id="1"), NOT_FLAGGED, caller="ROOM1")
    bench.result(header(patient_id="2"), FLAGGED)
    assert [[patient for patient, *_ in told(bench, name)] for name in ("north", "flags")] == [["1"], ["2"]]
    assert [parsed(payload).PatientID for payload in bench.messages("pacs")] == ["2"]


def test_shadow_mode_records_and_sends_nothing(bench):
    bench.config, first = configuration(shadow=True), header()
    assert bench.result(first, FLAGGED).verdict == FLAGGED
    bench.result(replace(first, patient_id="RIGHT"), FLAGGED)
    assert bench.count(schema.outbox) == 0


def test_fhir_updates_one_report_for_a_study(bench):
    bench.config, first = (
        configuration(destinations=[{"name": "f", "kind": "fhir", "url": "http://127.0.0.1"}]),
        header(),
    )
    bench.result(first, NOT_FLAGGED)
    bench.result(sibling(first), FLAGGED)
    earlier, later = ([entry["request"] for entry in json.loads(payload)["entry"]] for payload in bench.messages("f"))
    assert earlier == later


def test_analysing_again_can_raise_but_not_clear(bench):
    first = header()
    for verdict in (NOT_FLAGGED, FLAGGED, NOT_FLAGGED):
        bench.result(first, verdict, repeat=True)
    assert states(bench) == ["not_flagged", "flagged"]
    assert len(bench.messages("pacs")) == 3
