"""Rewrites the parts of the docs that come from the code: `uv run python docs/generate.py`. A test keeps them true."""

import json
import re
import typing
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from pydantic.fields import FieldInfo
from pydicom.uid import UID

from cxr_daemon.config import alerts, archive, base, destinations, settings
from cxr_daemon.config.eligibility import Eligibility
from cxr_daemon.config.hl7_listener import Hl7Listener
from cxr_daemon.config.stow import Stow
from cxr_daemon.config.web import Oidc, Web
from cxr_daemon.domain.findings import Finding, FindingName, Region, Side, Zone
from cxr_daemon.domain.records import Header, Report
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.intake import contexts, eligibility, listener, receiver
from cxr_daemon.protocols.conformance import SOP_CLASSES
from cxr_daemon.reporting import oru

SECTIONS: dict[str, type[base.Section]] = {
    "Top level": settings.Config,
    "[listener]": settings.Listener,
    "[stow]": Stow,
    "[hl7_listener]": Hl7Listener,
    "[limits]": settings.Limits,
    "[eligibility]": Eligibility,
    "[model]": settings.Model,
    "[model.ray]": settings.Ray,
    "[quality]": settings.Quality,
    "[retention]": settings.Retention,
    "[web]": Web,
    "[web.oidc]": Oidc,
    "[archive]": archive.BaseArchive,
    '[archive] with kind = "dicom"': archive.DicomArchive,
    '[archive] with kind = "dicomweb"': archive.DicomwebArchive,
    "[alerts]": alerts.Alerts,
    "[alerts.email]": alerts.Email,
    "[alerts.webhook]": alerts.Webhook,
    "[[destinations]]": destinations.BaseDestination,
    'kind = "dicom"': destinations.DicomDestination,
    'kind = "dicomweb"': destinations.DicomwebDestination,
    'kind = "hl7"': destinations.Hl7Destination,
    'kind = "fhir"': destinations.FhirDestination,
    "`tls` of a listener or the web": base.ServerTls,
    "`tls` towards a server": base.ClientTls,
    "Secrets": base.Secret,
}


def table(titles: tuple[str, ...], rows: Iterable[Iterable[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (titles, ["---"] * len(titles), *rows))


def choices(annotation: object) -> Iterator[str]:
    for argument in typing.get_args(annotation):
        yield from [f"`{argument}`"] if typing.get_origin(annotation) is typing.Literal else choices(argument)


def key_row(name: str, field: FieldInfo) -> tuple[str, str, str]:
    if field.is_required() or field.default is None or isinstance(field.default, base.Section):
        default = "required" if field.is_required() else ""
    else:
        default = f"`{json.dumps(field.default, ensure_ascii=False)}`"
    options = ", ".join(choices(field.annotation)) if name != "kind" else ""
    return f"`{name}`", default, f"{field.description} Of: {options}." if options else str(field.description)


def configuration() -> str:
    parts = []
    for title, section in SECTIONS.items():
        shared = (destinations.BaseDestination, archive.BaseArchive)
        inherited = [name for common in shared if common in section.__mro__[1:] for name in common.model_fields]
        rows = [key_row(name, field) for name, field in section.model_fields.items() if name not in inherited]
        parts += [f"## {title}", section.__doc__, table(("key", "default", "meaning"), rows)]
    return "\n\n".join(filter(None, parts))


def uids(values: Iterable[UID]) -> str:
    return table(("name", "UID"), ((value.name, value) for value in values))


def message(verdict: Verdict, number: int, withdraws: str | None = None) -> str:
    header = Header(
        study_uid="2.25.1001",
        patient_id="12345",
        issuer="NORTH",
        patient_name="Müller^Zoë",
        birth_date="19600203",
        sex="F",
        accession="A1001",
        study_date="20270104",
        study_time="093000",
    )
    report = Report(header, verdict, withdraws, f"{number}" * 32, datetime.fromisoformat("2027-01-04T09:30:41+01:00"))
    ris = destinations.Hl7Destination(name="ris", kind="hl7", host="ris", port=2575)
    return "```\n" + oru.build(report, ris).payload.decode().replace("\r", "\n") + "```"


REGION = Region((0.12, 0.18, 0.40, 0.42), (0.27, 0.30), Side.RIGHT, Zone.UPPER)
OPACITY = Finding(FindingName.OPACITY, 0.91, 0.3, True, (REGION,))
CLEAR = tuple(Finding(name, 0.02, 0.3, False) for name in list(FindingName)[:3])
NOT_FLAGGED = Verdict(Outcome.NOT_FLAGGED, model="cxr-ensemble/0123456789", score=0.08, threshold=0.4, findings=CLEAR)
FLAGGED = replace(NOT_FLAGGED, outcome=Outcome.FLAGGED, score=0.93, findings=(OPACITY, *CLEAR[1:]))
BLOCKS = {
    "configuration": configuration,
    "analysed classes": lambda: uids(eligibility.RADIOGRAPHS),
    "lossless syntaxes": lambda: uids(contexts.LOSSLESS),
    "lossy syntaxes": lambda: uids(contexts.LOSSY),
    "sent classes": lambda: table(
        ("`documents`", "class", "UID"), ((f"`{k}`", v.name, v) for k, v in SOP_CLASSES.items())
    ),
    "rejections": lambda: table(("result, source, reason", "when"), listener.REJECTIONS.values()),
    "statuses": lambda: table(
        ("status", "cause"), ((f"{code:04X}", kind.replace("_", " ")) for kind, code in receiver.REFUSALS.items())
    ),
    "flagged": lambda: message(FLAGGED, 1),
    "not flagged": lambda: message(NOT_FLAGGED, 2),
    "not analysed": lambda: message(Verdict(Outcome.NOT_ANALYSED, "the image has no pixel data"), 3),
    "withdrawn": lambda: message(FLAGGED, 4, withdraws="1"),
}


def regenerated(text: str) -> str:
    block = r"(<!-- generated: (.*?) -->\n).*?(<!-- end -->)"
    return re.sub(block, lambda found: f"{found[1]}{BLOCKS[found[2]]()}\n{found[3]}", text, flags=re.S)


if __name__ == "__main__":
    for page in Path(__file__).parent.glob("*.md"):
        if (text := regenerated(page.read_text("utf-8"))) != page.read_text("utf-8"):
            page.write_text(text, "utf-8")
