"""The plain records that the stages share."""

import hashlib
import re
import unicodedata
import uuid
from dataclasses import dataclass, field
from datetime import datetime

from cxr_daemon.domain.verdict import Outcome, Verdict

PRODUCT = "cxr-daemon"

_RISING = (None, Outcome.IGNORED, Outcome.NOT_ANALYSED, Outcome.NOT_FLAGGED, Outcome.FLAGGED)


def severity(outcome: str | None) -> int:
    """A scored image outranks an unscored one, so that a lateral does not hide its study's frontal."""
    return _RISING.index(outcome)


def words(text: str) -> list[str]:
    """The words of a text without case or accents, for matching."""
    plain = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    return re.findall(r"[^\W_]+", plain.casefold())


@dataclass(frozen=True)
class Header:
    """What we use of a DICOM header. Dates, times and sex are valid or empty."""

    sop_class_uid: str = ""
    sop_instance_uid: str = ""
    series_uid: str = ""
    study_uid: str = ""
    patient_id: str = ""
    issuer: str = ""
    patient_name: str = ""
    birth_date: str = ""
    sex: str = ""
    accession: str = ""
    study_id: str = ""
    study_date: str = ""
    study_time: str = ""
    utc_offset: str = ""
    study_description: str = ""
    referring_physician: str = ""
    modality: str = ""
    body_part: str = ""
    view: str = ""
    series_description: str = ""
    intent: str = ""
    manufacturer: str = ""
    device: str = ""
    age: float | None = None
    short_side: int = 0
    rows: int = 0
    columns: int = 0
    """Rows and columns are 0 for images from a store in format 0001, which kept only the shorter side."""
    photometric: str = ""
    patient_orientation: str = ""
    """The directions of the rows and of the columns, as DICOM writes them: `L\\F` for a usual frontal."""
    is_derived: bool = False
    """Whether Image Type says DERIVED or SECONDARY, or the object is a Secondary Capture."""
    source_uids: tuple[str, ...] = ()
    """The SOP Instance UIDs of the images that this one says it was made from."""

    @property
    def study_key(self) -> str:
        """One study of one patient under one order: a correction of any of them makes another."""
        identity = (self.study_uid, self.patient_id or self.patient_name, self.accession)
        return hashlib.sha256("\0".join(identity).encode()).hexdigest()[:40]

    @property
    def demographics(self) -> tuple[str, ...]:
        return " ".join(words(self.patient_name)), self.issuer, self.birth_date, self.sex


@dataclass(frozen=True)
class Report:
    """One statement about one image. Every identifier in its documents follows from `id`."""

    header: Header
    verdict: Verdict
    withdraws: str | None = None
    """The id of the report that this one takes back."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    created: datetime = field(default_factory=lambda: datetime.now().astimezone())


@dataclass(frozen=True)
class Message:
    """A report, encoded for a destination."""

    format: str
    id: str
    """The SOP Instance UID, MSH-10 or FHIR Bundle identifier."""
    payload: bytes = field(repr=False)


@dataclass(frozen=True)
class Image:
    """An image in the store."""

    id: int
    header: Header
    caller: str
    received_at: float
    file: str | None
    verdict: Verdict | None = None
    study_id: int | None = None
    report_id: str | None = None
    sent_to: tuple[str, ...] = ()
    thumbprint: bytes | None = None
    withdrawn: bool = False
