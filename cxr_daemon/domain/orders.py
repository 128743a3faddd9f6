"""The stored records from a patient down to an image, and the rules that sum a study's images up.

patient ─< order ─< study ─< image ─< result ─< finding ─< region
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from enum import StrEnum

from cxr_daemon.domain.findings import FindingName, Side
from cxr_daemon.domain.identity import OrderContext, OrderStatus, PatientDetails
from cxr_daemon.domain.records import Header, Prior, Withdrawal
from cxr_daemon.domain.verdict import Outcome, Verdict

CURRENT_DAYS = 3
"""For this many days after a study, a reanalysis of it or a change to its order is still worth a message."""

_RISING = (None, Outcome.IGNORED, Outcome.NOT_ANALYSED, Outcome.NOT_FLAGGED, Outcome.FLAGGED)


def severity(outcome: Outcome | None) -> int:
    """Rank an outcome. A scored image outranks an unscored one, so that a lateral does not hide a frontal."""
    return _RISING.index(outcome)


class Purpose(StrEnum):
    """Why an image is here, in the order in which images are analysed. A pilot's images never enter the store."""

    LIVE = "live"
    PRIOR = "prior"
    CATCH_UP = "catch_up"

    @property
    def is_reported(self) -> bool:
        """Whether its result goes to the destinations and onto the worklist."""
        return self in (Purpose.LIVE, Purpose.CATCH_UP)


@dataclass(frozen=True)
class Patient:
    id: int
    details: PatientDetails
    """As the RIS last stated them, or else the first image."""


@dataclass(frozen=True)
class Order:
    """One accession number of one patient. A study without an accession number is an order of its own."""

    id: int
    patient: int
    """The id of the patient's record."""
    details: PatientDetails
    """The patient as stated for this order. An image of another order never changes them, as IDs can be mistyped."""
    accession: str
    context: OrderContext
    is_from_ris: bool = False
    """Whether the RIS has stated the order. Its details then outrank those of a new image."""
    reported_at: float | None = None
    report_text: str | None = None
    """The radiologist's final report."""

    def applied_to(self, header: Header) -> Header:
        """Return an image's header with what is known now about its patient and order."""
        return replace(header.with_patient(self.details), context=self.context)

    @property
    def is_reported(self) -> bool:
        return self.context.status == OrderStatus.REPORTED


@dataclass(frozen=True)
class Study:
    """One Study Instance UID within one order."""

    id: int
    order_id: int
    uid: str
    key: str
    """Names the study's FHIR resources. It never changes."""
    received_at: float
    is_read: bool = False
    state: Outcome | None = None
    """The outcome of its deciding image. None if it has no reported result, or every result is withdrawn."""
    image_id: int | None = None
    """The deciding image."""
    findings: frozenset[FindingName] = frozenset()
    """What is flagged in any of its images."""
    sides: frozenset[tuple[FindingName, Side]] = frozenset()
    """Each of those findings, once for each side that it is known to lie on."""

    def lacks(self, findings: frozenset[FindingName], sides: frozenset[tuple[FindingName, Side]]) -> bool:
        """Tell whether any of these findings is new to the study, or lies on another side than it was known to."""
        located = {name for name, _ in self.sides}
        return not findings <= self.findings or any(name in located for name, _ in sides - self.sides)


@dataclass(frozen=True)
class Image:
    """An image in the store. It keeps its id, its results and its opinions when it is corrected."""

    id: int
    header: Header
    caller: str
    received_at: float
    file: str | None
    purpose: Purpose = Purpose.LIVE
    study_id: int | None = None
    """None while it waits, and if it is ignored."""
    result_id: int | None = None
    verdict: Verdict | None = None
    """Its standing result: the latest of its most severe ones."""
    sketch: bytes | None = None
    """From the picture's fingerprint, as is `digest`. None if the file gave no picture."""
    digest: str | None = None
    withdrawal: Withdrawal | None = None
    prior: Prior | None = None
    moved_to: int | None = None
    """Set where a study lists an image that a correction took from it: the study that has it now."""

    @property
    def withdrawn(self) -> bool:
        return self.withdrawal is not None

    @property
    def outcome(self) -> Outcome | None:
        if self.verdict is None:
            return None
        return self.verdict.outcome

    @property
    def stands(self) -> bool:
        """Whether it has a result that counts for its study."""
        return self.study_id is not None and self.purpose.is_reported and not self.withdrawn

    def is_current(self, today: date) -> bool:
        """Tell whether the image was both taken and received in the last few days."""
        days = [date.fromtimestamp(self.received_at)]
        if self.header.study_date:
            days.append(date.fromisoformat(self.header.study_date))
        return today - min(days) <= timedelta(CURRENT_DAYS)


def as_prior(image: Image) -> Prior:
    """Say what a scored image showed, for comparison with a later one."""
    assert image.verdict
    findings = {finding.name: finding.flagged for finding in image.verdict.findings}
    sides = {finding.name: finding.sides for finding in image.verdict.flagged_findings}
    return Prior(image.id, image.header.study_date, findings, sides)


def deciding(images: Iterable[Image]) -> Image | None:
    """Return the most severe image, and of equally severe ones the one with the highest score."""

    def rank(image: Image) -> tuple[int, float]:
        assert image.verdict
        return severity(image.outcome), image.verdict.score or 0

    return max(images, key=rank, default=None)


def flagged_findings(images: Iterable[Image]) -> frozenset[FindingName]:
    return frozenset(finding.name for image in images if image.verdict for finding in image.verdict.flagged_findings)


def flagged_sides(images: Iterable[Image]) -> frozenset[tuple[FindingName, Side]]:
    """Return each finding that any of the images flags, once for each side that it is known to lie on."""
    return frozenset(pair for image in images if image.verdict for pair in image.verdict.flagged_sides)


def summed_up(images: Sequence[Image]) -> Verdict:
    """Return the deciding image's verdict, with the findings that only the other images flag."""
    top = deciding(images)
    assert top and top.verdict
    findings = {finding.name: finding for finding in top.verdict.findings}
    for image in images:
        assert image.verdict
        for finding in image.verdict.flagged_findings:
            if finding.name not in findings or not findings[finding.name].flagged:
                findings[finding.name] = finding
    return replace(top.verdict, findings=tuple(findings.values()))
