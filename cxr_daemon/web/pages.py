"""The pages: the API's answers as HTML, and its actions as forms."""

from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse

from cxr_daemon.quality import drift
from cxr_daemon.store import facts
from cxr_daemon.web import api, schemas
from cxr_daemon.web.rendering import render
from cxr_daemon.web.schemas import Before, Number
from cxr_daemon.web.site import Admin, Reader, Visitor

router = APIRouter(include_in_schema=False)

Field = Annotated[str, Form(max_length=200, pattern=r"^[^\x00]*$")]


def page(template: str, visitor: Visitor, **values: Any) -> Response:
    site = visitor.site
    drifting = [
        device for device, found in facts.of_kind(site.database, drift.KIND).items() if found["state"] == "drift"
    ]
    return render(
        template, visitor=visitor, drifting=drifting, shadow=site.config().shadow, page_size=api.PAGE, **values
    )


@router.get("/")
def worklist(request: Request, visitor: Reader, selection: Annotated[api.Selection, Query()]) -> Response:
    found = api.list_studies(visitor, selection)
    more = found.next and "/?" + urlencode({**request.query_params, "after": found.next})
    return page(
        "worklist",
        visitor,
        worklist=found,
        selection=selection,
        more=more,
        filtered=selection.model_dump(exclude_defaults=True),
    )


@router.get("/studies/{study_id}")
def study(visitor: Reader, study_id: Number, image: int | None = None) -> Response:
    found = api.get_study(visitor, study_id)
    shown = next((each for each in found.images if each.id == (image or found.image_id)), found.images[-1])
    return page("study", visitor, study=found, image=shown)


@router.post("/studies/{study_id}/review")
def review(visitor: Reader, study_id: Number, form: Annotated[schemas.Review, Form()]) -> Response:
    api.review_study(visitor, study_id, form)
    return RedirectResponse("/", 303)


@router.get("/deliveries")
def deliveries(visitor: Admin) -> Response:
    return page("deliveries", visitor, deliveries=api.get_deliveries(visitor))


@router.post("/deliveries/retry")
def retry(visitor: Admin, destination: Field) -> Response:
    api.retry_deliveries(visitor, destination)
    return RedirectResponse("/deliveries", 303)


@router.get("/unscored")
def unscored(
    visitor: Admin, outcome: Literal["ignored", "not_analysed"] = "not_analysed", before: Before = None
) -> Response:
    return page("unscored", visitor, outcome=outcome, images=api.list_unscored(visitor, outcome, before))


@router.get("/audit")
def audit(visitor: Admin, before: Before = None) -> Response:
    return page("audit", visitor, entries=api.get_audit(visitor, before))
