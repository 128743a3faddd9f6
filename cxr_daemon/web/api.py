"""The JSON API. The pages call these same functions, so both show the same data and leave the same audit trail."""

import io
from typing import Annotated, Literal
from urllib.parse import quote

from fastapi import APIRouter, Body, HTTPException, Query, Response
from PIL import Image as Raster
from pydantic import Field

from cxr_daemon.admin import destinations
from cxr_daemon.domain.orders import Image
from cxr_daemon.errors import UnusableImage
from cxr_daemon.reporting.overlay import heat_layer
from cxr_daemon.store import accounts, conflicts, deliveries, facts, images, opinions, orders, studies, worklist
from cxr_daemon.store.opinions import Opinion
from cxr_daemon.web import schemas
from cxr_daemon.web.schemas import Before, Number
from cxr_daemon.web.site import Admin, Reader, Visitor

router = APIRouter(prefix="/api")

PAGE = 50
PREVIEW_SIDE = 700
Plain = Annotated[str, Body(embed=True, max_length=200, pattern=r"^[^\x00]*$")]


class Selection(schemas.Schema):
    q: str = Field(
        "", max_length=200, description="Words that begin words of the name, patient ID or accession number."
    )
    state: schemas.State | Literal[""] = ""
    label: schemas.Class | Literal[""] = ""
    read: Literal["", "yes", "no"] = ""
    days: int = Field(0, ge=0, le=10_000, description="Received within this many days; 0 for any time.")
    after: str = Field("", pattern=r"^([0-5]_-?\d{1,12}(\.\d+)?_\d{1,18})?$")


@router.get("/studies")
def list_studies(visitor: Reader, selection: Annotated[Selection, Query()]) -> schemas.Worklist:
    """The worklist: unread flagged studies first, by score and waiting time."""
    database = visitor.site.database
    since = database.now() - selection.days * 86400 if selection.days else None
    is_read = {"yes": True, "no": False}.get(selection.read)
    wanted = worklist.Filter(selection.q, selection.state or None, selection.label or None, is_read, since)
    parts = selection.after.split("_")
    after = (int(parts[0]), float(parts[1]), int(parts[2])) if selection.after else None
    page = worklist.page(database, wanted, after, PAGE)
    visitor.audit_listing([entry.study.id for entry in page.entries])
    return schemas.Worklist(
        studies=[schemas.Listed.of(entry) for entry in page.entries],
        next="_".join(map(str, page.next or ())) or None,
        truncated=page.truncated,
        unread_flagged=worklist.unread(database, "flagged"),
        unread_not_analysed=worklist.unread(database, "not_analysed"),
    )


@router.get("/studies/{study_id}")
def get_study(visitor: Reader, study_id: Number) -> schemas.Study:
    """A study with each image's scores, its feedback and its deliveries."""
    site = visitor.site
    study, found = studies.get(site.database, study_id), images.of_study(site.database, study_id)
    if not (study and found):
        raise HTTPException(404, "There is no such study.")
    visitor.audit("view", f"study {study_id}")
    order = orders.by_id(site.database, [study.order_id])[study.order_id]
    header = order.applied_to(next((image for image in found if image.id == study.image_id), found[-1]).header)
    latest = {each.image_id: each for each in opinions.on_images(site.database, [image.id for image in found])}
    link = {name: quote(getattr(header, name), safe="") for name in ("study_uid", "accession", "patient_id")}
    return schemas.Study(
        id=study.id,
        order=schemas.Order.model_validate(header),
        received_at=study.received_at,
        state=study.state,
        is_read=study.is_read,
        image_id=study.image_id,
        images=[_shown(image, latest.get(image.id)) for image in found],
        deliveries=deliveries.of_studies(site.database, [study_id]),
        conflicts=conflicts.of_study(site.database, study_id),
        viewer_url=site.web.viewer_url and site.web.viewer_url.format_map(link),
    )


