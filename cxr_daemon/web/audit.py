"""The audit trail, as JSON, as a page and as a table to download."""

import io
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BeforeValidator, Field

from cxr_daemon.domain import audit
from cxr_daemon.domain.audit import Kind, Subject
from cxr_daemon.labels.csv_file import write_table
from cxr_daemon.store import audit_trail
from cxr_daemon.store.audit_trail import Entry, Identity
from cxr_daemon.web import pages
from cxr_daemon.web.rendering import person
from cxr_daemon.web.schemas import PAGE_SIZE, Before, Parameters, Schema, Text, Time
from cxr_daemon.web.site import Admin, Visitor

router = APIRouter()

MAX_EXPORTED_ENTRIES = 20_000
MAX_EXPORTED_ROWS = 100_000
_NAMED_IN_A_ROW = 3
_GROUPS = {
    "opened": ("view", "view_blind", "picture"),
    "review": ("review",),
    "search": (audit.SEARCH,),
    "sign_in": ("sign_in", "sign_in_failed", "sign_in_refused", "sign_out"),
}
_COLUMNS = (
    *("time", "user", "known_as", "address", "action", "remark", "study", "image"),
    *("patient_id", "patient_name", "accession", "patient_id_then", "patient_name_then"),
)


def _none_if_blank(value: Any) -> Any:
    return value or None


Day = Annotated[
    Annotated[date, Field(ge=date(1971, 1, 1), le=date(2999, 12, 31))] | None, BeforeValidator(_none_if_blank)
]


class Question(Parameters):
    patient: Text = Field("", description="A name, a patient ID or an accession number, present or former.")
    user: Text = ""
    action: Literal["", "opened", "review", "search", "sign_in"] = ""
    since: Day = Field(None, description="The first day, in the server's zone.")
    until: Day = Field(None, description="The last day.")
    before: Before = Field(None, description="The last id of the previous page.")


class Concerned(Schema):
    """A study or an image that an entry names. The identity is null if retention or an erasure has removed it."""

    study_id: int | None
    image_id: int | None
    patient_name: str | None = None
    patient_id: str | None = None
    accession: str | None = None
    patient_name_then: str | None = Field(None, description="If the patient has been corrected since the entry.")
    patient_id_then: str | None = None


class AuditEntry(Schema):
    id: int
    at: Time
    user_name: str
    known_as: str | None = Field(description="The name that the sign-on provider gives the user.")
    address: str
    action: str
    detail: str
    remark: str = Field(description="The detail without its numbers.")
    concerns: list[Concerned] = Field(description="The first few studies or images, or those of the patient asked for.")
    others: int = Field(description="How many more it names.")


@dataclass(frozen=True)
class _Answer:
    entries: list[Entry]
    subjects: Collection[Subject] | None
    """Those of the patient who was asked for."""
    truncated: bool = False


@router.get("/api/audit")
def get_audit(visitor: Admin, question: Annotated[Question, Query()]) -> list[AuditEntry]:
    """List who saw and did what, newest first."""
    return _described(visitor, _answer(visitor, question, PAGE_SIZE), _NAMED_IN_A_ROW)


@router.get("/api/audit.csv", response_class=Response)
def export_audit(visitor: Admin, question: Annotated[Question, Query()]) -> Response:
    """Give the entries as a table, with a row for each study or image that an entry names."""
    answer = _answer(visitor, question, MAX_EXPORTED_ENTRIES + 1)
    if answer.truncated:
        raise HTTPException(422, "Too many studies match for a complete export. Give the whole patient ID.")
    rows = sum(len(_named(entry, answer)) or 1 for entry in answer.entries)
    if len(answer.entries) > MAX_EXPORTED_ENTRIES or rows > MAX_EXPORTED_ROWS:
        limits = f"{MAX_EXPORTED_ENTRIES:,} entries and {MAX_EXPORTED_ROWS:,} rows"
        raise HTTPException(422, f"An export may have {limits}. Choose a patient, a user or fewer days.")
    table = io.StringIO(newline="")
    write_table(table, _COLUMNS, _rows(_described(visitor, answer, MAX_EXPORTED_ROWS, "export_audit")))
    visitor.audit("export", f"{len(answer.entries)} entries of the audit trail")
    headers = {"Content-Disposition": f'attachment; filename="audit-{date.today()}.csv"'}
    return Response(table.getvalue().encode("utf-8-sig"), media_type="text/csv", headers=headers)


