"""The ORU^R01, modelled on IHE Results Distribution (RAD-128)."""

import functools

from hl7apy.core import Segment

from cxr_daemon.config.destinations import Hl7Destination
from cxr_daemon.domain.records import Message, Report
from cxr_daemon.protocols.hl7_text import CODECS, escape, person_name
from cxr_daemon.reporting import wording

PRIORITIES = {"A": "A^ASAP^HL70485", "S": "S^Stat^HL70485"}
_STUDY = wording.Code("113014", "DCM", "DICOM Study")
_ROUTE = ("sending_application", "sending_facility", "receiving_application", "receiving_facility")


def build(report: Report, destination: Hl7Destination) -> Message:
    header, charset, control_id = report.header, destination.charset, report.id[:20].upper()
    finding = wording.finding(report)
    issuer = escape(header.issuer or destination.issuer, charset)
    values = {
        # The four routing fields are HD values, so the configuration may give their components.
        **{name: "^".join(escape(part, charset) for part in getattr(destination, name).split("^")) for name in _ROUTE},
        "now": report.created.strftime("%Y%m%d%H%M%S%z"),
        "control_id": control_id,
        "processing_id": destination.processing_id,
        "charset": charset,
        "patient": header.patient_id and f"{escape(header.patient_id, charset)}^^^{issuer}".rstrip("^"),
        "name": person_name(header.patient_name, charset),
        "birth_date": header.birth_date,
        "sex": header.sex,
        "accession": escape(header.accession, charset),
        "study_time": header.study_date and header.study_date + _time(header.study_time) + header.utc_offset,
        "study_uid": escape(header.study_uid, charset),
        "status": "C" if report.withdraws else "R",
        "observation_status": "W" if report.withdraws else "R",
        "timing": f"^^^^^{destination.priority}" if finding else "",
        "priority": PRIORITIES[destination.priority] if finding else "",
        "flag": "A" if finding else "",
        "text": escape(wording.text(report), charset),
        "state": _coded(wording.state(report)),
        "score": f"{report.verdict.score or 0:.3f}",
        "finding": _coded(finding) if finding else "",
    }
    layout = _layout(destination.version, tuple(destination.accession_fields), wording.has_score(report), bool(finding))
    text = "".join(segment.format_map(values).rstrip("|") + "\r" for segment in layout)
    return Message("oru", control_id, text.encode(CODECS[charset]))


@functools.cache
def _layout(version: str, accession_fields: tuple[str, ...], scored: bool, flagged: bool) -> tuple[str, ...]:
    """The segments as hl7apy lays them out for this version, with {names} where the values go."""
    procedure = _coded(wording.CHEST_XRAY)
    route = {number: f"{{{name}}}" for number, name in enumerate(_ROUTE, 3)}
    accession = {int(field.removeprefix("OBR-")): "{accession}" for field in accession_fields}
    observations = [
        ("ST", _STUDY, "{study_uid}", ""),
        ("TX", wording.IMAGING_REPORT, "{text}", "{flag}"),
        ("CE", wording.TRIAGE, "{state}", ""),
    ]
    observations += [("NM", wording.SCORE, "{score}", "")] * scored + [
        ("CE", wording.SUSPECTED, "{finding}", "{flag}")
    ] * flagged
    segments = [
        (
            "MSH",
            {
                1: "|",
                2: "^~\\&",
                **route,
                7: "{now}",
                9: "ORU^R01^ORU_R01",
                10: "{control_id}",
                11: "{processing_id}",
                12: version,
                18: "{charset}",
            },
        ),
        ("PID", {1: "1", 3: "{patient}", 5: "{name}", 7: "{birth_date}", 8: "{sex}"}),
        ("PV1", {1: "1", 2: "U"}),
        (
            "OBR",
            {
                1: "1",
                **accession,
                4: procedure,
                7: "{study_time}",
                22: "{now}",
                24: "RAD",
                25: "{status}",
                27: "{timing}",
                44: procedure,
            },
        ),
        *[("TQ1", {1: "1", 9: "{priority}"})] * (version >= "2.5"),
        *(
            ("OBX", {1: str(number), 2: kind, 3: _coded(code), 4: "1", 5: value, 8: flag, 11: "{observation_status}"})
            for number, (kind, code, value, flag) in enumerate(observations, 1)
        ),
    ]
    return tuple(_segment(name, version, fields) for name, fields in segments)


def _segment(name: str, version: str, fields: dict[int, str]) -> str:
    segment = Segment(name, version=version)
    for number, value in fields.items():
        if value:
            setattr(segment, f"{name}_{number}", value)
    return segment.to_er7()


def _coded(code: wording.Code) -> str:
    return f"{code.value}^{code.meaning}^{code.scheme}"


def _time(dicom_time: str) -> str:
    return dicom_time[:6].ljust(4, "0") if dicom_time else ""
