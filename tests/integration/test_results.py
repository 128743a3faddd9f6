"""Resends, corrections, the study rule and routing, on both databases."""

import json
from dataclasses import replace

import hl7
import pytest

from cxr_daemon.domain.findings import Finding, FindingName, Region, Side, Zone
from cxr_daemon.domain.orders import Purpose
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.store import conflicts, images, labels, opinions, orders, removal, schema, studies, worklist
from cxr_daemon.workflow import withdrawals
from cxr_daemon.workflow.priors import attach_prior
from tests.support.bench import FLAGGED, NOT_ANALYSED, NOT_FLAGGED, configuration, header, sibling
from tests.support.images import parsed
from tests.support.site import dicom, mllp


def told(bench, name="ris"):
    found = [hl7.parse(payload.decode()) for payload in bench.messages(name)]
    assert len({message["MSH.F10"] for message in found}) == len(found)
    return [(message["PID.F3"], message["OBR.F18"], message["OBX3.F5"]) for message in found]


def send(bench, *arguments, **options):
    """Settle an image while every receiver is up."""
    image = bench.result(*arguments, **options)
    bench.deliver_all()
    return image


def listed(bench, search=""):
    return worklist.page(bench.database, worklist.Filter(search), None, 9).entries


def with_findings(*flagged, side=Side.RIGHT):
    region = Region((0.1, 0.2, 0.3, 0.4), (0.2, 0.3), side, Zone.UPPER)
    findings = [Finding(name, 0.8, 0.5, True, (region,)) for name in flagged]
    findings += [Finding(name, 0.1, 0.5, False) for name in FindingName if name not in flagged]
    return replace(FLAGGED, findings=tuple(findings), threshold_rule="AP")


def states(bench):
    return [state for *_, state in told(bench)]


def test_a_message_goes_out_only_when_the_study_rises(bench):
    first = header()
    for verdict in (NOT_ANALYSED, NOT_ANALYSED, NOT_FLAGGED, NOT_ANALYSED, FLAGGED, NOT_FLAGGED, FLAGGED):
        image = send(bench, sibling(first), verdict)
    assert states(bench) == ["not_analysed", "not_flagged", "flagged"]
    assert len(bench.messages("pacs")) == 4
    assert studies.get(bench.database, image.study_id).state == "flagged"


def test_a_resend_gives_no_second_result(bench):
    first = header(issuer="")
    send(bench, first, FLAGGED)
    assert send(bench, first, FLAGGED) is None
    assert send(bench, replace(first, issuer="PACS", patient_name="EXAMPLE^ERIKA^^"), FLAGGED) is None
    assert (bench.count(schema.images), bench.count(schema.outbox)) == (1, 2)


def test_another_picture_under_the_same_uid_is_another_image(bench):
    first = header()
    send(bench, first, FLAGGED)
    send(bench, replace(first, patient_id="OTHER"), NOT_FLAGGED, picture=2)
    assert states(bench) == ["flagged", "not_flagged"]


@pytest.mark.parametrize("change", [{"patient_id": "RIGHT"}, {"accession": "RIGHT"}, {"issuer": "SOUTH"}])
def test_a_correction_withdraws_the_wrong_result(bench, change):
    wrong = header(issuer="NORTH")
    right, first = replace(wrong, **change), send(bench, wrong, FLAGGED)
    send(bench, right, FLAGGED)
    before, after = (wrong.patient_id, wrong.accession), (right.patient_id, right.accession)
    assert told(bench) == [(*before, "flagged"), (*before, "withdrawn"), (*after, "flagged")]
    documents = [parsed(payload) for payload in bench.messages("pacs")]
    assert [(each.PatientID, "PredecessorDocumentsSequence" in each) for each in documents] == [
        (before[0], False),
        (before[0], True),
        (after[0], False),
    ]
    assert [(each.id, each.withdrawn) for each in images.of_study(bench.database, first.study_id)] == [(first.id, True)]
    assert [(each.image.id, each.image.header) for each in listed(bench)] == [(first.id, right)]


