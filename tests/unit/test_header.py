import io
import struct
import tracemalloc
from datetime import date, timedelta

import pytest
from pydicom import uid

from cxr_daemon.config.eligibility import Eligibility
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.errors import UnusableImage
from cxr_daemon.imaging.dicomfile import read_header
from cxr_daemon.intake.eligibility import reconsider, screen, screen_date
from cxr_daemon.intake.header import doubtful_fields, header_of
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
        ({"series_description": "Chest LAT"}, None),
        ({"series_description": "Tórax frente y perfil"}, None),
        ({"study_description": "Chest with bone suppression", "series_description": "Bone suppression"}, None),
        ({"series_description": "Bone suppression", "is_derived": True}, "derived"),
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


@pytest.mark.parametrize(
    ("fields", "code", "outcome"),
    [
        ({"series_description": "Chest LAT"}, "not_frontal_chest", "ignored"),
        ({"series_description": "Chest LAT", "view": "PA"}, "not_frontal_chest", "not_analysed"),
        ({"series_description": "Tórax frente y perfil"}, "truncated", "not_analysed"),
        ({}, "not_frontal_chest", "not_analysed"),
        ({"is_derived": True}, "colour", "ignored"),
        ({}, "colour", "not_analysed"),
    ],
)
def test_a_hint_in_the_header_counts_once_the_pixels_agree(fields, code, outcome):
    assert reconsider(header(**fields), Verdict(Outcome.NOT_ANALYSED, "why", code), Eligibility()).outcome == outcome


@pytest.mark.parametrize("field", ["sop_class_uid", "modality"])
def test_a_reason_quotes_nothing_of_a_damaged_header(field):
    assert "4711" not in screen(header(**{field: "1.2 UI4711.4711"}), Eligibility()).reason


def element(group, number, value):
    return struct.pack("<HHI", group, number, len(value)) + value


INSTANCE = element(8, 0x18, b"1.2\0")


@pytest.mark.parametrize(
    ("declared", "real", "name", "expected"),
    [
        (b"\\ISO 2022 IR 58", None, b"Ou^Lan=\x1b$)A\xc5\xb7^\x1b$)A\xe1\xb0", "Ou^Lan=欧^岚"),
        (b"\\ISO 2022 IR 58", None, "Ou^Lan=欧^岚".encode("gb2312"), "Ou^Lan=欧^岚"),
        (b"ISO 2022 IR 58", None, b"\x1b$)A\xc5\xb7", "欧"),
        (b"\\ISO 2022 IR 149", None, "Hong=홍^길동".encode("euc_kr"), "Hong=홍^길동"),
        (b"\\ISO 2022 IR 87", None, "Yamada=山田^太郎".encode("iso2022_jp"), "Yamada=山田^太郎"),
        (b"ISO_IR 203", None, "Œuvray^Šárka".encode("iso8859_15"), "Œuvray^Šárka"),
        (b"ISO 2022 IR 100\\ISO 2022 IR 203", None, b"Zo\xeb^\x1b-b\xbcuvray", "Zoë^Œuvray"),
        (b"", "cp1251", "Вьюгина^Юля".encode("cp1251"), "Вьюгина^Юля"),
        (b"ISO_IR 100", "ISO_IR 192", "Müller".encode(), "Müller"),
        (b"", "ISO_IR 100", b"M\xfcller", "Müller"),
        (b"", None, b"M\xfcller", None),
        (b"ISO_IR 999", None, b"M\xfcller", None),
        (b"ISO_IR 192", None, b"M\xfcller", None),
        (b"ISO_IR 100", None, "Łukasz".encode(), None),
        (b"ISO_IR 100", None, "山田".encode("iso2022_jp"), None),
    ],
)
def test_a_name_is_decoded_or_called_doubtful(declared, real, name, expected):
    dataset, _ = read_header(io.BytesIO(element(8, 5, declared) + INSTANCE + element(0x10, 0x10, name)))
    found = header_of(dataset, character_set=real)
    if expected:
        assert (found.patient_name, doubtful_fields(found, dataset)) == (expected, [])
    else:
        assert doubtful_fields(found, dataset) == ["patient_name"]


EMPTY_ITEM = element(0xFFFE, 0xE000, b"")


@pytest.mark.parametrize(
    "build",
    [
        lambda: struct.pack("<HHI", 8, 0x2112, 0xFFFFFFFF) + EMPTY_ITEM * 1_250_000,
        lambda: element(8, 0x2112, EMPTY_ITEM * 400_000),
        lambda: element(9, 0x1000, b"") * 1_250_000,
    ],
    ids=["open sequence", "sequence of known length", "elements"],
)
def test_a_header_of_countless_entries_is_refused_early(build):
    file = io.BytesIO(INSTANCE + build())
    tracemalloc.start()
    with pytest.raises(UnusableImage, match="over the limit of 20000 elements"):
        read_header(file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 << 20


def test_a_long_attribute_is_skipped():
    dataset, _ = read_header(io.BytesIO(INSTANCE + element(8, 0x2112, EMPTY_ITEM * 10**6) + element(16, 32, b"P1")))
    assert header_of(dataset).patient_id == "P1"
