"""Turns a data set's header into a clean record, whatever its vendor wrote."""

import re
import uuid
from datetime import date

from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence

from cxr_daemon.domain.identity import OrderContext, Priority, highest
from cxr_daemon.domain.records import Header
from cxr_daemon.intake.character_sets import choose_encodings, inherit_encodings

_COPIED = {
    "sop_class_uid": "SOPClassUID",
    "sop_instance_uid": "SOPInstanceUID",
    "series_uid": "SeriesInstanceUID",
    "study_uid": "StudyInstanceUID",
    "patient_id": "PatientID",
    "issuer": "IssuerOfPatientID",
    "patient_name": "PatientName",
    "accession": "AccessionNumber",
    "study_id": "StudyID",
    "study_description": "StudyDescription",
    "referring_physician": "ReferringPhysicianName",
    "modality": "Modality",
    "series_description": "SeriesDescription",
    "intent": "PresentationIntentType",
    "manufacturer": "Manufacturer",
    "photometric": "PhotometricInterpretation",
    "patient_orientation": "PatientOrientation",
}
_PRIORITIES = {
    "STAT": Priority.STAT,
    "HIGH": Priority.ASAP,
    "ROUTINE": Priority.ROUTINE,
    "MEDIUM": Priority.ROUTINE,
    "LOW": Priority.ROUTINE,
}
_MAX_REQUESTS = 16
_MAX_SOURCES = 16
_UNDECODED = re.compile(r"[\x1b\x80-\x9f\ud800-\udfff]")
_REPLACEMENT = "\ufffd"
_CONTROLS = re.compile(r"[\x00-\x1f\x7f]")
_TIME = r"([01][0-9]|2[0-3])([0-5][0-9]([0-5][0-9](\.[0-9]{1,6})?)?)?"
_UTC_OFFSET = r"[+-](0[0-9]|1[0-4])[0-5][0-9]"
_SEXES = {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O"}
_YEARS_IN = {"D": 1 / 365.25, "W": 7 / 365.25, "M": 1 / 12, "Y": 1, "": 1}


def header_of(
    dataset: Dataset, sop_class_uid: str = "", sop_instance_uid: str = "", character_set: str | None = None
) -> Header:
    """Read a header. The two UIDs, from a C-STORE request, stand in for absent ones.

    `character_set` is the sender's real one, and overrules the header's own.
    """
    choose_encodings(dataset, character_set)
    copied = {name: text_of(dataset, keyword) for name, keyword in _COPIED.items()}
    copied["sop_class_uid"] = copied["sop_class_uid"] or sop_class_uid
    instance = copied["sop_instance_uid"] = copied["sop_instance_uid"] or sop_instance_uid
    for name in ("study_uid", "series_uid"):
        copied[name] = copied[name] or f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, name + instance).int}"
    for request in items_of(dataset, "RequestAttributesSequence")[:1]:
        copied["accession"] = copied["accession"] or text_of(request, "AccessionNumber")
    birth_date, study_date = _date(dataset, "PatientBirthDate"), _date(dataset, "StudyDate")
    rows, columns = _count(dataset, "Rows"), _count(dataset, "Columns")
    return Header(
        **copied,
        birth_date=birth_date,
        sex=_SEXES.get(text_of(dataset, "PatientSex").upper(), ""),
        study_date=study_date,
        study_time=_if_valid(_TIME, text_of(dataset, "StudyTime").replace(":", "")),
        utc_offset=_if_valid(_UTC_OFFSET, text_of(dataset, "TimezoneOffsetFromUTC")),
        body_part=text_of(dataset, "BodyPartExamined") or _meaning(dataset, "AnatomicRegionSequence"),
        view=text_of(dataset, "ViewPosition") or _meaning(dataset, "ViewCodeSequence"),
        device=text_of(dataset, "StationName") or text_of(dataset, "ManufacturerModelName"),
        age=_age(text_of(dataset, "PatientAge"), birth_date, study_date),
        short_side=min(rows, columns),
        rows=rows,
        columns=columns,
        is_derived=_is_derived(dataset, copied["sop_class_uid"]),
        source_uids=_source_uids(dataset),
        context=_order_context(dataset, copied["accession"]),
    )


