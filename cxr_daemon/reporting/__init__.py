"""Pure builders: a report in, a destination's messages out."""

from collections.abc import Callable, Sequence

from cxr_daemon.config.destinations import Destination, DocumentDestination, FhirDestination, Hl7Destination
from cxr_daemon.domain.records import Message, Report
from cxr_daemon.domain.verdict import Picture, Verdict

CAPTURE_SIDE = 500


def messages(
    report: Report, destination: Destination, picture: Callable[[], Picture | None] = lambda: None
) -> list[Message]:
    """`picture` is called only for a Secondary Capture. A builder's libraries load when it is first used."""
    if isinstance(destination, Hl7Destination):
        from cxr_daemon.reporting import oru

        return [oru.build(report, destination)]
    if isinstance(destination, FhirDestination):
        from cxr_daemon.reporting import fhir

        return [fhir.build(report, destination)]
    from cxr_daemon.reporting import capture, sr

    builders: dict[str, Callable[[Report], Message]] = {
        "sr": sr.measurement_report,
        "basic_text_sr": sr.text_report,
        "secondary_capture": lambda report: capture.build(report, picture()),
    }
    return [builders[document](report) for document in dict.fromkeys(destination.documents)]


def needs_picture(verdict: Verdict, destinations: Sequence[Destination]) -> bool:
    """Tell whether any of the destinations gets a Secondary Capture of this result."""
    return any(
        isinstance(each, DocumentDestination) and "secondary_capture" in each.documents and each.takes(verdict.outcome)
        for each in destinations
    )
