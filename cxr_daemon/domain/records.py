"""The plain records that the stages share."""

import hashlib
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import Self

from cxr_daemon.domain.findings import Finding, FindingName, Side
from cxr_daemon.domain.identity import OrderContext, PatientDetails
from cxr_daemon.domain.verdict import Verdict

PRODUCT = "cxr-daemon"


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
    context: OrderContext = field(default_factory=OrderContext)

    @property
    def patient(self) -> PatientDetails:
        return PatientDetails(self.patient_id, self.issuer, self.patient_name, self.birth_date, self.sex)

    def with_patient(self, details: PatientDetails) -> Self:
        return replace(self, **vars(details))

    @property
    def order_numbers(self) -> tuple[str, str]:
        """The placer's and the filler's number. The accession number stands in for one that is unknown."""
        return self.context.placer_number or self.accession, self.context.filler_number or self.accession

    @property
    def study_key(self) -> str:
        """A digest of the study's UID, patient and order, from which a new study takes its permanent key."""
        identity = (self.study_uid, self.patient_id or self.patient_name, self.accession)
        return hashlib.sha256("\0".join(identity).encode()).hexdigest()[:40]


class Withdrawal(StrEnum):
    """Why an image's result does not stand."""

    CORRECTED = "corrected"
    """The image came again under another patient or order."""
    REJECTED = "rejected"
    """A rejection note named the image."""
    BY_OPERATOR = "by_operator"
    DISPUTED = "disputed"
    """The image came back under an identity that had been corrected, and a person must settle that."""
    REPLACED = "replaced"
    """The image has a newer result. This is only ever said of its earlier documents, as the image itself stands."""


@dataclass(frozen=True)
class Prior:
    """What the patient's previous frontal showed, for comparison with a flagged image."""

    image_id: int
    study_date: str
    findings: Mapping[FindingName, bool]
    """Whether each finding that was looked for was flagged then."""
    sides: Mapping[FindingName, frozenset[Side]] = field(default_factory=dict)
    """Where each flagged finding lay, if that is known."""

    def new_sides(self, finding: Finding) -> frozenset[Side]:
        """Return the sides on which a finding lies now, if it is known to have lain only on the other one then."""
        if earlier := self.sides.get(finding.name):
            return finding.sides - earlier
        return frozenset()

    def had(self, finding: Finding) -> bool | None:
        """Tell whether a finding was there already, on each of its sides. None if it was not looked for."""
        if self.new_sides(finding):
            return False
        return self.findings.get(finding.name)


@dataclass(frozen=True)
class Report:
    """One statement about one image, ready to be encoded. Every identifier in its documents follows from `id`."""

    header: Header
    verdict: Verdict
    withdraws: str | None = None
    """The id of the report that this one takes back."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    created: datetime = field(default_factory=lambda: datetime.now().astimezone())
    withdrawal: Withdrawal = Withdrawal.CORRECTED
    """Why, if it takes a report back."""
    study_key: str | None = None
    """The stored study's key. Without a store, the header's serves."""
    prior: Prior | None = None
    raises_priority: bool = True
    """Whether a flag asks for the priority that the destination gives to it."""


@dataclass(frozen=True)
class Message:
    """A report, encoded for a destination."""

    format: str
    id: str
    """The SOP Instance UID, MSH-10 or FHIR Bundle identifier."""
    payload: bytes = field(repr=False)
