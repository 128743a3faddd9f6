"""Structured Reports: a template, filled in. pydicom re-encodes only the items that are touched."""

import io

from pydicom import dcmread
from pydicom.dataset import Dataset
from pydicom.filereader import read_dataset

from cxr_daemon.domain.findings import CATALOGUE, Code, Finding
from cxr_daemon.domain.identity import OrderContext, Priority
from cxr_daemon.domain.records import Header, Message, Report
from cxr_daemon.reporting import dicom, sr_templates, wording
from cxr_daemon.reporting.sr_templates import (
    CERTAINTY,
    COMMENT,
    IMAGE_REGION,
    MEASUREMENTS,
    TRACKING_NAME,
    TRACKING_UID,
    Template,
)

_PRIORITIES = {Priority.STAT: "STAT", Priority.ASAP: "HIGH", Priority.ROUTINE: "ROUTINE"}


def measurement_report(report: Report) -> Message:
    numbers = _numbers(report)
    template = sr_templates.measurement_report(
        report.verdict.model or "", wording.state(report), wording.suspected_class(report), tuple(numbers)
    )
    document = _opened(template, report, COMMENT.value)
    _item(document, template, TRACKING_UID.value).UID = dicom.derived_uid(report.withdraws or report.id, "tracking")
    _fill_numbers(document, template, numbers)
    groups = _item(document, template, MEASUREMENTS.value).ContentSequence
    if report.header.rows:  # an image that was stored before release 0.3.0 has no size on record
        for finding in wording.flagged_findings(report):
            groups.extend(_region_group(report, finding, index) for index in range(len(finding.regions)))
    return _finished(document, report, "sr")


def text_report(report: Report) -> Message:
    document = _opened(sr_templates.text_report(report.verdict.model or ""), report, wording.FINDING.value)
    return _finished(document, report, "basic_text_sr")


def _numbers(report: Report) -> dict[Code, float | None]:
    numbers = {}
    if wording.has_score(report):
        numbers = {wording.SCORE: report.verdict.score, wording.THRESHOLD: report.verdict.threshold}
    if certainty := wording.certainty(report):
        numbers[CERTAINTY] = 100 * certainty
    return numbers


def _region_group(report: Report, finding: Finding, index: int) -> Dataset:
    region = finding.regions[index]
    template = sr_templates.region_group(report.verdict.model or "", finding.name, region.side, region.zone)
    group = read_dataset(io.BytesIO(template.encoded), is_implicit_VR=False, is_little_endian=True)
    _item(group, template, TRACKING_NAME.value).TextValue = f"Suspected {CATALOGUE[finding.name].words} {index + 1}"
    _item(group, template, TRACKING_UID.value).UID = dicom.derived_uid(report.id, finding.name, str(index))
    _item(group, template, IMAGE_REGION.value).GraphicData = dicom.outline(region, report.header)
    _fill_numbers(group, template, {wording.FINDING_SCORE: finding.score, wording.THRESHOLD: finding.threshold})
    _refer_to_image(group, template, report)
    return group


def _opened(template: Template, report: Report, text_item: str) -> Dataset:
    document, header = dcmread(io.BytesIO(template.encoded)), report.header
    _item(document, template, text_item).TextValue = wording.text(report)
    _refer_to_image(document, template, report)
    evidence = _reference(header.study_uid, header.series_uid, header.sop_class_uid, header.sop_instance_uid)
    document.CurrentRequestedProcedureEvidenceSequence = [evidence]
    return document


def _fill_numbers(content: Dataset, template: Template, numbers: dict[Code, float | None]) -> None:
    for code, number in numbers.items():
        _item(content, template, code.value).MeasuredValueSequence[0].NumericValue = f"{number:.4g}"


def _refer_to_image(content: Dataset, template: Template, report: Report) -> None:
    reference = _item(content, template, "IMAGE").ReferencedSOPSequence[0]
    dicom.refer(reference, report.header.sop_class_uid, report.header.sop_instance_uid)


def _finished(document: Dataset, report: Report, name: str) -> Message:
    if report.header.context != OrderContext():
        _add_order(document, report.header)
    if report.withdraws:
        series, instance = (
            dicom.derived_uid(report.withdraws, name, "series"),
            dicom.derived_uid(report.withdraws, name),
        )
        document.PredecessorDocumentsSequence = [
            _reference(report.header.study_uid, series, document.SOPClassUID, instance)
        ]
    return dicom.finish(document, report, name)


def _add_order(document: Dataset, header: Header) -> None:
    """Name the request that the report answers. The location and the priority extend the standard's attributes."""
    context, request = header.context, Dataset()
    code, meaning, scheme, *_ = (*context.procedure, "", "", "")
    request.StudyInstanceUID, request.AccessionNumber = header.study_uid, header.accession
    request.PlacerOrderNumberImagingServiceRequest = _long_string(context.placer_number)
    request.FillerOrderNumberImagingServiceRequest = _long_string(context.filler_number)
    request.RequestedProcedureID, request.RequestedProcedureDescription = "", _long_string(meaning)
    request.ReferencedStudySequence, request.RequestedProcedureCodeSequence = [], []
    if 0 < len(code) <= 16:
        item = Dataset()
        item.CodeValue, item.CodeMeaning = _long_string(code), _long_string(meaning or code)
        item.CodingSchemeDesignator = _long_string(scheme)[:16] or "L"
        request.RequestedProcedureCodeSequence.append(item)
    if context.priority:
        request.RequestedProcedurePriority = _PRIORITIES[context.priority]
    document.ReferencedRequestSequence = [request]
    if context.visit_number:
        document.AdmissionID = _long_string(context.visit_number)
    if context.location:
        document.CurrentPatientLocation = _long_string(" ".join(filter(None, context.location)))


def _long_string(text: str) -> str:
    """Fit text from HL7 into one DICOM value, in which a backslash would begin another."""
    return text.replace("\\", "/")[:64]


def _item(document: Dataset, template: Template, name: str) -> Dataset:
    for index in template.paths[name]:
        document = document.ContentSequence[index]
    return document


def _reference(study_uid: str, series_uid: str, sop_class: str, sop_instance: str) -> Dataset:
    study, series = Dataset(), Dataset()
    series.SeriesInstanceUID, series.ReferencedSOPSequence = (
        series_uid,
        [dicom.refer(Dataset(), sop_class, sop_instance)],
    )
    study.StudyInstanceUID, study.ReferencedSeriesSequence = study_uid, [series]
    return study
