"""The ORU^R01, modelled on IHE Results Distribution (RAD-128)."""

from typing import NamedTuple

from cxr_daemon.config.destinations import Hl7Destination
from cxr_daemon.domain.findings import CATALOGUE, Code
from cxr_daemon.domain.identity import OrderContext
from cxr_daemon.domain.records import Message, Report
from cxr_daemon.protocols.hl7_text import CODECS, escape, person_name
from cxr_daemon.reporting import wording

PRIORITIES = {"A": "A^ASAP^HL70485", "S": "S^Stat^HL70485"}
_STUDY = Code("113014", "DCM", "DICOM Study")

Fields = dict[int, str]
"""A segment's values, already escaped, by field number."""


class Observation(NamedTuple):
    """One OBX. Those about the same finding share a `group`, which becomes OBX-4."""

    value_type: str
    code: Code
    value: str
    flag: str = ""
    group: int = 1


def build(report: Report, destination: Hl7Destination) -> Message:
    control_id = report.id[:20].upper()
    priority = ""
    if wording.is_flag(report) and report.raises_priority:
        priority = destination.priority_for(report.verdict, report.header.context) or ""
    segments = [
        ("MSH", _message_header(report, destination, control_id)),
        ("PID", _patient(report, destination)),
        ("PV1", _visit(report.header.context, destination.charset)),
        ("OBR", _request(report, destination, priority)),
    ]
    if destination.version >= "2.5":
        segments.append(("TQ1", {1: "1", 9: PRIORITIES.get(priority, "")}))
    status = "W" if report.withdraws else "R"
    for number, (value_type, code, value, flag, group) in enumerate(_observations(report, destination.charset), 1):
        fields = {1: str(number), 2: value_type, 3: _coded(code), 4: str(group), 5: value, 8: flag, 11: status}
        segments.append(("OBX", fields))
    text = "".join(_segment(name, fields) for name, fields in segments)
    return Message("oru", control_id, text.encode(CODECS[destination.charset]))


def _message_header(report: Report, destination: Hl7Destination, control_id: str) -> Fields:
    def designator(text: str) -> str:
        """The configuration may give the components of these fields."""
        return "^".join(escape(part, destination.charset) for part in text.split("^"))

    charset: str = destination.charset
    if charset == "UNICODE UTF-8" and destination.version < "2.5":
        charset = "UNICODE"  # the only name for Unicode in these versions' table 0211
    return {
        2: "^~\\&",
        3: designator(destination.sending_application),
        4: designator(destination.sending_facility),
        5: designator(destination.receiving_application),
        6: designator(destination.receiving_facility),
        7: _report_time(report),
        9: "ORU^R01^ORU_R01",
        10: control_id,
        11: destination.processing_id,
        12: destination.version,
        18: charset,
    }


def _patient(report: Report, destination: Hl7Destination) -> Fields:
    header, charset = report.header, destination.charset
    fields = {1: "1", 5: person_name(header.patient_name, charset), 7: header.birth_date, 8: header.sex}
    if header.patient_id:
        issuer = escape(header.issuer or destination.issuer, charset)
        fields[3] = f"{escape(header.patient_id, charset)}^^^{issuer}".rstrip("^")
    return fields


def _visit(context: OrderContext, charset: str) -> Fields:
    return {
        1: "1",
        2: escape(context.patient_class, charset) or "U",
        3: _components(context.location, charset),
        19: escape(context.visit_number, charset),
    }


def _request(report: Report, destination: Hl7Destination, priority: str) -> Fields:
    header, charset = report.header, destination.charset
    placer, filler = header.order_numbers
    procedure = _components(header.context.procedure, charset) or _coded(wording.CHEST_XRAY)
    fields = {
        1: "1",
        2: escape(placer, charset),
        3: escape(filler, charset),
        4: procedure,
        22: _report_time(report),
        24: "RAD",
        25: "C" if report.withdraws else "R",
        44: procedure,
    }
    for name in destination.accession_fields:
        fields[int(name.removeprefix("OBR-"))] = escape(header.accession, destination.charset)
    if header.study_date:
        fields[7] = header.study_date + _time(header.study_time) + header.utc_offset
    if priority:
        fields[27] = f"^^^^^{priority}"
    return fields


def _observations(report: Report, charset: str) -> list[Observation]:
    flag = "A" if wording.is_flag(report) else ""
    observations = [
        Observation("ST", _STUDY, escape(report.header.study_uid, charset)),
        Observation("TX", wording.IMAGING_REPORT, escape(wording.text(report), charset), flag),
        Observation("CE", wording.TRIAGE, _coded(wording.state(report))),
    ]
    if wording.has_score(report):
        observations.append(Observation("NM", wording.SCORE, f"{report.verdict.score:.3f}"))
    if suspected := wording.suspected_class(report):
        observations.append(Observation("CE", wording.SUSPECTED, _coded(suspected), flag))
    for group, finding in enumerate(wording.flagged_findings(report), 1):
        observations.append(Observation("CE", wording.FINDING, _coded(CATALOGUE[finding.name].code), flag, group))
        observations.append(Observation("NM", wording.FINDING_SCORE, f"{finding.score:.3f}", group=group))
        if side := wording.laterality(finding):
            observations.append(Observation("CE", wording.LATERALITY, _coded(side), group=group))
    return observations


def _segment(name: str, fields: Fields) -> str:
    first = 2 if name == "MSH" else 1  # MSH-1 is the separator itself
    return "|".join([name, *(fields.get(number, "") for number in range(first, max(fields) + 1))]).rstrip("|") + "\r"


def _components(values: tuple[str, ...], charset: str) -> str:
    return "^".join(escape(value, charset) for value in values).rstrip("^")


def _coded(code: Code) -> str:
    return f"{code.value}^{code.meaning}^{code.scheme}"


def _report_time(report: Report) -> str:
    return report.created.strftime("%Y%m%d%H%M%S%z")


def _time(dicom_time: str) -> str:
    return dicom_time[:6].ljust(4, "0") if dicom_time else ""