@router.get("/audit", include_in_schema=False)
def audit_page(visitor: Admin, question: Annotated[Question, Query()]) -> Response:
    answer = _answer(visitor, question, PAGE_SIZE)
    entries = _described(visitor, answer, _NAMED_IN_A_ROW)
    return pages.page("audit", visitor, question=question, entries=entries, truncated=answer.truncated)


def _answer(visitor: Visitor, question: Question, limit: int) -> _Answer:
    database = visitor.site.database
    subjects, truncated, until = None, False, None
    if question.since and question.until and question.since > question.until:
        raise HTTPException(422, "The first day is after the last one.")
    if question.patient.strip():
        subjects, truncated = audit_trail.find_subjects(database, question.patient)
    if question.until:
        until = question.until + timedelta(1)
    actions = _GROUPS.get(question.action, ())
    wanted = audit_trail.Filter(subjects, question.user.strip(), actions, _start_of(question.since), _start_of(until))
    entries = audit_trail.entries(database, wanted, question.before, limit)
    visitor.audit_search(question.patient, sorted(number for kind, number in subjects or () if kind == Kind.STUDY))
    return _Answer(entries, subjects, truncated)


def _start_of(day: date | None) -> float | None:
    if day is None:
        return None
    return datetime.combine(day, time()).timestamp()


def _named(entry: Entry, answer: _Answer) -> list[Subject]:
    """Return what an entry names of the patient who was asked for. A picture's entry counts once."""
    named = audit.subjects(entry.detail)
    if answer.subjects is not None:
        named = [subject for subject in named if subject in answer.subjects]
    if entry.action == "picture":
        return named[:1]
    return named


def _described(visitor: Visitor, answer: _Answer, most: int, action: str = "view_audit") -> list[AuditEntry]:
    """Name the patients of some entries, and record that the visitor was shown them."""
    database = visitor.site.database
    named = {entry.id: _named(entry, answer)[:most] for entry in answer.entries}
    identities = audit_trail.identities(database, {subject for each in named.values() for subject in each})
    names = audit_trail.known_as(database, [entry.user_name for entry in answer.entries])
    for kind in Kind:
        visitor.audit_listing(sorted(subject.number for subject in identities if subject.kind == kind), action, kind)
    described = []
    for entry in answer.entries:
        concerns = [_concerned(subject, identities.get(subject), entry.at) for subject in named[entry.id]]
        others = 0
        if entry.action != "picture":
            others = len(audit.subjects(entry.detail)) - len(concerns)
        more = {"known_as": names.get(entry.user_name), "remark": audit.remark(entry.detail), "others": others}
        described.append(AuditEntry.model_validate(vars(entry) | more | {"concerns": concerns}))
    return described


def _concerned(subject: Subject, identity: Identity | None, at: float) -> Concerned:
    concerned = Concerned(study_id=subject.number, image_id=None)
    if subject.kind == Kind.IMAGE:
        concerned = Concerned(study_id=identity and identity.study_id, image_id=subject.number)
    if identity is None:
        return concerned
    now, then = identity.details, identity.at(at)
    concerned.patient_name, concerned.patient_id = now.patient_name, now.patient_id
    concerned.accession = identity.accession
    if (then.patient_name, then.patient_id) != (now.patient_name, now.patient_id):
        concerned.patient_name_then, concerned.patient_id_then = then.patient_name, then.patient_id
    return concerned


def _rows(entries: list[AuditEntry]) -> Iterator[list[object]]:
    for entry in entries:
        when = entry.at.astimezone().isoformat(timespec="seconds")
        act: list[object] = [when, entry.user_name, entry.known_as, entry.address, entry.action, entry.remark]
        for each in entry.concerns or [Concerned(study_id=None, image_id=None)]:
            now = [each.patient_id, each.patient_name and person(each.patient_name), each.accession]
            then = [each.patient_id_then, each.patient_name_then and person(each.patient_name_then)]
            yield [*act, each.study_id, each.image_id, *now, *then]
