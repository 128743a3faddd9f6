"""Counts and samples, for status, metrics and drift."""

import sqlalchemy as sa

from cxr_daemon.domain.verdict import Verdict
from cxr_daemon.store import serialising
from cxr_daemon.store.database import NOW, Database, unindexed
from cxr_daemon.store.images import REPORTED, STANDING
from cxr_daemon.store.schema import images, jobs, results

_SCORED = images.c.score.is_not(None) & STANDING


def backlog(database: Database) -> tuple[int, float]:
    """Return how many images wait for a verdict, and for how many seconds the oldest live one has."""
    first_live = sa.select(sa.func.min(jobs.c.id)).where(jobs.c.rank == 0, ~jobs.c.repeat).scalar_subquery()
    oldest = database.value(sa.select(NOW - images.c.received_at).where(images.c.id == first_live))
    return database.value(sa.select(sa.func.count()).select_from(jobs)), max(oldest or 0.0, 0.0)


def outcomes_since(database: Database, since: float) -> dict[str, int]:
    outcome = unindexed(images.c.outcome)
    query = sa.select(outcome, sa.func.count()).where(images.c.received_at >= since, REPORTED).group_by(outcome)
    return {name: count for name, count in database.rows(query) if name}


def active_devices(database: Database, since: float) -> list[str]:
    query = sa.select(unindexed(images.c.device)).distinct().where(images.c.received_at >= since, _SCORED)
    return sorted(row[0] for row in database.rows(query))


def latest_model(database: Database, device: str) -> str | None:
    return database.value(
        sa.select(images.c.model).where(images.c.device == device, _SCORED).order_by(images.c.id.desc()).limit(1)
    )


def samples(
    database: Database, device: str, model: str | None, limit: int, after: int = 0, newest: bool = True
) -> dict[int, Verdict]:
    """Return the verdicts of a device's newest, or oldest, scored images, by the images' ids."""
    query = (
        sa.select(images.c.id, results.c.verdict)
        .join(results, results.c.id == images.c.result_id)
        .where(images.c.device == device, images.c.model == model, _SCORED, images.c.id > after)
    )
    rows = database.rows(query.order_by(images.c.id.desc() if newest else images.c.id).limit(limit))
    return {row.id: serialising.load_verdict(row.verdict) for row in rows}
