"""Pure builders: a report in, a destination's messages out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cxr_daemon.config.destinations import Destination, DocumentDestination, FhirDestination, Hl7Destination
from cxr_daemon.domain.records import Message, Report
from cxr_daemon.domain.verdict import Picture, Verdict

if TYPE_CHECKING:
    from pydicom.dataset import Dataset


@dataclass(frozen=True)
class Original:
    """What some documents repeat of the image itself. They are made without whatever is missing."""

    picture: Picture | None = None
    """For a Secondary Capture."""
    attributes: "Dataset | None" = None
    """For a presentation state."""


NO_ORIGINAL = Original()


def messages(report: Report, destination: Destination, original: Original = NO_ORIGINAL) -> list[Message]:
    """Build a destination's messages. A builder's libraries load when it is first used."""
    if isinstance(destination, Hl7Destination):
        from cxr_daemon.reporting import oru

        return [oru.build(report, destination)]
    if isinstance(destination, FhirDestination):
        from cxr_daemon.reporting import fhir

        return [fhir.build(report, destination)]
    from cxr_daemon.reporting import capture, presentation_state, sr

    built = []
    for document in dict.fromkeys(destination.documents):
        if document == "sr":
            built.append(sr.measurement_report(report))
        elif document == "basic_text_sr":
            built.append(sr.text_report(report))
        elif document == "secondary_capture":
            built.append(capture.build(report, original.picture))
        elif presentation_state.applies_to(report):
            built.append(presentation_state.build(report, original.attributes))
    return built


def load_builders(destinations: Sequence[Destination]) -> None:
    """Load the builders of DICOM documents now, if any destination gets them. Their libraries take seconds to load."""
    if any(isinstance(destination, DocumentDestination) for destination in destinations):
        from cxr_daemon.reporting import capture, presentation_state, sr  # noqa: F401


def documents_for(verdict: Verdict, destinations: Sequence[Destination]) -> set[str]:
    """Name the kinds of document that any of the destinations gets of this result."""
    takers = [each for each in destinations if isinstance(each, DocumentDestination) and each.takes(verdict.outcome)]
    return {document for destination in takers for document in destination.documents}