@router.post("/studies/{study_id}/review", status_code=204)
def review_study(visitor: Reader, study_id: Number, review: schemas.Review) -> None:
    """Agree, give the right class, or only mark as read or unread. 409 if the study has changed since it was shown."""
    image, opinion = _image(visitor, review.image_id), None
    if review.action not in ("read", "unread"):
        if not (image.result_id and image.verdict) or image.verdict.score is None:
            raise HTTPException(409, "This image has no score to agree or disagree with.")
        said = image.verdict.label or "normal"
        label = said if review.action == "agree" else review.action
        opinion = Opinion(image.id, image.result_id, visitor.name, label, agrees=label == said)
    if not worklist.mark(visitor.site.database, study_id, image.id, review.action != "unread", opinion):
        raise HTTPException(409, "This study has changed since it was shown. Open it again.")
    visitor.audit("review", f"study {study_id}: {review.action}")


@router.get("/images/{image_id}/picture", response_class=Response)
def get_picture(visitor: Reader, image_id: Number) -> Response:
    """A JPEG preview; not for diagnosis."""
    image = _image(visitor, image_id)
    try:
        picture = visitor.site.decoders.load(visitor.site.spool.path(image.file or ""), PREVIEW_SIDE)
    except UnusableImage as error:
        raise HTTPException(404, "This image has no picture.") from error
    visitor.audit("picture", f"study {image.study_id}, image {image_id}")
    return _encoded(Raster.fromarray(picture), "jpeg", quality=90)


@router.get("/images/{image_id}/map", response_class=Response)
def get_map(visitor: Reader, image_id: Number) -> Response:
    """The activation map as a translucent PNG, to be stretched over the picture."""
    verdict = _image(visitor, image_id).verdict
    if verdict is None or verdict.activation is None:
        raise HTTPException(404, "This image has no activation map.")
    return _encoded(heat_layer(verdict.activation, (256, 256)), "png", compress_level=1)


@router.get("/images")
def list_unscored(
    visitor: Admin, outcome: Literal["ignored", "not_analysed"] = "not_analysed", before: Before = None
) -> list[schemas.ImageResult]:
    """The newest images that got no score, with the reason. `before` is the last id of the previous page."""
    found = images.unscored(visitor.site.database, outcome, before, PAGE)
    visitor.audit("list", "images " + " ".join(str(image.id) for image in found))
    return [_shown(image) for image in found]


@router.get("/deliveries")
def get_deliveries(visitor: Admin) -> schemas.Deliveries:
    """Each destination's queue, and the newest messages in trouble."""
    database, config = visitor.site.database, visitor.site.config()
    troubled = deliveries.troubled(database, PAGE)
    visitor.audit_listing([row.study_id for row in troubled])
    return schemas.Deliveries(
        destinations=deliveries.queues(database, [destination.name for destination in config.destinations]),
        failed_checks={
            name: found["error"] for name, found in facts.of_kind(database, destinations.KIND).items() if found["error"]
        },
        troubled=troubled,
        shadow=config.shadow,
    )


@router.post("/deliveries/retry")
def retry_deliveries(visitor: Admin, destination: Plain) -> int:
    """Try a destination's failed and waiting messages now. Returns how many."""
    visitor.audit("retry", destination)
    return deliveries.retry(visitor.site.database, destination)


@router.get("/audit")
def get_audit(visitor: Admin, before: Before = None) -> list[schemas.AuditEntry]:
    """Who saw and did what, newest first."""
    return [schemas.AuditEntry.model_validate(row) for row in accounts.trail(visitor.site.database, before, PAGE)]


def _image(visitor: Visitor, image_id: int) -> Image:
    if image := images.get(visitor.site.database, image_id):
        return image
    raise HTTPException(404, "There is no such image.")


def _shown(image: Image, opinion: Opinion | None = None) -> schemas.ImageResult:
    assert image.verdict
    return schemas.ImageResult(
        **vars(image),
        withdrawn=image.withdrawn,
        accession=image.header.accession,
        modality=image.header.modality,
        has_picture=bool(image.file and image.sketch),
        has_map=image.verdict.activation is not None,
        result=schemas.Result.model_validate(image.verdict),
        feedback=opinion,
    )


def _encoded(raster: Raster.Image, kind: str, **options: int) -> Response:
    buffer = io.BytesIO()
    raster.save(buffer, kind, **options)
    return Response(buffer.getvalue(), media_type=f"image/{kind}")
