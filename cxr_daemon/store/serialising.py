"""How records are written to JSON columns and read back. The keys here are part of the stored format."""

import io
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from cxr_daemon.domain.findings import Finding, FindingName, Region, Side, Zone
from cxr_daemon.domain.identity import OrderContext, OrderStatus, PatientDetails, Priority
from cxr_daemon.domain.records import Header, Prior
from cxr_daemon.domain.verdict import Outcome, Verdict

Json = dict[str, Any]

INDEXED_LENGTH = 200
"""Text in an indexed column is cut to this length, as PostgreSQL refuses long index entries."""

_BLANK_HEADER, _BLANK_CONTEXT = Header(), OrderContext()
_VERDICT_KEYS = (
    "reason",
    "reason_code",
    "model",
    "score",
    "threshold",
    "threshold_rule",
    "label",
    "probabilities",
    "member_scores",
    "features",
)


def dump_header(header: Header) -> Json:
    return _without_defaults(header, _BLANK_HEADER) | {"context": dump_context(header.context)}


def load_header(stored: Json) -> Header:
    values = _with_tuples(stored)
    values["context"] = load_context(stored.get("context"))
    return Header(**values)


def dump_context(context: OrderContext) -> Json | None:
    return _without_defaults(context, _BLANK_CONTEXT) or None


def load_context(stored: Json | None) -> OrderContext:
    values = _with_tuples(stored or {})
    if "priority" in values:
        values["priority"] = Priority(values["priority"])
    if "status" in values:
        values["status"] = OrderStatus(values["status"])
    return OrderContext(**values)


def dump_details(details: PatientDetails) -> Json:
    """Return the five columns that hold a patient's details."""
    return vars(details) | {"patient_id": details.patient_id[:INDEXED_LENGTH]}


def load_details(row: Any) -> PatientDetails:
    return PatientDetails(row.patient_id, row.issuer, row.patient_name, row.birth_date, row.sex)


def dump_verdict(verdict: Verdict) -> Json:
    """Return the `verdict` and `activation` columns of a result. Its findings have rows of their own."""
    stored = {"outcome": verdict.outcome.value} | {key: getattr(verdict, key) for key in _VERDICT_KEYS}
    if verdict.activation is None:
        return {"verdict": stored, "activation": None}
    buffer = io.BytesIO()
    np.save(buffer, verdict.activation)
    return {"verdict": stored, "activation": buffer.getvalue()}


def load_verdict(stored: Json, activation: bytes | None = None, findings: Iterable[Finding] = ()) -> Verdict:
    values = {key: stored[key] for key in _VERDICT_KEYS if key in stored}
    if activation:
        values["activation"] = np.load(io.BytesIO(activation))
    return Verdict(Outcome(stored["outcome"]), findings=tuple(findings), **values)


def dump_finding(finding: Finding) -> Json:
    """Return the columns of a finding's row."""
    return {
        "name": finding.name.value,
        "score": finding.score,
        "threshold": finding.threshold,
        "flagged": finding.flagged,
        "regions": [
            {"box": region.box, "peak": region.peak, "side": region.side, "zone": region.zone}
            for region in finding.regions
        ],
    }


def load_finding(row: Any) -> Finding:
    regions = (
        Region(
            tuple(region["box"]),
            tuple(region["peak"]),
            region["side"] and Side(region["side"]),
            region["zone"] and Zone(region["zone"]),
        )
        for region in row.regions
    )
    return Finding(FindingName(row.name), row.score, row.threshold, row.flagged, tuple(regions))


def load_names(stored: Iterable[str] | None) -> frozenset[FindingName]:
    return frozenset(map(FindingName, stored or ()))


def dump_stated(names: Iterable[FindingName], sides: Collection[tuple[FindingName, Side]]) -> Json | None:
    """Write the findings of a study or a message, each with its sides."""
    return {name: sorted(side for of, side in sides if of == name) for name in sorted(names)} or None


def load_stated_sides(stored: Json | list[str] | None) -> frozenset[tuple[FindingName, Side]]:
    """Read the findings' sides. A study that release 0.3.0 stored has only a list of their names."""
    if not isinstance(stored, dict):
        return frozenset()
    return frozenset((FindingName(name), Side(side)) for name, sides in stored.items() for side in sides)


def load_presence(stored: Mapping[str, bool] | None) -> dict[FindingName, bool]:
    """Read a mapping from findings to whether each is present."""
    return {FindingName(name): present for name, present in (stored or {}).items()}


def dump_prior(prior: Prior | None) -> Json | None:
    if prior is None:
        return None
    return {
        "image_id": prior.image_id,
        "study_date": prior.study_date,
        "findings": dict(prior.findings),
        "sides": {name: sorted(sides) for name, sides in prior.sides.items()},
    }


def load_prior(stored: Json | None) -> Prior | None:
    if stored is None:
        return None
    sides = {FindingName(name): frozenset(map(Side, each)) for name, each in stored["sides"].items()}
    return Prior(stored["image_id"], stored["study_date"], load_presence(stored["findings"]), sides)


def _without_defaults(record: Any, blank: Any) -> Json:
    return {name: value for name, value in vars(record).items() if value != getattr(blank, name)}


def _with_tuples(stored: Json) -> Json:
    values = dict(stored)
    for name, value in stored.items():
        if isinstance(value, list):
            values[name] = tuple(value)
    return values
