"""The worklist, as JSON and as a page, and the announcement of urgent studies that arrive."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import Field

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.store import accounts, conflicts, worklist
from cxr_daemon.store.worklist import Entry
from cxr_daemon.web import pages
from cxr_daemon.web.rendering import render
from cxr_daemon.web.schemas import PAGE_SIZE, Finding, Order, Schema, State, Time, not_looked_for
from cxr_daemon.web.selection import Selection
from cxr_daemon.web.site import Reader, Visitor
from cxr_daemon.web.summaries import Summary, summarise

router = APIRouter()

_MAX_CONFLICTS = 1000
_MAX_ARRIVALS = 20


class Listed(Schema):
    id: int
    order: Order
    received_at: Time
    device: str
    view: str
    image_id: int = Field(description="The deciding image.")
    is_read: bool
    has_conflict: bool = Field(description="Whether it has a part in an open identity conflict.")
    state: State | None = Field(None, description="Null while blind mode hides the result, as is all that follows.")
    label: str | None = None
    score: float | None = None
    reason: str | None = None
    findings: list[Finding] = Field([], description="Those that are flagged in any of its images.")
    not_looked_for: list[FindingName] = Field([], description="By the model that scored it.")
    previous_study_date: str | None = Field(None, description="Of the frontal with which the findings are compared.")
    readers_differ: bool = False


class Worklist(Schema):
    studies: list[Listed]
    next: str | None = Field(description="Pass it as `after` for the next page.")
    truncated: bool = Field(description="The search matches more studies than were looked at.")
    unread_flagged: int | None = Field(description="Counted as far as 1000. Null in blind mode.")
    unread_not_analysed: int


@router.get("/api/studies")
def list_studies(visitor: Reader, selection: Annotated[Selection, Query()]) -> Worklist:
    """List the studies: first the unread ones that are flagged or were ordered urgently, the most pressing on top."""
    database = visitor.site.database
    found = worklist.page(database, selection.filter(visitor), selection.cursor, PAGE_SIZE)
    visitor.audit_search(selection.q, [entry.study.id for entry in found.entries])
    unread_flagged = None
    if not visitor.is_blind:
        unread_flagged = worklist.unread(database, Outcome.FLAGGED)
    return Worklist(
        studies=_listed(visitor, found.entries),
        next="_".join(map(str, found.next or ())) or None,
        truncated=found.truncated,
        unread_flagged=unread_flagged,
        unread_not_analysed=worklist.unread(database, Outcome.NOT_ANALYSED),
    )


@router.get("/", include_in_schema=False)
def worklist_page(visitor: Reader, selection: Annotated[Selection, Query()]) -> Response:
    latest_result = worklist.latest_result_id(visitor.site.database)
    shown = selection.as_on_page()
    return pages.page(
        "worklist",
        visitor,
        worklist=list_studies(visitor, shown),
        selection=selection,
        read=shown.read,
        latest_result=latest_result,
    )


@router.get("/arrivals", include_in_schema=False)
def arrivals(visitor: Reader, after: Annotated[int, Query(ge=0, lt=1 << 62)]) -> HTMLResponse:
    """Render the unread urgent studies that have had a result since the one that the page names."""
    database = visitor.site.database
    latest_result, entries = worklist.latest_result_id(database), []
    if not visitor.is_blind and latest_result > after:
        entries = worklist.urgent_since(database, after, _MAX_ARRIVALS)
    return render("arrivals", studies=_listed(visitor, entries), latest_result=latest_result)


@router.post("/blind", include_in_schema=False)
def set_blind_mode(visitor: Reader, mode: pages.Field) -> Response:
    accounts.set_blind(visitor.site.database, visitor.name, mode == "on")
    visitor.audit("blind_mode", mode)
    return RedirectResponse("/", 303)


def _listed(visitor: Visitor, entries: Sequence[Entry]) -> list[Listed]:
    """Describe some studies, and record that the visitor was shown them."""
    if not entries:
        return []
    in_conflict = {
        party.study_id
        for conflict in conflicts.newest_open(visitor.site.database, _MAX_CONFLICTS)
        for party in filter(None, (conflict.earlier, conflict.later))
    }
    summaries = summarise(visitor, entries)
    visitor.audit_listing(each.entry.study.id for each in summaries if not each.is_hidden)
    visitor.audit_listing((each.entry.study.id for each in summaries if each.is_hidden), "list_blind")
    return [_row(summary, summary.entry.study.id in in_conflict) for summary in summaries]


def _row(summary: Summary, has_conflict: bool) -> Listed:
    study, image, verdict = summary.entry.study, summary.entry.image, summary.verdict
    row = Listed(
        id=study.id,
        order=Order.of(summary.entry.order, image.header),
        received_at=study.received_at,
        device=image.header.device or image.caller,
        view=image.header.view,
        image_id=image.id,
        is_read=study.is_read,
        has_conflict=has_conflict,
    )
    if summary.is_hidden:
        return row
    prior = summary.prior
    result = {
        "state": verdict.outcome.value,
        "label": verdict.label,
        "score": verdict.score,
        "reason": verdict.reason,
        "findings": Finding.each_of(verdict.flagged_findings, prior),
        "not_looked_for": not_looked_for(verdict),
        "previous_study_date": prior and prior.study_date,
        "readers_differ": summary.readers_differ,
    }
    return row.model_copy(update=result)
