"""The questions that alerts ask about images and studies."""

from collections.abc import Collection

import sqlalchemy as sa

from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.store.database import Database, unindexed
from cxr_daemon.store.images import REPORTED
from cxr_daemon.store.schema import images, orders, studies

_FOR_US = unindexed(images.c.outcome).is_distinct_from(Outcome.IGNORED) & REPORTED


def arrival_span(database: Database) -> tuple[float, float] | None:
    """Return when the first and the latest image for us arrived, if any has."""
    query = sa.select(images.c.received_at).where(_FOR_US).limit(1)
    latest = database.value(query.order_by(images.c.received_at.desc()))
    if latest is None:
        return None
    return database.value(query.order_by(images.c.received_at)), latest


def count_arrivals(database: Database, start: float, end: float) -> int:
    query = sa.select(sa.func.count()).where(_FOR_US, images.c.received_at > start, images.c.received_at <= end)
    return database.value(query)


def ignored_runs(database: Database, since: float) -> dict[str, tuple[float | None, dict[str, int]]]:
    """For each device, return when its last image for us arrived, and its ignored objects since then by reason."""
    device, recent = unindexed(images.c.device), images.c.received_at >= since
    last_taken = sa.select(device.label("device"), sa.func.max(images.c.received_at).label("at"))
    taken = last_taken.where(recent, _FOR_US).group_by(device).subquery()
    query = (
        sa.select(device, taken.c.at, images.c.reason_code, sa.func.count())
        .select_from(images.outerjoin(taken, taken.c.device == device))
        .where(recent, REPORTED, ~_FOR_US, images.c.received_at > sa.func.coalesce(taken.c.at, 0))
        .group_by(device, taken.c.at, images.c.reason_code)
    )
    runs: dict[str, tuple[float | None, dict[str, int]]] = {}
    for name, taken_at, reason, count in database.rows(query):
        runs.setdefault(name, (taken_at, {}))[1][reason] = count
    return runs


def unread_flags(database: Database, start: float, end: float, also: Collection[int]) -> dict[int, str]:
    """Return, by their ids, the accession numbers of unread flagged studies from a period or among `also`."""
    query = sa.select(studies.c.id, orders.c.accession).join(orders)
    query = query.where(studies.c.is_read == sa.false(), studies.c.state == Outcome.FLAGGED)
    query = query.where(studies.c.received_at.between(start, end) | studies.c.id.in_(also))
    return dict(map(tuple, database.rows(query)))
