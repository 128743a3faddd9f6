"""Structured Reports: a template, filled in. pydicom re-encodes only the items that are touched."""

import io

from pydicom import dcmread
from pydicom.dataset import Dataset

from cxr_daemon.domain.records import Message, Report
from cxr_daemon.reporting import dicom, sr_templates, wording
from cxr_daemon.reporting.sr_templates import CERTAINTY, COMMENT, FINDING, TRACKING_UID, Template


def measurement_report(report: Report) -> Message:
    verdict, scored = report.verdict, wording.has_score(report)
    template = sr_templates.measurement_report(
        verdict.model or "", wording.state(report), wording.finding(report), scored
    )
    document = _opened(template, report, COMMENT.value)
    _item(document, template, TRACKING_UID.value).UID = dicom.derived_uid(report.withdraws or report.id, "tracking")
    numbers = {
        wording.SCORE: verdict.score,
        wording.THRESHOLD: verdict.threshold,
        CERTAINTY: 100 * wording.certainty(verdict),
    }
    for code, number in numbers.items():
        if code.value in template.paths:
            _item(document, template, code.value).MeasuredValueSequence[0].NumericValue = f"{number:.4g}"
    return _finished(document, report, "sr")


def text_report(report: Report) -> Message:
    document = _opened(sr_templates.text_report(report.verdict.model or ""), report, FINDING.value)
    return _finished(document, report, "basic_text_sr")


def _opened(template: Template, report: Report, text_item: str) -> Dataset:
    document, header = dcmread(io.BytesIO(template.encoded)), report.header
    _item(document, template, text_item).TextValue = wording.text(report)
    dicom.refer(
        _item(document, template, "IMAGE").ReferencedSOPSequence[0], header.sop_class_uid, header.sop_instance_uid
    )
    evidence = _reference(header.study_uid, header.series_uid, header.sop_class_uid, header.sop_instance_uid)
    document.CurrentRequestedProcedureEvidenceSequence = [evidence]
    return document


def _finished(document: Dataset, report: Report, name: str) -> Message:
    if report.withdraws:
        series, instance = (
            dicom.derived_uid(report.withdraws, name, "series"),
            dicom.derived_uid(report.withdraws, name),
        )
        document.PredecessorDocumentsSequence = [
            _reference(report.header.study_uid, series, document.SOPClassUID, instance)
        ]
    return dicom.finish(document, report, name)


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
