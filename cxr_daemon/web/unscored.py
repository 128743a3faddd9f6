"""The images that got no score, as JSON and as a page."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

from cxr_daemon.domain.audit import Kind, Subject
from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.store import audit_trail, unscored
from cxr_daemon.web import pages
from cxr_daemon.web.schemas import PAGE_SIZE, Before, ImageResult, Parameters, Text
from cxr_daemon.web.site import Admin, Visitor

router = APIRouter()


class Wanted(Parameters):
    outcome: Literal["ignored", "not_analysed"] = "not_analysed"
    q: Text = Field("", description="A name, a patient ID or an accession number.")
    device: Text = ""
    before: Before = Field(None, description="The last id of the previous page.")

    def address(self, **changes: object) -> str:
        return f"/unscored?{self.query(**changes)}"


@router.get("/api/images")
def list_unscored(visitor: Admin, wanted: Annotated[Wanted, Query()]) -> list[ImageResult]:
    """List the newest images that got no score, with the reason."""
    return _listed(visitor, wanted)[0]


@router.get("/unscored", include_in_schema=False)
def unscored_page(visitor: Admin, wanted: Annotated[Wanted, Query()]) -> Response:
    images, truncated = _listed(visitor, wanted)
    devices = {*unscored.devices(visitor.site.database, Outcome(wanted.outcome)), wanted.device} - {""}
    return pages.page(
        "unscored",
        visitor,
        wanted=wanted,
        images=images,
        devices=sorted(devices),
        searched=truncated and unscored.MAX_READ,
    )


def _listed(visitor: Visitor, wanted: Wanted) -> tuple[list[ImageResult], bool]:
    """Return a page of images, and whether its search has left older ones out."""
    database, outcome, among = visitor.site.database, Outcome(wanted.outcome), None
    if wanted.q.strip():
        among = unscored.find(database, outcome, wanted.q)
    images = unscored.page(database, outcome, wanted.device, among, wanted.before, PAGE_SIZE)
    numbers = [image.id for image in images]
    visitor.audit_search(wanted.q, numbers, Kind.IMAGE)
    visitor.audit_listing(numbers, kind=Kind.IMAGE)
    identities = audit_trail.identities(database, [Subject(Kind.IMAGE, number) for number in numbers])
    listed = [ImageResult.of(image) for image in images]
    for image in listed:
        if identity := identities.get(Subject(Kind.IMAGE, image.id)):
            image.patient_name, image.patient_id = identity.details.patient_name, identity.details.patient_id
    return listed, bool(among and among.truncated)
