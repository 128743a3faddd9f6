"""A FHIR R4 transaction. A study's resources have fixed ids and are PUT, so a retry creates nothing twice."""

import json
import re
import uuid
from typing import Any
from urllib.parse import quote

from cxr_daemon.config.destinations import FhirDestination
from cxr_daemon.domain.findings import CATALOGUE, Code, Finding
from cxr_daemon.domain.identity import OrderContext
from cxr_daemon.domain.records import PRODUCT, Header, Message, Report
from cxr_daemon.reporting import wording

Json = dict[str, Any]

_HL7 = "http://terminology.hl7.org/CodeSystem"
_SYSTEMS = {
    "DCM": "http://dicom.nema.org/resources/ontology/DCM",
    "LN": "http://loinc.org",
    "SCT": "http://snomed.info/sct",
    wording.LOCAL: f"urn:{PRODUCT}:codes",
}


def build(report: Report, destination: FhirDestination) -> Message:
    observations = _observations(report, destination)
    resources = [*observations, _diagnostic_report(report, destination, observations)]
    identifier = uuid.UUID(report.id).urn
    bundle = {
        "resourceType": "Bundle",
        "identifier": {"system": "urn:ietf:rfc:3986", "value": identifier},
        "type": "transaction",
        "entry": [
            {
                "fullUrl": f"{destination.url.rstrip('/')}/{_address(resource)}",
                "resource": resource,
                "request": {"method": "PUT", "url": _address(resource)},
            }
            for resource in resources
        ],
    }
    return Message("fhir", identifier, json.dumps(_without_blanks(bundle), ensure_ascii=False).encode())


def _diagnostic_report(report: Report, destination: FhirDestination, observations: list[Json]) -> Json:
    study = {"system": "urn:dicom:uid", "value": f"urn:oid:{report.header.study_uid}"}
    resource = _resource("DiagnosticReport", "report", wording.CHEST_XRAY, report, destination)
    if procedure := report.header.context.procedure:
        code, meaning, scheme, *_ = (*procedure, "", "")
        resource["code"]["coding"].append({"system": _SYSTEMS.get(scheme), "code": code, "display": meaning})
    return resource | {
        "category": [_concept_in(f"{_HL7}/v2-0074", "RAD", "Radiology")],
        "basedOn": _requests(report.header, destination),
        "imagingStudy": [{"type": "ImagingStudy", "identifier": study}],
        "result": [{"reference": _address(observation)} for observation in observations],
        "conclusion": wording.text(report),
    }


def _requests(header: Header, destination: FhirDestination) -> list[Json]:
    """Refer to the order by each of its numbers. A result has no element for a priority, so the references show it."""
    context = header.context
    numbers = [
        ("ACSN", "Accession ID", destination.accession_system, header.accession),
        ("PLAC", "Placer Identifier", None, context.placer_number),
        ("FILL", "Filler Identifier", None, context.filler_number),
    ]
    return [
        {
            "type": "ServiceRequest",
            "identifier": {"type": _concept_in(f"{_HL7}/v2-0203", code, name), "system": system, "value": number},
            "display": context.priority and f"Priority: {context.priority.name.lower()}",
        }
        for code, name, system, number in numbers
        if number
    ]


def _encounter(context: OrderContext) -> Json:
    encounter: Json = {"display": " ".join(filter(None, context.location))}
    if context.visit_number:
        kind = _concept_in(f"{_HL7}/v2-0203", "VN", "Visit number")
        encounter |= {"type": "Encounter", "identifier": {"type": kind, "value": context.visit_number}}
    return encounter


def _observations(report: Report, destination: FhirDestination) -> list[Json]:
    """Make the triage, the score, and each finding that was looked for, so that a later message can replace each."""
    triage = _observation(wording.TRIAGE.value, wording.TRIAGE, report, destination)
    triage["valueCodeableConcept"] = _concept(wording.state(report))
    if suspected := wording.suspected_class(report):
        triage["interpretation"] = _abnormal()
        triage["component"] = [{"code": _concept(wording.SUSPECTED), "valueCodeableConcept": _concept(suspected)}]
    if report.verdict.score is None:
        return [triage]
    score = _observation(wording.SCORE.value, wording.SCORE, report, destination)
    if not report.withdraws:
        score["valueQuantity"] = _quantity(report.verdict.score)
    return [triage, score, *(_finding(finding, report, destination) for finding in report.verdict.findings)]


