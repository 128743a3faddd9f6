"""Counts and samples, for status, metrics, the quality page, drift and validation."""

from typing import Any

import sqlalchemy as sa

from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.store.database import NOW, Database, unindexed
from cxr_daemon.store.images import REPORTED, STANDING
from cxr_daemon.store.opinions import LATEST
from cxr_daemon.store.schema import candidate_results, images, jobs, opinions, results

WEEK = 7 * 86400
FIRST_MONDAY = 4 * 86400

_SCORED = images.c.score.is_not(None) & STANDING


def _count(condition: sa.ColumnElement[bool], name: str) -> sa.Label[int]:
    return sa.func.count().filter(condition).label(name)


def backlog(database: Database) -> tuple[int, float]:
    """Return how many images wait for a verdict, and for how many seconds the oldest live one has."""
    first_live = sa.select(sa.func.min(jobs.c.id)).where(jobs.c.rank == 0, ~jobs.c.repeat).scalar_subquery()
    oldest = database.value(sa.select(NOW - images.c.received_at).where(images.c.id == first_live))
    return database.value(sa.select(sa.func.count()).select_from(jobs)), max(oldest or 0.0, 0.0)


def outcomes_since(database: Database, since: float) -> dict[str, int]:
    outcome = unindexed(images.c.outcome)
    query = sa.select(outcome, sa.func.count()).where(images.c.received_at >= since, REPORTED).group_by(outcome)
    return {name: count for name, count in database.rows(query) if name}


def tallies(database: Database, since: float) -> list[Any]:
    """Sums for each week (numbered from a Monday, in UTC), device, outcome and reason."""
    seconds = images.c.analysed_at - images.c.received_at
    whole_seconds = sa.cast(images.c.received_at - FIRST_MONDAY, sa.BigInteger)
    rows = (
        sa.select(
            (whole_seconds // WEEK).label("week"),
            images.c.device,
            images.c.outcome,
            images.c.reason_code,
            seconds.label("seconds"),
            opinions.c.agrees,
        )
        .select_from(images.outerjoin(opinions, LATEST))
        .where(images.c.received_at >= since, STANDING)
        .subquery()
    )
    keys = (rows.c.week, rows.c.device, rows.c.outcome, rows.c.reason_code)
    query = sa.select(
        *keys,
        sa.func.count().label("images"),
        sa.func.sum(rows.c.seconds).label("seconds"),
        sa.func.max(rows.c.seconds).label("slowest"),
        sa.func.count(rows.c.agrees).label("judged"),
        _count(rows.c.agrees, "agreed"),
    )
    return [row for row in database.rows(query.group_by(*keys)) if row.outcome]


def candidate_comparison(database: Database, since: float) -> list[Any]:
    """For each pair of live and candidate bundles, how their flags fell on the same images."""
    live, other = images.c.outcome == Outcome.FLAGGED, candidate_results.c.outcome == Outcome.FLAGGED
    ill = opinions.c.label != "normal"
    query = sa.select(
        images.c.model.label("live"),
        candidate_results.c.model.label("candidate"),
        sa.func.count().label("images"),
        _count(live & other, "both"),
        _count(live & ~other, "only_live"),
        _count(~live & other, "only_candidate"),
        sa.func.count(opinions.c.label).label("judged"),
        _count(live == ill, "live_right"),
        _count(other == ill, "candidate_right"),
    )
    query = query.select_from(candidate_results.join(images).outerjoin(opinions, LATEST)).where(
        images.c.received_at >= since, STANDING
    )
    return database.rows(query.group_by(images.c.model, candidate_results.c.model))


def active_devices(database: Database, since: float) -> list[str]:
    query = sa.select(unindexed(images.c.device)).distinct().where(images.c.received_at >= since, _SCORED)
    return sorted(row[0] for row in database.rows(query))


def latest_model(database: Database, device: str) -> str | None:
    return database.value(
        sa.select(images.c.model).where(images.c.device == device, _SCORED).order_by(images.c.id.desc()).limit(1)
    )


def samples(
    database: Database, device: str, model: str | None, limit: int, after: int = 0, newest: bool = True
) -> list[Any]:
    """The id and verdict of a device's newest, or oldest, scored images."""
    query = (
        sa.select(images.c.id, results.c.verdict)
        .join(results, results.c.id == images.c.result_id)
        .where(images.c.device == device, images.c.model == model, _SCORED, images.c.id > after)
    )
    return database.rows(query.order_by(images.c.id.desc() if newest else images.c.id).limit(limit))


def judged(database: Database) -> list[Any]:
    """Every standing image that a radiologist has given a class, with the live and the candidate result."""
    query = sa.select(
        images.c.id,
        images.c.file,
        images.c.header,
        images.c.device,
        images.c.model,
        images.c.outcome,
        images.c.score,
        opinions.c.label,
        *(candidate_results.c[name].label(f"candidate_{name}") for name in ("model", "outcome", "score")),
    )
    return database.rows(
        query.select_from(opinions.join(images, LATEST).outerjoin(candidate_results))
        .where(STANDING)
        .order_by(images.c.id)
    )
