"""The API's answers about quality: counts by week and device, agreement, drift, thresholds and the candidate."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from typing import Annotated, Literal, TypeVar

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from cxr_daemon.domain.thresholds import Rule
from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.quality import agreement, drift
from cxr_daemon.quality.live_labels import label_new_reports
from cxr_daemon.store import tallies, thresholds
from cxr_daemon.store.database import Database
from cxr_daemon.web.schemas import NO_NUL, Parameters, Plain, Schema
from cxr_daemon.web.site import Admin, Reader

router = APIRouter(prefix="/api")

Weeks = Annotated[int, Query(ge=1, le=104)]
Key = TypeVar("Key", str, tuple[str, str])
Row = tuple[str, tallies.Tally]
"""A week's Monday, and one of its tallies."""

_LABELLED_ON_THE_SPOT = 500


class Tally(Schema):
    name: str
    images: int
    scored: int
    flagged: int
    not_analysed: int
    ignored: int
    mean_seconds: float | None
    slowest_seconds: float | None
    judged: int = Field(description="Images on which a reader has given an opinion.")
    agreed: int
    abnormal: int = Field(description="Studies that a reader, or else their final report, calls abnormal.")
    abnormal_flagged: int
    normal: int
    normal_not_flagged: int


class Refusal(Schema):
    outcome: str
    reason: str
    images: int
    by_week: dict[str, int]
    by_device: dict[str, int]


class Drift(Schema):
    state: Literal["learning", "steady", "drift"]
    features: dict[str, float]
    images: int


class Quality(Schema):
    weeks: int
    total: Tally
    by_week: list[Tally]
    by_device: list[Tally]
    refusals: list[Refusal]
    drift: dict[str, Drift]
    agreement: dict[str, agreement.Trend]
    thresholds: dict[str, list[Rule]]
    candidates: list[tallies.CandidateCounts]


class Thresholds(Parameters):
    model: str = Field(min_length=1, max_length=200, pattern=NO_NUL, description="The bundle, as results name it.")
    rules: list[Rule] = Field(max_length=100)


@router.get("/quality")
def get_quality(visitor: Reader, weeks: Weeks = 8) -> Quality:
    """Volume, flag rate, time to result, refusals and agreement; drift; the thresholds; the candidate bundle."""
    database = visitor.site.database
    label_new_reports(database, visitor.site.config(), _LABELLED_ON_THE_SPOT)
    return summarise(database, weeks)


@router.post("/drift/accept", status_code=204)
def accept_drift(visitor: Admin, device: Plain) -> None:
    """Make a device's next images its baseline."""
    if not drift.accept(visitor.site.database, device):
        raise HTTPException(409, "That device has no scored image.")
    visitor.audit("accept_drift", device)


@router.post("/agreement/accept", status_code=204)
def accept_agreement(visitor: Admin) -> None:
    """Make the next labelled studies the baseline of agreement."""
    agreement.accept(visitor.site.database, visitor.name, visitor.address)


@router.post("/thresholds", status_code=204)
def accept_thresholds(visitor: Admin, wanted: Thresholds) -> None:
    """Put threshold rules in the place of a bundle's present ones."""
    thresholds.accept(visitor.site.database, wanted.model, wanted.rules, visitor.name, visitor.address)


def summarise(database: Database, weeks: int) -> Quality:
    days = mondays(database.now(), weeks)
    rows = [(day.isoformat(), each) for day in days for each in tallies.of_days(database, day, day + timedelta(7))]
    refused = _grouped(
        (row for row in rows if row[1].reason_code), lambda _, each: (each.outcome, each.reason_code or "")
    )
    return Quality(
        weeks=weeks,
        total=_tally("all", rows),
        by_week=[_tally(*group) for group in reversed(_grouped(rows, _week).items())],
        by_device=[_tally(*group) for group in _grouped(rows, _device).items()],
        refusals=sorted((_refusal(*key, group) for key, group in refused.items()), key=lambda each: -each.images),
        drift={device: Drift.model_validate(found) for device, found in drift.by_device(database).items()},
        agreement=agreement.trends(database),
        thresholds=thresholds.by_model(database),
        candidates=tallies.candidate_counts(database, start_of(days[0])),
    )


def mondays(now: float, weeks: int) -> list[date]:
    """List the first days of this week and of those before it, oldest first, in the server's zone."""
    today = date.fromtimestamp(now)
    return [today - timedelta(today.weekday() + 7 * back) for back in reversed(range(weeks))]


def start_of(day: date) -> float:
    return datetime.combine(day, time()).timestamp()


def _week(monday: str, _: tallies.Tally) -> str:
    return monday


def _device(_: str, each: tallies.Tally) -> str:
    return each.device


def _grouped(rows: Iterable[Row], key: Callable[[str, tallies.Tally], Key]) -> dict[Key, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(*row)].append(row)
    return dict(sorted(groups.items()))


def _counts(rows: list[Row], key: Callable[[str, tallies.Tally], str]) -> Counter[str]:
    return Counter({name: sum(each.images for _, each in group) for name, group in _grouped(rows, key).items()})


def _tally(name: str, rows: list[Row]) -> Tally:
    counts = _counts(rows, lambda _, each: each.outcome)
    own = [each for _, each in rows]
    mean_seconds = None
    if timed := sum(each.timed for each in own):
        mean_seconds = sum(each.seconds or 0 for each in own) / timed
    return Tally(
        name=name,
        images=counts.total(),
        scored=counts[Outcome.FLAGGED] + counts[Outcome.NOT_FLAGGED],
        flagged=counts[Outcome.FLAGGED],
        not_analysed=counts[Outcome.NOT_ANALYSED],
        ignored=counts[Outcome.IGNORED],
        mean_seconds=mean_seconds,
        slowest_seconds=max((each.slowest for each in own if each.slowest is not None), default=None),
        judged=sum(each.judged for each in own),
        agreed=sum(each.agreed for each in own),
        abnormal=sum(each.abnormal for each in own),
        abnormal_flagged=sum(each.abnormal for each in own if each.outcome is Outcome.FLAGGED),
        normal=sum(each.normal for each in own),
        normal_not_flagged=sum(each.normal for each in own if each.outcome is Outcome.NOT_FLAGGED),
    )


def _refusal(outcome: str, reason: str, rows: list[Row]) -> Refusal:
    by_week = _counts(rows, _week)
    return Refusal(
        outcome=outcome, reason=reason, images=by_week.total(), by_week=by_week, by_device=_counts(rows, _device)
    )
