"""Who a patient is, and what an order says about the examination."""

import re
import unicodedata
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from typing import Self


def without_accents(text: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))


def words(text: str) -> list[str]:
    """Split a text into words without case or accents, for matching."""
    if text.isascii():
        return re.findall(r"[a-z0-9]+", text.lower())
    return re.findall(r"[^\W_]+", without_accents(text).casefold())


@dataclass(frozen=True)
class PatientDetails:
    """A patient as one source states them. The name is in DICOM's form, and any detail may be empty."""

    patient_id: str = ""
    issuer: str = ""
    patient_name: str = ""
    birth_date: str = ""
    sex: str = ""

    def contradicts(self, other: "PatientDetails") -> bool:
        """Tell whether the two state different demographics. A detail that only one of them has is no difference."""
        pairs = zip(self._demographics(), other._demographics(), strict=True)
        return any(ours and theirs and ours != theirs for ours, theirs in pairs)

    def completed_by(self, other: "PatientDetails") -> Self:
        """Fill in the empty details from another source."""
        return replace(self, **{name: value for name, value in vars(other).items() if not getattr(self, name)})

    def _demographics(self) -> tuple[str, ...]:
        return " ".join(words(self.patient_name)), self.issuer, self.birth_date, self.sex


class Priority(StrEnum):
    """The priorities of HL7 table 0485, from the lowest."""

    ROUTINE = "R"
    ASAP = "A"
    STAT = "S"


_RISING = list(Priority)


def highest(*priorities: Priority | None) -> Priority | None:
    """Return the highest of the priorities that are known."""
    return max(filter(None, priorities), key=_RISING.index, default=None)


class OrderStatus(StrEnum):
    OPEN = "open"
    CANCELLED = "cancelled"
    REPORTED = "reported"


@dataclass(frozen=True)
class OrderContext:
    """What an image or the RIS says about an order, beyond its patient and its accession number."""

    placer_number: str = ""
    filler_number: str = ""
    procedure: tuple[str, ...] = ()
    """The code, its meaning and its coding scheme."""
    visit_number: str = ""
    location: tuple[str, ...] = ()
    """The ward, the room and the bed, as far as they are known."""
    patient_class: str = ""
    """A code of HL7 table 0004, such as `E` for emergency, `I` for inpatient or `O` for outpatient."""
    priority: Priority | None = None
    status: OrderStatus = OrderStatus.OPEN

    def completed_by(self, other: "OrderContext") -> Self:
        """Fill in the empty values from another source, and keep the higher priority."""
        missing = {field.name: getattr(other, field.name) for field in fields(self) if not getattr(self, field.name)}
        missing["priority"] = highest(self.priority, other.priority)
        return replace(self, **missing)
