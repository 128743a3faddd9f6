"""One study, as JSON and as a page."""

from dataclasses import replace
from typing import Literal
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Response
from pydantic import Field

from cxr_daemon.domain.orders import Image
from cxr_daemon.domain.records import PRODUCT, Withdrawal
from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.store import audit_trail, conflicts, deliveries, images, opinions, orders, studies, worklist
from cxr_daemon.store.database import Database
from cxr_daemon.web import pages
from cxr_daemon.web.reviews import version_of
from cxr_daemon.web.schemas import Delivery, ImageResult, Number, Opinion, Order, Result, Schema, State, Time
from cxr_daemon.web.selection import PassedAlong, Selection
from cxr_daemon.web.site import Reader
from cxr_daemon.web.summaries import summary_of

router = APIRouter()


class ConflictParty(Schema):
    image_id: int
    study_id: int
    accession: str
    patient_id: str


class Conflict(Schema):
    kind: Literal["same_picture", "identity_returned"]
    found_at: Time
    earlier: ConflictParty | None
    later: ConflictParty


class Report(Schema):
    reported_at: Time
    text: str | None


class Study(Schema):
    id: int
    order: Order
    received_at: Time
    is_read: bool
    image_id: int | None = Field(description="The deciding image.")
    is_hidden: bool = Field(description="Whether blind mode hides the result, and all that would tell of it.")
    images: list[ImageResult]
    ignored_images: list[ImageResult] = Field(description="Such as a lateral. Their pixels are not kept.")
    conflicts: list[Conflict] = Field(description="The open identity conflicts in which it has a part.")
    viewer_url: str | None
    previous: ImageResult | None = Field(None, description="The patient's previous frontal.")
    state: State | None = Field(None, description="Null if every result is withdrawn, or is hidden.")
    result: Result | None = Field(None, description="The deciding image's, with the findings of all the images.")
    version: str | None = Field(None, description="It changes with the result. A review may name it.")
    opinions: list[Opinion] = Field([], description="Every reader's, on any of its results, oldest first.")
    readers_differ: bool = False
    deliveries: list[Delivery] = []
    report: Report | None = Field(None, description="The radiologist's final report, from the RIS.")


@router.get("/api/studies/{study_id}")
def get_study(visitor: Reader, study_id: Number) -> Study:
    """Describe a study with its images, findings, opinions and deliveries."""
    database = visitor.site.database
    stored, found = studies.get(database, study_id), images.of_study(database, study_id)
    if not (stored and found):
        raise HTTPException(404, "There is no such study.")
    summary = summary_of(visitor, study_id)
    # The results of a withdrawn study stay hidden in blind mode, since its images may stand in another.
    is_hidden = visitor.is_blind and (summary is None or summary.is_hidden)
    visitor.audit({False: "view", True: "view_blind"}[is_hidden], f"study {study_id}")

    order = orders.by_id(database, [stored.order_id])[stored.order_id]
    header = next((image for image in found if image.id == stored.image_id), found[-1]).header
    study = Study(
        id=stored.id,
        order=Order.of(order, header),
        received_at=stored.received_at,
        is_read=stored.is_read,
        image_id=stored.image_id,
        is_hidden=is_hidden,
        images=[ImageResult.of(_with_successor(database, image), is_hidden) for image in found],
        ignored_images=[ImageResult.of(image) for image in _ignored_beside(database, found)],
        conflicts=conflicts.of_study(database, study_id),
        viewer_url=None,
    )
    if template := visitor.site.web.viewer_url:
        names = ("study_uid", "accession", "patient_id")
        study.viewer_url = template.format_map({name: quote(getattr(study.order, name), safe="") for name in names})
    if summary:
        study.version = version_of(visitor, summary)
        if summary.previous:
            study.previous = ImageResult.of(summary.previous, is_hidden=visitor.is_blind)
    if is_hidden:
        return study

    if summary:
        study.result = Result.of(summary.verdict, summary.prior)
        study.state = summary.verdict.outcome.value  # type: ignore[assignment]
        study.readers_differ = summary.readers_differ
    present = [image.id for image in found if not image.moved_to]
    study.opinions = [Opinion.model_validate(each) for each in opinions.on_images(database, present)]
    for image in study.images:
        image.feedback = next((each for each in reversed(study.opinions) if each.image_id == image.id), None)
    study.deliveries = [Delivery.model_validate(each) for each in deliveries.of_studies(database, [study_id])]
    if order.reported_at:
        study.report = Report(reported_at=order.reported_at, text=order.report_text)
    return study


@router.get("/studies/{study_id}", include_in_schema=False)
def study_page(visitor: Reader, study_id: Number, image: int | None = None, query: PassedAlong = "") -> Response:
    database, study = visitor.site.database, get_study(visitor, study_id)
    by_id = {each.id: each for each in study.images}
    deciding = by_id.get(study.image_id or 0)
    current = [each for each in study.opinions if deciding and each.result_id == deciding.result_id]
    return pages.page(
        "study",
        visitor,
        study=study,
        deciding=deciding,
        first_shown=by_id.get(image or 0) or deciding or study.images[-1],
        mine=next((each for each in current if each.user_name == visitor.name), None),
        known_as=audit_trail.known_as(database, [each.user_name for each in study.opinions]),
        selection=Selection.from_query(query),
        latest_result=worklist.latest_result_id(database),
    )


def _with_successor(database: Database, image: Image) -> Image:
    """Point a corrected image to the study of its corrected copy, where that copy is an image of its own."""
    if image.withdrawal != Withdrawal.CORRECTED or image.moved_to:
        return image
    for copy in reversed(images.with_uid(database, image.header.sop_instance_uid)):
        if copy.stands and copy.study_id != image.study_id:
            return replace(image, moved_to=copy.study_id)
    return image


def _ignored_beside(database: Database, found: list[Image]) -> list[Image]:
    """Return the pictures that came with a study's images and were ignored."""
    headers = [image.header for image in found]
    if not headers[-1].study_uid:
        return []
    return [
        image
        for image in images.with_study_uid(database, headers[-1].study_uid)
        if image.outcome == Outcome.IGNORED
        and image.header.short_side
        and image.header.manufacturer != PRODUCT
        and any(image.header.study_key == header.study_key for header in headers)
    ]