def test_a_new_study_uid_keeps_the_order_flagged(bench):
    first = header()
    send(bench, first, FLAGGED)
    send(bench, replace(first, study_uid="1.2.3"), FLAGGED)
    assert states(bench) == ["flagged", "flagged"]
    assert [parsed(each).StudyInstanceUID for each in bench.messages("pacs")] == [first.study_uid] * 2 + ["1.2.3"]


@pytest.mark.parametrize("change", [{"patient_id": "RIGHT"}, {"study_uid": "1.2.3"}, {"patient_name": "Other^Name"}])
def test_what_was_never_sent_is_cancelled(bench, change):
    wrong = header()
    right = replace(wrong, **change)
    bench.result(wrong, FLAGGED)
    bench.result(right, FLAGGED)
    assert told(bench) == [(right.patient_id, right.accession, "flagged")]
    (document,) = map(parsed, bench.messages("pacs"))
    assert (document.StudyInstanceUID, document.PatientName) == (right.study_uid, right.patient_name)


def test_a_correction_with_an_ineligible_header_withdraws(bench):
    wrong = header()
    send(bench, wrong, FLAGGED)
    send(bench, replace(wrong, patient_id="RIGHT"), Verdict(Outcome.IGNORED, "the body part is ribs", "body_part"))
    assert [(patient, state) for patient, _, state in told(bench)] == [
        (wrong.patient_id, "flagged"),
        (wrong.patient_id, "withdrawn"),
    ]
    assert len(list(bench.spool.root.rglob("*.dcm"))) == 1


def test_a_correction_that_cannot_be_decoded_withdraws(bench):
    wrong = header()
    send(bench, wrong, FLAGGED)
    send(bench, replace(wrong, patient_id="RIGHT"), NOT_ANALYSED, picture=0)
    assert states(bench) == ["flagged", "withdrawn", "not_analysed"]


def test_a_renamed_destination_gets_the_withdrawal(bench):
    wrong = header()
    send(bench, wrong, FLAGGED)
    bench.config = configuration(destinations=[dicom(1, name="archive"), mllp(1, name="new-ris")])
    send(bench, replace(wrong, patient_id="RIGHT"), FLAGGED)
    assert [state for *_, state in told(bench, "new-ris")] == ["flagged", "withdrawn", "flagged"]
    assert len(bench.messages("archive")) == 3


def test_a_correction_keeps_the_opinions(bench):
    first = send(bench, header(), FLAGGED)
    bench.judge(first, "normal", user="ada")
    bench.judge(first, "covid19", user="bob")
    right = send(bench, replace(first.header, patient_id="RIGHT"), FLAGGED)
    found = opinions.on_images(bench.database, [right.id])
    assert [(each.user_name, each.result_id) for each in found] == [("ada", right.result_id), ("bob", right.result_id)]
    assert len(labels.judged_images(bench.database, 0, labelled=True)) == 1


@pytest.mark.parametrize(("wrong", "last"), [("A", "B flagged"), ("B", "A flagged")])
def test_an_identity_that_comes_back_waits_for_a_person(bench, wrong, last):
    first = header()
    for patient in "ABA":
        send(bench, replace(first, patient_id=patient), FLAGGED)
    assert [f"{patient} {state}" for patient, _, state in told(bench)] == ["A flagged", "A withdrawn", "B flagged"]
    (conflict,) = conflicts.newest_open(bench.database, 9)
    parties = {party.patient_id: party for party in (conflict.earlier, conflict.later)}
    assert [conflicts.of_study(bench.database, parties[each].study_id) for each in "AB"] == [[conflict]] * 2

    withdrawals.withdraw(bench.messenger, [parties[wrong].image_id])
    bench.deliver_all()
    assert send(bench, replace(first, patient_id=wrong), FLAGGED) is None
    assert [f"{patient} {state}" for patient, _, state in told(bench)][-1] == last
    assert conflicts.count_open(bench.database) == 0


def test_one_picture_under_two_patients_is_a_conflict_until_one_is_withdrawn(bench):
    first = send(bench, header(), FLAGGED, picture=7)
    send(bench, header(patient_id=first.header.patient_id), FLAGGED, picture=8)
    second = send(bench, header(), FLAGGED, picture=7)
    (conflict,) = conflicts.newest_open(bench.database, 9)
    assert (conflict.earlier.image_id, conflict.later.image_id) == (first.id, second.id)
    withdrawals.withdraw(bench.messenger, [first.id])
    bench.deliver_all()
    assert conflicts.count_open(bench.database) == 0
    withdrawals.undo(bench.messenger, [first.id])
    assert states(bench) == ["flagged"] * 3 + ["withdrawn", "flagged"]
    assert conflicts.count_open(bench.database) == 1