def _finding(finding: Finding, report: Report, destination: FhirDestination) -> Json:
    observation = _observation(finding.name.replace("_", "-"), CATALOGUE[finding.name].code, report, destination)
    if report.withdraws:
        return observation
    observation["valueCodeableConcept"] = _concept(wording.state_code("flagged" if finding.flagged else "not_flagged"))
    observation["component"] = [{"code": _concept(wording.FINDING_SCORE), "valueQuantity": _quantity(finding.score)}]
    if finding.flagged:
        observation["interpretation"] = _abnormal()
    if finding.regions and (zone := finding.regions[0].zone):
        observation["bodySite"] = _concept(wording.ZONES[zone]) | {"text": wording.place(finding.regions[0])}
    if side := wording.laterality(finding):
        observation["component"].append({"code": _concept(wording.LATERALITY), "valueCodeableConcept": _concept(side)})
    return observation


def _observation(name: str, code: Code, report: Report, destination: FhirDestination) -> Json:
    return _resource("Observation", name, code, report, destination) | {
        "category": [_concept_in(f"{_HL7}/observation-category", "imaging", "Imaging")],
        "device": {"display": report.verdict.model or PRODUCT},
        "note": [{"text": wording.NOTICE}],
    }


def _abnormal() -> list[Json]:
    return [_concept_in(f"{_HL7}/v3-ObservationInterpretation", "A", "Abnormal")]


def _quantity(score: float) -> Json:
    return {"value": round(score, 3), "system": "http://unitsofmeasure.org", "code": "1"}


def _resource(kind: str, name: str, code: Code, report: Report, destination: FhirDestination) -> Json:
    header, day = report.header, report.header.study_date
    patient = {
        "system": destination.patient_id_system,
        "value": header.patient_id,
        "assigner": {"display": header.issuer},
    }
    return {
        "resourceType": kind,
        "id": f"{report.study_key or header.study_key}-{name}",
        "status": "entered-in-error" if report.withdraws else "preliminary",
        "code": _concept(code),
        "subject": {
            "reference": _patient_search(header.patient_id, destination),
            "type": "Patient",
            "identifier": header.patient_id and patient,
            "display": header.patient_name.replace("^", " ").strip() or "Unnamed",
        },
        "encounter": _encounter(header.context),
        "effectiveDateTime": wording.iso_date(day),
        "issued": report.created.isoformat(timespec="seconds"),
    }


def _patient_search(patient_id: str, destination: FhirDestination) -> str | None:
    """Write a conditional reference, which the server replaces with the one patient that it finds."""
    if destination.patient_reference != "conditional" or not patient_id:
        return None
    system, value = (re.sub(r"[\\|,$]", r"\\\g<0>", text) for text in (destination.patient_id_system or "", patient_id))
    return f"Patient?identifier={quote(system, safe='')}|{quote(value, safe='')}"


def _address(resource: Json) -> str:
    return f"{resource['resourceType']}/{resource['id']}"


def _concept(code: Code) -> Json:
    return _concept_in(_SYSTEMS[code.scheme], code.value, code.meaning)


def _concept_in(system: str, code: str, text: str) -> Json:
    return {"coding": [{"system": system, "code": code}], "text": text}


def _without_blanks(value: Any) -> Any:
    """FHIR allows no null, empty string, list or object."""
    if isinstance(value, list):
        return [_without_blanks(item) for item in value]
    if isinstance(value, dict):
        cleaned = {key: _without_blanks(item) for key, item in value.items()}
        return {key: item for key, item in cleaned.items() if item not in (None, "", [], {})}
    return value
