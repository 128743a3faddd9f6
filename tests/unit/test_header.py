from datetime import date, timedelta

import pytest
from pydicom import uid

from cxr_daemon.config.eligibility import Eligibility
from cxr_daemon.intake.eligibility import screen, screen_date
from cxr_daemon.intake.header import header_of
from tests.support.bench import header
from tests.support.images import image

CAPTURE = uid.SecondaryCaptureImageStorage


@pytest.mark.parametrize(
    ("attributes", "field", "value"),
    [
        ({"PatientSex": "U"}, "sex", ""),
        ({"PatientSex": "female"}, "sex", "F"),
        ({"PatientBirthDate": "00000000"}, "birth_date", ""),
        ({"PatientBirthDate": "19990231"}, "birth_date", ""),
        ({"PatientBirthDate": "1960.02.03"}, "birth_date", "19600203"),
        ({"StudyTime": "10:11:12"}, "study_time", "101112"),
        ({"StudyTime": "99"}, "study_time", ""),
        ({"PatientAge": "62"}, "age", 62),
        ({"PatientAge": "006M"}, "age", 0.5),
        ({"PatientAge": "000Y"}, "age", None),
        ({"PatientID": "A\\B"}, "patient_id", "A\\B"),
        ({"AccessionNumber": " A\r\0B "}, "accession", "A  B"),
    ],
)
def test_values_are_cleaned(attributes, field, value):
    assert getattr(header_of(image(**attributes)), field) == value


def test_an_absent_study_uid_is_made_the_same_each_time():
    dataset = image(StudyInstanceUID=None)
    assert uid.UID(header_of(dataset).study_uid).is_valid
    assert header_of(dataset) == header_of(dataset)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({}, None),
        *(({"body_part": part}, None) for part in ("CHEST", "THORAX", "Tórax", "CHESTABDOMEN", "Chest/Ribs", "XYZ")),
        *(({"body_part": part}, "body_part") for part in ("HIP", "TSPINE", "Thoracic spine", "Knie links")),
        *(({"view": view}, "view") for view in ("LL", "LATERAL", "left lateral", "RAO")),
        ({"series_description": "Chest LAT"}, "view"),
        ({"series_description": "Thorax p.a. + lat."}, None),
        ({"series_description": "Chest LAT", "view": "PA"}, None),
        ({"study_description": "Chest PA and lateral"}, None),
        ({"study_description": "QA phantom"}, "description"),
        ({"sop_class_uid": CAPTURE, "modality": "OT"}, None),
        ({"sop_class_uid": CAPTURE, "modality": ""}, None),
        ({"sop_class_uid": CAPTURE, "modality": "XA"}, "modality"),
        ({"sop_class_uid": CAPTURE, "manufacturer": "cxr-daemon"}, "own_output"),
        ({"sop_class_uid": uid.CTImageStorage}, "sop_class"),
        ({"sop_class_uid": uid.DigitalXRayImageStorageForProcessing}, "for_processing"),
        ({"intent": "FOR PROCESSING"}, "for_processing"),
    ],
)
def test_default_rules(fields, reason):
    verdict = screen(header(**fields), Eligibility())
    assert (verdict and verdict.reason_code) == reason


@pytest.mark.parametrize(("age", "ignored"), [(None, False), (17.9, True), (18, False), (90.5, False), (91, True)])
def test_age_limits(age, ignored):
    assert bool(screen(header(age=age), Eligibility(min_age=18, max_age=90))) == ignored


def test_old_studies_and_priors():
    today, old = (f"{date.today() - timedelta(days):%Y%m%d}" for days in (0, 30))
    assert screen_date(header(study_date=old), Eligibility(max_study_age_days=7)).reason_code == "old_study"
    assert screen_date(header(study_date=old), Eligibility(), latest_study_date=lambda: today).reason_code == "prior"
    assert screen_date(header(study_date=old), Eligibility(), latest_study_date=lambda: old) is None
    assert screen_date(header(study_date=""), Eligibility(max_study_age_days=7), lambda: today) is None