def test_a_corrected_name_reaches_the_ris_from_a_study_with_two_flagged_images(bench):
    first = header(patient_name="Trauma^Unknown")
    second = sibling(first)
    for each in (first, second):
        send(bench, each, FLAGGED)
    send(bench, replace(second, patient_name="Real^Name"), FLAGGED)
    send(bench, first, FLAGGED)
    send(bench, sibling(first), FLAGGED)
    assert [b"Real^Name" in message for message in bench.messages("ris")] == [False, True]
    assert (len(listed(bench, "real")), len(listed(bench, "trauma"))) == (1, 0)


def test_a_name_that_is_filled_in_later_is_shown(bench):
    first = header(patient_name="")
    send(bench, first, FLAGGED)
    assert send(bench, replace(first, patient_name="Late^Lena"), FLAGGED) is None
    assert [each.order.details.patient_name for each in listed(bench, "lena")] == ["Late^Lena"]


def test_two_studies_of_one_order_share_one_word(bench):
    first = header()
    send(bench, first, FLAGGED)
    send(bench, replace(sibling(first), study_uid="1.2.3"), NOT_FLAGGED)
    assert states(bench) == ["flagged"]
    with bench.database.read() as connection:
        assert len(orders.with_accession(connection, first.accession)) == 1


def test_findings_are_stored_and_a_new_one_is_news(bench):
    first = send(bench, header(), with_findings(FindingName.OPACITY))
    assert first.verdict == with_findings(FindingName.OPACITY)
    send(bench, sibling(first.header), with_findings(FindingName.OPACITY))
    worklist.mark(bench.database, first.study_id, first.id, True)
    send(bench, sibling(first.header), with_findings(FindingName.EFFUSION))
    _, news = bench.messages("ris")
    assert b"lung opacity" in news
    assert b"pleural effusion" in news.partition(b"Abnormality score")[0]
    assert not studies.get(bench.database, first.study_id).is_read


def test_a_prior_is_silent_until_it_arrives_live(bench):
    silent = send(bench, header(), FLAGGED, purpose=Purpose.PRIOR)
    assert (silent.verdict, bench.count(schema.outbox), listed(bench)) == (FLAGGED, 0, [])
    assert send(bench, silent.header, FLAGGED).id == silent.id
    assert send(bench, replace(silent.header, patient_id="OTHER"), FLAGGED, purpose=Purpose.PRIOR) is None
    assert (states(bench), len(listed(bench))) == (["flagged"], 1)


def test_a_comparison_with_a_prior_is_told_once_and_only_for_one_patient(bench):
    flagged = send(bench, header(), with_findings(FindingName.OPACITY))
    own, other = (
        send(bench, header(patient_id=patient, study_date="20200101"), with_findings(), purpose=Purpose.PRIOR)
        for patient in (flagged.header.patient_id, "OTHER")
    )
    assert not attach_prior(bench.messenger, flagged.id, other.id)
    for _ in range(2):
        assert attach_prior(bench.messenger, flagged.id, own.id)
    assert (states(bench), len(bench.messages("pacs"))) == (["flagged"] * 2, 1)
    assert images.get(bench.database, flagged.id).prior.findings[FindingName.OPACITY] is False


def compared(bench, earlier_side):
    """Flag a right effusion, and compare it with a prior that has one too."""
    flagged = send(bench, header(), with_findings(FindingName.EFFUSION))
    old = header(patient_id=flagged.header.patient_id, study_date="20200101")
    prior = send(bench, old, with_findings(FindingName.EFFUSION, side=earlier_side), purpose=Purpose.PRIOR)
    assert attach_prior(bench.messenger, flagged.id, prior.id)
    bench.deliver_all()
    return flagged, prior


