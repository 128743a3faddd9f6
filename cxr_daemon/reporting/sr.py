"""Structured Reports: a template, filled in."""

from cxr_daemon.domain.findings import CATALOGUE, Finding
from cxr_daemon.domain.identity import OrderContext, Priority
from cxr_daemon.domain.records import PRODUCT, Header, Message, Report
from cxr_daemon.protocols.conformance import SOP_CLASSES
from cxr_daemon.reporting import dicom, sr_templates, wording
from cxr_daemon.reporting.encoding import Elements, elements
from cxr_daemon.reporting.sr_templates import (
    CERTAINTY,
    COMMENT,
    IMAGE,
    IMAGE_REGION,
    TRACKING_NAME,
    TRACKING_UID,
    measured,
)

_PRIORITIES = {Priority.STAT: "STAT", Priority.ASAP: "HIGH", Priority.ROUTINE: "ROUTINE"}
_STATUS = elements(
    CompletionFlag="COMPLETE",
    VerificationFlag="UNVERIFIED",
    PreliminaryFlag="PRELIMINARY",
    ReferencedPerformedProcedureStepSequence=[],
    PerformedProcedureCodeSequence=[],
    CodingSchemeIdentificationSequence=[
        elements(CodingSchemeDesignator=wording.LOCAL, CodingSchemeName=f"{PRODUCT} codes")
    ],
)
_DESCRIPTIONS = {
    name: _STATUS | dicom.description(name, "SR", series_number, "Chest X-ray triage (machine-made, unverified)")
    for name, series_number in (("sr", 9001), ("basic_text_sr", 9002))
}


def measurement_report(report: Report) -> Message:
    numbers = {}
    if wording.has_score(report):
        numbers = {wording.SCORE: report.verdict.score or 0, wording.THRESHOLD: report.verdict.threshold or 0}
    if certainty := wording.certainty(report):
        numbers[CERTAINTY] = 100 * certainty
    template = sr_templates.measurement_report(
        report.verdict.model or "", wording.state(report), wording.suspected_class(report), tuple(numbers)
    )
    image = _image_item(report.header)
    values = {
        IMAGE: image,
        COMMENT.value: elements(TextValue=wording.text(report)),
        TRACKING_UID.value: elements(UID=dicom.derived_uid(report.withdraws or report.id, "tracking")),
        **{code.value: measured(code, number) for code, number in numbers.items()},
    }
    groups = []
    if report.header.rows:  # an image that was stored before release 0.3.0 has no size on record
        for finding in wording.flagged_findings(report):
            groups += [_region_group(report, finding, index, image) for index in range(len(finding.regions))]
    return _finished(template.filled(values, groups), report, "sr")


def text_report(report: Report) -> Message:
    values = {IMAGE: _image_item(report.header), wording.FINDING.value: elements(TextValue=wording.text(report))}
    return _finished(sr_templates.text_report(report.verdict.model or "").filled(values), report, "basic_text_sr")


def _region_group(report: Report, finding: Finding, index: int, image: Elements) -> Elements:
    region = finding.regions[index]
    values = {
        IMAGE: image,
        TRACKING_NAME.value: elements(TextValue=f"Suspected {CATALOGUE[finding.name].words} {index + 1}"),
        TRACKING_UID.value: elements(UID=dicom.derived_uid(report.id, finding.name, str(index))),
        IMAGE_REGION.value: elements(GraphicData=dicom.outline(region, report.header)),
        wording.FINDING_SCORE.value: measured(wording.FINDING_SCORE, finding.score),
        wording.THRESHOLD.value: measured(wording.THRESHOLD, finding.threshold),
    }
    return sr_templates.region_group(report.verdict.model or "", finding.name, region.side, region.zone).filled(values)


def _image_item(header: Header) -> Elements:
    return elements(ReferencedSOPSequence=[dicom.image_reference(header)])


def _finished(content: Elements, report: Report, name: str) -> Message:
    header = report.header
    evidence = _in_study(header.study_uid, header.series_uid, dicom.image_reference(header))
    document = _DESCRIPTIONS[name] | content | elements(CurrentRequestedProcedureEvidenceSequence=[evidence])
    if header.context != OrderContext():
        document |= _order(header)
    if report.withdraws:
        series = dicom.derived_uid(report.withdraws, name, "series")
        earlier = dicom.reference(SOP_CLASSES[name], dicom.derived_uid(report.withdraws, name))
        document |= elements(PredecessorDocumentsSequence=[_in_study(header.study_uid, series, earlier)])
    return dicom.finish(document, report, name)


def _order(header: Header) -> Elements:
    """Name the request that the report answers. The location and the priority extend the standard's attributes."""
    context = header.context
    code, meaning, scheme, *_ = (*context.procedure, "", "", "")
    procedures = []
    if 0 < len(code) <= 16:
        procedures.append(
            elements(
                CodeValue=_long_string(code),
                CodeMeaning=_long_string(meaning or code),
                CodingSchemeDesignator=_long_string(scheme)[:16] or "L",
            )
        )
    request = elements(
        StudyInstanceUID=header.study_uid,
        AccessionNumber=header.accession,
        PlacerOrderNumberImagingServiceRequest=_long_string(context.placer_number),
        FillerOrderNumberImagingServiceRequest=_long_string(context.filler_number),
        RequestedProcedureID="",
        RequestedProcedureDescription=_long_string(meaning),
        ReferencedStudySequence=[],
        RequestedProcedureCodeSequence=procedures,
    )
    if context.priority:
        request |= elements(RequestedProcedurePriority=_PRIORITIES[context.priority])
    order = elements(ReferencedRequestSequence=[request])
    if context.visit_number:
        order |= elements(AdmissionID=_long_string(context.visit_number))
    if context.location:
        order |= elements(CurrentPatientLocation=_long_string(" ".join(filter(None, context.location))))
    return order


def _long_string(text: str) -> str:
    """Fit text from HL7 into one DICOM value, in which a backslash would begin another."""
    return text.replace("\\", "/")[:64]


def _in_study(study_uid: str, series_uid: str, reference: Elements) -> Elements:
    """Make a hierarchical reference to an object."""
    series = elements(SeriesInstanceUID=series_uid, ReferencedSOPSequence=[reference])
    return elements(StudyInstanceUID=study_uid, ReferencedSeriesSequence=[series])
