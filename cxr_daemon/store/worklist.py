"""The worklist's queries. Each walks an index for one page, so its time does not depend on the store's size."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.domain.orders import Image, Order, Study
from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.store import images, opinions, orders, schema, search
from cxr_daemon.store.database import Database, unindexed
from cxr_daemon.store.opinions import Opinion
from cxr_daemon.store.schema import results, studies
from cxr_daemon.store.studies import MAX_HEAD_START, to_study

MAX_COUNT = 1000
_MAX_NEW_RESULTS = 2000
_STATES = (Outcome.FLAGGED, Outcome.NOT_ANALYSED, Outcome.NOT_FLAGGED)

_IS_URGENT = studies.c.rank_at < studies.c.received_at
"""The condition for a study with a head start: it is flagged, or was ordered ASAP or STAT."""

Cursor = tuple[int, float, int]
"""A study's place in a list: its band, its rank or arrival, and its id."""
_Among = Sequence[sa.ColumnElement[bool]]
"""Conditions that name a few studies by their ids."""


class _Band(NamedTuple):
    """A stretch of the worklist that one index holds in order."""

    is_read: bool
    state: Outcome | None
    """None for the urgent studies of any state, which run from the most pressing. Other bands run from the newest."""


_BANDS = [_Band(False, None), *(_Band(is_read, state) for is_read in (False, True) for state in _STATES)]


@dataclass(frozen=True)
class Filter:
    search: str = ""
    state: str | None = None
    label: str | None = None
    is_read: bool | None = None
    since: float | None = None
    finding: FindingName | None = None
    newest_first: bool = False
    blind_reader: str | None = None
    """With `newest_first`, `is_read` then asks of a scored study whether this reader has an opinion on it."""

    def allows(self, state: Outcome) -> bool:
        """Tell whether a study in some state can be wanted."""
        if (self.label or self.finding) and state != Outcome.FLAGGED:
            return False
        return self.state in (None, state)


@dataclass(frozen=True)
class Entry:
    """One row of the worklist."""

    study: Study
    order: Order
    image: Image
    """The deciding image."""


@dataclass(frozen=True)
class Page:
    entries: list[Entry]
    next: Cursor | None
    truncated: bool
    """Whether the search had more matches than it looked at."""


def page(database: Database, wanted: Filter, after: Cursor | None, size: int) -> Page:
    """Return the studies that follow a place in the list."""
    among, truncated = [], False
    if wanted.search.strip():
        matches = search.present(database, wanted.search)
        among, truncated = [studies.c.id.in_(matches.study_ids)], matches.truncated
    if wanted.newest_first:
        rows = _by_arrival(database, wanted, among, after, size + 1)
    else:
        rows = _by_rank(database, wanted, among, after, size + 1)
    cursor = None
    if len(rows) > size:
        cursor = _place(rows[size - 1], wanted.newest_first)
    return Page(_entries(database, rows[:size]), cursor, truncated)


def entries_of(database: Database, study_ids: Collection[int]) -> list[Entry]:
    """Return the rows of those of some studies that have a standing result."""
    return _entries(database, database.rows(sa.select(studies).where(studies.c.id.in_(study_ids))))


def place_of(database: Database, study_id: int, newest_first: bool) -> Cursor | None:
    """Return a study's place in the list, or None if it is not listed."""
    for row in database.rows(sa.select(studies).where(studies.c.id == study_id, studies.c.state.is_not(None))):
        return _place(row, newest_first)
    return None


def unread(database: Database, state: str) -> int:
    """Count the unread studies in a state, as far as MAX_COUNT."""
    some = sa.select(studies.c.id).where(studies.c.is_read == sa.false(), studies.c.state == state).limit(MAX_COUNT)
    return database.value(sa.select(sa.func.count()).select_from(some.subquery()))


def latest_result_id(database: Database) -> int:
    return database.value(sa.select(sa.func.max(results.c.id))) or 0


def urgent_since(database: Database, result_id: int, limit: int) -> list[Entry]:
    """Return the unread urgent studies that have had a result since some earlier one, the most pressing first."""
    later = sa.select(results.c.image_id).where(results.c.id > result_id)
    image_ids = later.order_by(results.c.id.desc()).limit(_MAX_NEW_RESULTS)
    study_ids = sa.select(schema.images.c.study_id).where(schema.images.c.id.in_(image_ids))
    query = sa.select(studies).where(studies.c.id.in_(study_ids), ~_unindexed_is_read(), _IS_URGENT)
    return _entries(database, database.rows(query.order_by(studies.c.rank_at, studies.c.id).limit(limit)))


def mark(database: Database, study_id: int, image_id: int, is_read: bool, opinion: Opinion | None = None) -> bool:
    """Mark a study as read or unread, with an opinion. Returns False if its deciding image is no longer this one."""
    with database.write() as transaction:
        changed = transaction.execute(_if_decided_by(study_id, image_id).values(is_read=is_read)).rowcount
        if changed and opinion:
            opinions.save(transaction, opinion)
    return bool(changed)