def doubtful_fields(header: Header, dataset: Dataset) -> list[str]:
    """Name the fields of `header_of(dataset)` whose bytes did not decode, or belong to no known character set."""
    is_guessed = not choose_encodings(dataset, None)
    texts = {name: value for name, value in vars(header).items() if isinstance(value, str)}
    return [name for name, text in texts.items() if _REPLACEMENT in text or (is_guessed and not text.isascii())]


def _order_context(dataset: Dataset, accession: str) -> OrderContext:
    """Read what the device copied from its worklist, from the Request Attributes Sequence or the top level."""
    requests = items_of(dataset, "RequestAttributesSequence")[:_MAX_REQUESTS]
    # An image that serves several requests must not take the numbers of another order.
    sources = [*(item for item in requests if text_of(item, "AccessionNumber") in ("", accession)), dataset]

    def first(keyword: str) -> str:
        return next(filter(None, (text_of(source, keyword) for source in sources)), "")

    codes = [item for source in sources for item in items_of(source, "RequestedProcedureCodeSequence")]
    codes += items_of(dataset, "ProcedureCodeSequence")
    procedure: tuple[str, ...] = ()
    if codes and text_of(codes[0], "CodeValue"):
        procedure = tuple(text_of(codes[0], part) for part in ("CodeValue", "CodeMeaning", "CodingSchemeDesignator"))
    priorities = (text_of(source, "RequestedProcedurePriority").upper() for source in (*requests, dataset))
    return OrderContext(
        placer_number=first("PlacerOrderNumberImagingServiceRequest"),
        filler_number=first("FillerOrderNumberImagingServiceRequest"),
        procedure=procedure,
        visit_number=first("AdmissionID"),
        location=tuple(filter(None, [first("CurrentPatientLocation")])),
        priority=highest(*map(_PRIORITIES.get, priorities)),
    )


def _is_derived(dataset: Dataset, sop_class_uid: str) -> bool:
    image_type = text_of(dataset, "ImageType").upper()
    is_capture = f"{sop_class_uid}.".startswith(f"{uid.SecondaryCaptureImageStorage}.")
    return is_capture or "DERIVED" in image_type or "SECONDARY" in image_type


def _source_uids(dataset: Dataset) -> tuple[str, ...]:
    items = items_of(dataset, "SourceImageSequence")[:_MAX_SOURCES]
    return tuple(filter(None, (text_of(item, "ReferencedSOPInstanceUID") for item in items)))


def _count(dataset: Dataset, keyword: str) -> int:
    text = text_of(dataset, keyword)
    if text.isdecimal():
        return int(text)
    return 0


def items_of(dataset: Dataset, keyword: str) -> list[Dataset]:
    items = _value(dataset, keyword)
    if not isinstance(items, Sequence):
        return []
    for item in items:
        inherit_encodings(item, dataset)
    return list(items)


def _value(dataset: Dataset, keyword: str) -> object:
    try:
        return dataset.get(keyword)
    except Exception:  # noqa: BLE001 - one malformed element must not cost the image its result
        return None


def text_of(dataset: Dataset, keyword: str) -> str:
    """Return a value as one line of text, in which U+FFFD stands for bytes that could not be decoded."""
    value = _value(dataset, keyword)
    if value is None:
        return ""
    if isinstance(value, MultiValue):
        value = "\\".join(map(str, value[:64]))
    return _CONTROLS.sub(" ", _UNDECODED.sub(_REPLACEMENT, str(value)[:1024])).strip()


def _meaning(dataset: Dataset, keyword: str) -> str:
    if items := items_of(dataset, keyword):
        return text_of(items[0], "CodeMeaning")
    return ""


def _if_valid(pattern: str, text: str) -> str:
    if re.fullmatch(pattern, text):
        return text
    return ""


def _date(dataset: Dataset, keyword: str) -> str:
    digits = _if_valid(r"[12][0-9]{7}", re.sub(r"[-./]", "", text_of(dataset, keyword)))
    try:
        date.fromisoformat(digits)
    except ValueError:
        return ""
    return digits


def _age(written: str, birth_date: str, study_date: str) -> float | None:
    """Return the age in years: from the dates if they allow it, and else from Patient's Age."""
    if birth_date and birth_date <= study_date:
        return ((date.fromisoformat(study_date) - date.fromisoformat(birth_date)).days + 1) / 365.25
    match = re.fullmatch(r"([0-9]{1,3}) ?([DWMY]?)", written.upper())
    if match is None or int(match[1]) == 0:
        return None
    return int(match[1]) * _YEARS_IN[match[2]]