@pytest.mark.parametrize(
    ("earlier_side", "words"),
    [(Side.LEFT, b"is new on the right."), (Side.RIGHT, b"was there before."), (None, b"was there before.")],
)
def test_a_finding_on_the_other_side_than_the_priors_is_new(bench, earlier_side, words):
    compared(bench, earlier_side)
    assert b"pleural effusion " + words in bench.messages("ris")[-1]


@pytest.mark.parametrize("way", ["rejected", "corrected"])
def test_a_comparison_is_taken_back_if_the_prior_was_another_patients(bench, way):
    flagged, prior = compared(bench, Side.RIGHT)
    if way == "rejected":
        withdrawals.reject(bench.messenger, [prior.header.sop_instance_uid])
    else:
        send(bench, replace(prior.header, patient_id="OTHER", accession="OTHER1"), prior.verdict, purpose=Purpose.PRIOR)
    assert images.get(bench.database, flagged.id).prior is None
    assert states(bench) == ["flagged"] * 3
    assert b"Compared" not in bench.messages("ris")[-1]


@pytest.mark.parametrize("way", ["reanalysis", "retake"])
def test_a_finding_that_changes_sides_is_told_again(bench, way):
    first = send(bench, header(), with_findings(FindingName.PNEUMOTHORAX))
    left = with_findings(FindingName.PNEUMOTHORAX, side=Side.LEFT)
    if way == "reanalysis":
        bench.reanalyse(first, left)
    else:
        send(bench, sibling(first.header), replace(left, score=0.8))
        withdrawals.reject(bench.messenger, [first.header.sop_instance_uid])
    assert states(bench) == ["flagged"] * 2
    assert b"pneumothorax (left upper zone)" in bench.messages("ris")[-1]


@pytest.mark.parametrize("way", ["reanalysis", "second image"])
def test_a_finding_on_a_further_side_makes_a_study_unread(bench, way):
    right = with_findings(FindingName.PNEUMOTHORAX)
    first = send(bench, header(), right)
    worklist.mark(bench.database, first.study_id, first.id, True)
    for verdict, is_read in ((right, True), (with_findings(FindingName.PNEUMOTHORAX, side=Side.LEFT), False)):
        if way == "reanalysis":
            bench.reanalyse(first, verdict)
        else:
            send(bench, sibling(first.header), replace(verdict, score=0.8))
        assert studies.get(bench.database, first.study_id).is_read == is_read


def test_a_study_that_was_stored_without_its_sides_stays_read(bench):
    first = send(bench, header(), with_findings(FindingName.PNEUMOTHORAX))
    bench.database.change(schema.studies.update().values(findings=["pneumothorax"], is_read=True))
    send(bench, sibling(first.header), NOT_FLAGGED)
    assert studies.get(bench.database, first.study_id).is_read


@pytest.mark.parametrize(
    ("days", "was_delivered", "priorities"), [(2, True, ["A", "A"]), (4, True, ["A", ""]), (4, False, ["A"])]
)
def test_what_is_left_of_an_old_flag_does_not_raise_the_priority_again(bench, days, was_delivered, priorities):
    first = bench.result(header(), with_findings(FindingName.OPACITY))
    bench.result(sibling(first.header), replace(with_findings(), score=0.8))
    if was_delivered:
        bench.deliver_all()
    bench.age(days)
    withdrawals.reject(bench.messenger, [first.header.sop_instance_uid])
    assert set(states(bench)) == {"flagged"}
    assert b"suspected COVID-19 pneumonia." in bench.messages("ris")[-1]
    assert [hl7.parse(each.decode())["TQ1.F9"] for each in bench.messages("ris")] == priorities


@pytest.mark.parametrize("way", ["reanalysis", "resend"])
def test_a_new_result_withdraws_the_documents_of_the_one_that_it_replaces(bench, way):
    first = send(bench, header(), NOT_FLAGGED)
    if way == "reanalysis":
        bench.reanalyse(first, FLAGGED)
    else:
        bench.result(first.header, FLAGGED)
    _, withdrawal, flag = bench.messages("pacs")
    assert parsed(bench.messages("pacs")[0]).SOPInstanceUID.encode() in withdrawal
    assert b"WITHDRAWN: disregard the earlier automatic result. Its image was analysed again" in withdrawal
    assert b"FLAGGED: suspected" in flag
    assert states(bench) == ["not_flagged", "flagged"]