def take_back(database: Database, image: Image, user_name: str, stays_read: bool) -> bool:
    """Remove a reader's opinion on a deciding image, and make its study unread if nobody else has judged it.

    Returns False if the image no longer decides its study.
    """
    assert image.study_id and image.result_id
    study = _if_decided_by(image.study_id, image.id)
    with database.write() as transaction:
        # This update changes nothing, but it makes another reader of the study wait.
        if not transaction.execute(study.values(is_read=studies.c.is_read)).rowcount:
            return False
        if opinions.take_back(transaction, image.result_id, user_name) and not stays_read:
            has_other = sa.exists().where(schema.opinions.c.result_id == image.result_id)
            transaction.execute(study.where(~has_other).values(is_read=False))
    return True


def _if_decided_by(study_id: int, image_id: int) -> sa.Update:
    return studies.update().where(studies.c.id == study_id, studies.c.image_id == image_id)


def _by_rank(database: Database, wanted: Filter, among: _Among, after: Cursor | None, limit: int) -> list[Any]:
    rows: list[Any] = []
    for number, band in enumerate(_BANDS):
        if len(rows) == limit or (after and number < after[0]) or wanted.is_read not in (None, band.is_read):
            continue
        states = [state for state in _STATES if band.state in (None, state) and wanted.allows(state)]
        if not states:
            continue
        query = _selected(wanted, among, band.is_read)
        if band.state is None:
            query = query.where(_IS_URGENT, unindexed(studies.c.state).in_(states))
        elif not wanted.label:  # A label has an index of its own, and only a flagged study has one.
            query = query.where(studies.c.state == band.state)
        if band.state and not band.is_read:
            query = query.where(~_IS_URGENT)
        if wanted.since:
            query = query.where(studies.c.rank_at >= wanted.since - MAX_HEAD_START)
        start = None
        if after and after[0] == number:
            start = after
        query = _ordered(query, studies.c.rank_at, start, ascending=band.state is None)
        rows += database.rows(query.limit(limit - len(rows)))
    return rows


def _by_arrival(database: Database, wanted: Filter, among: _Among, after: Cursor | None, limit: int) -> list[Any]:
    """Merge the newest studies of each state, read and unread."""
    rows: list[Any] = []
    reader, among = wanted.blind_reader, list(among)
    if reader and wanted.is_read:
        among.append(studies.c.id.in_(_judged_by(reader)))
    for state in filter(wanted.allows, _STATES):
        for is_read in (False, True):
            query = _selected(wanted, among, is_read).where(studies.c.state == state)
            if reader and wanted.is_read is False and state != Outcome.NOT_ANALYSED:
                query = query.where(~_has_opinion_of(reader))
            elif not (reader and wanted.is_read) and wanted.is_read not in (None, is_read):
                continue
            rows += database.rows(_ordered(query, studies.c.received_at, after, ascending=False).limit(limit))
    return sorted(rows, key=lambda row: (row.received_at, row.id), reverse=True)[:limit]


def _selected(wanted: Filter, among: _Among, is_read: bool) -> sa.Select[Any]:
    if among:
        query = sa.select(studies).where(_unindexed_is_read() == is_read, *among)
    else:
        query = sa.select(studies).where(studies.c.is_read == is_read)
    if wanted.label:
        query = query.where(studies.c.label == wanted.label)
    if wanted.finding:
        query = query.where(sa.cast(studies.c.findings, sa.Text).contains(f'"{wanted.finding}"'))
    if wanted.since:
        query = query.where(studies.c.received_at >= wanted.since)
    return query


def _unindexed_is_read() -> sa.ColumnElement[bool]:
    """Wrap the column, so that a list of ids drives the query and the planner keeps off the bands' indexes."""
    return sa.func.coalesce(studies.c.is_read, True)


def _judged_by(user_name: str) -> sa.Select[Any]:
    """Select the ids of the studies on whose deciding image a reader has an opinion."""
    decided = studies.alias()
    judged = schema.opinions.join(schema.images).join(decided, decided.c.id == schema.images.c.study_id)
    query = sa.select(decided.c.id).select_from(judged)
    return query.where(schema.opinions.c.user_name == user_name, decided.c.image_id == schema.images.c.id)


def _has_opinion_of(user_name: str) -> sa.Exists:
    return sa.exists().where(schema.opinions.c.image_id == studies.c.image_id, schema.opinions.c.user_name == user_name)


def _ordered(query: sa.Select[Any], time: sa.Column[float], after: Cursor | None, ascending: bool) -> sa.Select[Any]:
    place = sa.tuple_(time, studies.c.id)
    if ascending:
        if after:
            query = query.where(place > after[1:])
        return query.order_by(time, studies.c.id)
    if after:
        query = query.where(place < after[1:])
    return query.order_by(time.desc(), studies.c.id.desc())


def _place(row: Any, newest_first: bool) -> Cursor:
    if newest_first:
        return 0, row.received_at, row.id
    band = _Band(row.is_read, Outcome(row.state))
    if not row.is_read and row.rank_at < row.received_at:
        band = _Band(False, None)
    return _BANDS.index(band), row.rank_at, row.id


def _entries(database: Database, rows: Collection[Any]) -> list[Entry]:
    their_orders = orders.by_id(database, [row.order_id for row in rows])
    deciding = images.by_id(database, [row.image_id for row in rows if row.image_id])
    return [
        Entry(to_study(row), their_orders[row.order_id], deciding[row.image_id])
        for row in rows
        if row.order_id in their_orders and row.image_id in deciding  # It may have been erased just now.
    ]
