"""A dataset's header as a clean record, whatever its vendor wrote."""

import re
import uuid
from datetime import date

from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence

from cxr_daemon.domain.records import Header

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
_MAX_SOURCES = 16
_CONTROLS = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_YEARS_IN = {"D": 1 / 365.25, "W": 7 / 365.25, "M": 1 / 12, "Y": 1, "": 1}


def header_of(dataset: Dataset, sop_class_uid: str = "", sop_instance_uid: str = "") -> Header:
    """The two UIDs, from a C-STORE request, stand in for absent ones."""
    copied = {name: _text(dataset, keyword) for name, keyword in _COPIED.items()}
    copied["sop_class_uid"] = copied["sop_class_uid"] or sop_class_uid
    instance = copied["sop_instance_uid"] = copied["sop_instance_uid"] or sop_instance_uid
    for name in ("study_uid", "series_uid"):
        copied[name] = copied[name] or f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, name + instance).int}"
    birth_date, study_date = _date(dataset, "PatientBirthDate"), _date(dataset, "StudyDate")
    sex, offset = _text(dataset, "PatientSex").upper(), _text(dataset, "TimezoneOffsetFromUTC")
    rows, columns = _count(dataset, "Rows"), _count(dataset, "Columns")
    return Header(
        **copied,
        birth_date=birth_date,
        sex={"MALE": "M", "FEMALE": "F"}.get(sex, sex if sex in ("M", "F", "O") else ""),
        study_date=study_date,
        study_time=_time(dataset, "StudyTime"),
        utc_offset=offset if re.fullmatch(r"[+-](0[0-9]|1[0-4])[0-5][0-9]", offset) else "",
        body_part=_text(dataset, "BodyPartExamined") or _meaning(dataset, "AnatomicRegionSequence"),
        view=_text(dataset, "ViewPosition") or _meaning(dataset, "ViewCodeSequence"),
        device=_text(dataset, "StationName") or _text(dataset, "ManufacturerModelName"),
        age=_age(_text(dataset, "PatientAge"), birth_date, study_date),
        short_side=min(rows, columns),
        rows=rows,
        columns=columns,
        is_derived=_is_derived(dataset, copied["sop_class_uid"]),
        source_uids=_source_uids(dataset),
    )


def _is_derived(dataset: Dataset, sop_class_uid: str) -> bool:
    image_type = _text(dataset, "ImageType").upper()
    is_capture = f"{sop_class_uid}.".startswith(f"{uid.SecondaryCaptureImageStorage}.")
    return is_capture or "DERIVED" in image_type or "SECONDARY" in image_type


def _source_uids(dataset: Dataset) -> tuple[str, ...]:
    items = _items(dataset, "SourceImageSequence")[:_MAX_SOURCES]
    return tuple(filter(None, (_text(item, "ReferencedSOPInstanceUID") for item in items)))


def _count(dataset: Dataset, keyword: str) -> int:
    text = _text(dataset, keyword)
    if text.isdecimal():
        return int(text)
    return 0


def _items(dataset: Dataset, keyword: str) -> list[Dataset]:
    items = _value(dataset, keyword)
    if isinstance(items, Sequence):
        return list(items)
    return []


def _value(dataset: Dataset, keyword: str) -> object:
    try:
        return dataset.get(keyword)
    except Exception:  # noqa: BLE001 - one malformed element must not cost the image its result
        return None


def _text(dataset: Dataset, keyword: str) -> str:
    value = _value(dataset, keyword)
    text = "\\".join(map(str, value)) if isinstance(value, MultiValue) else "" if value is None else str(value)
    return _CONTROLS.sub(" ", text[:1024]).strip()


def _meaning(dataset: Dataset, keyword: str) -> str:
    items = _value(dataset, keyword)
    return _text(items[0], "CodeMeaning") if isinstance(items, Sequence) and items else ""


def _date(dataset: Dataset, keyword: str) -> str:
    digits = re.sub(r"[-./]", "", _text(dataset, keyword))
    try:
        return digits if re.fullmatch(r"[12][0-9]{7}", digits) and date.fromisoformat(digits) else ""
    except ValueError:
        return ""


def _time(dataset: Dataset, keyword: str) -> str:
    time = _text(dataset, keyword).replace(":", "")
    return time if re.fullmatch(r"([01][0-9]|2[0-3])([0-5][0-9]([0-5][0-9](\.[0-9]{1,6})?)?)?", time) else ""


def _age(written: str, birth_date: str, study_date: str) -> float | None:
    if birth_date and birth_date <= study_date:
        return ((date.fromisoformat(study_date) - date.fromisoformat(birth_date)).days + 1) / 365.25
    match = re.fullmatch(r"([0-9]{1,3}) ?([DWMY]?)", written.upper())
    return int(match[1]) * _YEARS_IN[match[2]] if match and int(match[1]) else None