def test_the_reanalysis_of_an_old_study_leaves_its_documents_alone(bench):
    first = send(bench, header(), NOT_FLAGGED)
    bench.age(220)
    bench.reanalyse(first, FLAGGED)
    assert bench.count(schema.outbox) == 2


def test_the_reanalysis_of_an_old_flag_is_not_sent_though_its_findings_differ(bench):
    first = send(bench, header(), with_findings(FindingName.OPACITY))
    bench.age(220)
    assert bench.reanalyse(first, with_findings(FindingName.EFFUSION)).verdict == first.verdict
    assert (states(bench), bench.count(schema.results)) == (["flagged"], 2)


def test_an_erased_patient_leaves_no_message_in_the_study_that_their_image_was_taken_from(bench):
    wrong = header()
    send(bench, wrong, FLAGGED)
    send(bench, replace(wrong, patient_id="RIGHT", accession="RIGHT1"), FLAGGED)
    removal.erase_patient(bench.database, bench.spool, "RIGHT")
    assert bench.messages("pacs")[0] == b""


def test_a_corrected_name_replaces_the_message(bench):
    first = header(patient_name="Trauma^Unknown")
    send(bench, first, FLAGGED)
    send(bench, replace(first, patient_name="Real^Name"), FLAGGED)
    assert states(bench) == ["flagged", "flagged"]
    assert b"Real^Name" in bench.messages("ris")[1]


@pytest.mark.parametrize(("other", "expected"), [(FLAGGED, []), (NOT_FLAGGED, ["withdrawn", "not_flagged"])])
def test_what_is_left_of_a_study_decides_it(bench, other, expected):
    first = header()
    send(bench, first, FLAGGED)
    send(bench, sibling(first), other)
    send(bench, replace(first, patient_id="RIGHT"), FLAGGED)
    assert states(bench) == ["flagged", *expected, "flagged"]


def test_routing_by_caller_and_outcome(bench):
    bench.config = configuration(
        destinations=[
            mllp(1, name="north", callers=["ROOM1"]),
            mllp(1, name="flags", outcomes=["flagged"]),
            dicom(1, callers=["PACS"]),
        ]
    )
    send(bench, header(patient_id="1"), NOT_FLAGGED, caller="ROOM1")
    send(bench, header(patient_id="2"), FLAGGED)
    assert [[patient for patient, *_ in told(bench, name)] for name in ("north", "flags")] == [["1"], ["2"]]
    assert [parsed(payload).PatientID for payload in bench.messages("pacs")] == ["2"]


def test_shadow_mode_records_and_sends_nothing(bench):
    bench.config, first = configuration(shadow=True), header()
    assert send(bench, first, FLAGGED).verdict == FLAGGED
    send(bench, replace(first, patient_id="RIGHT"), FLAGGED)
    assert bench.count(schema.outbox) == 0


def test_fhir_updates_one_report_for_a_study(bench):
    bench.config, first = (
        configuration(destinations=[{"name": "f", "kind": "fhir", "url": "http://127.0.0.1"}]),
        header(),
    )
    send(bench, first, NOT_FLAGGED)
    send(bench, sibling(first), FLAGGED)
    earlier, later = ([entry["request"] for entry in json.loads(payload)["entry"]] for payload in bench.messages("f"))
    assert earlier == later


def test_analysing_again_can_raise_but_not_clear(bench):
    first = send(bench, header(), NOT_FLAGGED)
    for verdict in (FLAGGED, NOT_FLAGGED):
        assert bench.reanalyse(first, verdict).outcome == "flagged"
    assert states(bench) == ["not_flagged", "flagged"]
    assert (bench.count(schema.images), bench.count(schema.results)) == (1, 3)


def test_an_old_study_from_shadow_mode_is_not_announced_later(bench):
    live, bench.config = bench.config, configuration(shadow=True)
    old = send(bench, header(study_date="20200101"), FLAGGED)
    bench.config = live
    bench.reanalyse(old, FLAGGED)
    send(bench, replace(old.header, patient_id="RIGHT"), FLAGGED)
    assert bench.count(schema.outbox) == 0
