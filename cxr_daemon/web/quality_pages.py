"""The Quality page with its charts, and the validation that it leads to."""

import math
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse
from markupsafe import Markup
from pydantic import TypeAdapter, ValidationError

from cxr_daemon.domain.thresholds import Rule
from cxr_daemon.labels.measures import percent, wilson
from cxr_daemon.quality import agreement, drift
from cxr_daemon.quality.charts import Axis, Point, Series, chart, ticks_up_to
from cxr_daemon.quality.live_cases import validate_site
from cxr_daemon.quality.validation import page as validation_page
from cxr_daemon.web import quality
from cxr_daemon.web.pages import Field, page
from cxr_daemon.web.quality import Tally, Weeks
from cxr_daemon.web.site import Admin, Reader

router = APIRouter(prefix="/quality", include_in_schema=False)

_SIZE = (440, 240)
_MOST_DATES = 4
_STYLE_SHEET = "/validation.css"


@router.get("")
def overview(visitor: Reader, weeks: Weeks = 8) -> Response:
    found = quality.get_quality(visitor, weeks)
    charts = {}
    if weeks > 1:
        charts = _charts(found.by_week, quality.mondays(visitor.site.database.now(), weeks))
    return page("quality", visitor, quality=found, charts=charts, drift_rules=drift, agreement_rules=agreement)


@router.get("/validation")
def validation(
    request: Request,
    visitor: Reader,
    weeks: Weeks = 26,
    sensitivity: Annotated[float, Query(ge=0.01, le=1)] = 0.9,
    download: bool = False,
) -> Response:
    if visitor.is_blind:
        raise HTTPException(403, "The validation report gives studies' results, so blind mode does not show it.")
    site = visitor.site
    since = quality.start_of(quality.mondays(site.database.now(), weeks)[0])
    if download:
        found = validate_site(site.database, site.config(), since, sensitivity, str(request.base_url).rstrip("/"))
        headers = {"Content-Disposition": f'attachment; filename="validation-{date.today()}.html"'}
        return HTMLResponse(validation_page.render(found), headers=headers)
    served = validation_page.Served(
        style_sheet=f"{router.prefix}{_STYLE_SHEET}",
        download=f"?weeks={weeks}&sensitivity={sensitivity}&download=1",
        csrf=visitor.csrf,
        may_accept=visitor.role == "admin",
    )
    found = validate_site(site.database, site.config(), since, sensitivity, "")
    return HTMLResponse(validation_page.render(found, served=served))


@router.get(_STYLE_SHEET)
def style_sheet() -> Response:
    return FileResponse(validation_page.STYLE_SHEET)


@router.post("/accept")
def accept_drift(visitor: Admin, device: Field) -> Response:
    quality.accept_drift(visitor, device)
    return RedirectResponse("/quality#drift", 303)


@router.post("/agreement")
def accept_agreement(visitor: Admin) -> Response:
    quality.accept_agreement(visitor)
    return RedirectResponse("/quality#agreement", 303)


@router.post("/thresholds")
def accept_thresholds(visitor: Admin, model: Field, rules: Annotated[str, Form()]) -> Response:
    """Accept the rules as the administrator saw them, whatever has been labelled since."""
    try:
        wanted = quality.Thresholds(model=model, rules=TypeAdapter(list[Rule]).validate_json(rules))
    except ValidationError as error:
        raise HTTPException(422, f"These are not threshold rules: {error.errors()[0]['msg']}") from error
    quality.accept_thresholds(visitor, wanted)
    return RedirectResponse("/quality#thresholds", 303)


def _charts(by_week: Sequence[Tally], mondays: Sequence[date]) -> dict[str, Markup]:
    positions = {monday.isoformat(): position for position, monday in enumerate(mondays)}
    weeks = sorted((positions[week.name], week) for week in by_week if week.name in positions)
    step = math.ceil((len(mondays) - 1) / _MOST_DATES)
    named = [(position, f"{mondays[position]:%d %b}") for position in range(len(mondays) - 1, -1, -step)]
    across = Axis("Week from", [(0, ""), *reversed(named)])

    def amounts(title: str, value: Callable[[Tally], float | None]) -> Markup:
        known = ((position, week, amount) for position, week in weeks if (amount := value(week)) is not None)
        points = [
            Point(position, amount, note=f"{week.name}: {round(amount, 2):,}") for position, week, amount in known
        ]
        up = Axis(title, ticks_up_to(max((point.y for point in points), default=1)))
        return chart(title, across, up, [Series(points)], _SIZE)

    def shares(part: Callable[[Tally], tuple[int, int]]) -> Iterator[Point]:
        for position, week in weeks:
            if share := wilson(*part(week)):
                yield Point(
                    position, share.value, share.low, share.high, f"{week.name}: {percent(share)} of {part(week)[1]:,}"
                )

    sensitivity = Series(list(shares(lambda week: (week.abnormal_flagged, week.abnormal))))
    specificity = Series(list(shares(lambda week: (week.normal_not_flagged, week.normal))), "second")
    flagged = Series(list(shares(lambda week: (week.flagged, week.scored))))
    return {
        "agreement": chart("Sensitivity and specificity", across, Axis("Agreement"), [sensitivity, specificity], _SIZE),
        "flagged": chart("Flag rate", across, Axis("Flagged"), [flagged], _SIZE),
        "scored": amounts("Images", lambda week: week.scored),
        "seconds": amounts("Seconds", lambda week: week.mean_seconds),
    }
