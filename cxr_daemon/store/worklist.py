"""The worklist's queries. Each walks an index for one page, so its time does not depend on the store's size."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from cxr_daemon.domain.identity import words
from cxr_daemon.domain.orders import Image, Order, Study
from cxr_daemon.store import images, opinions, orders
from cxr_daemon.store.database import Database
from cxr_daemon.store.opinions import Opinion
from cxr_daemon.store.schema import search_terms, studies
from cxr_daemon.store.studies import MAX_HEAD_START, to_study

BANDS = [(is_read, state) for is_read in (False, True) for state in ("flagged", "not_analysed", "not_flagged")]
"""The worklist's order. The first band runs from the most pressing study; the others from the newest."""
MAX_MATCHES = 500
MAX_COUNT = 1000

Cursor = tuple[int, float, int]
"""The band, rank and id of the last study on a page."""


@dataclass(frozen=True)
class Filter:
    search: str = ""
    state: str | None = None
    label: str | None = None
    is_read: bool | None = None
    since: float | None = None

    def allows(self, is_read: bool, state: str) -> bool:
        """Tell whether a band can hold a study that is wanted."""
        return (
            self.state in (None, state) and self.is_read in (None, is_read) and (not self.label or state == "flagged")
        )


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
    matches = None
    if wanted.search.strip():
        matches = _matches(database, wanted.search)
    rows: list[Any] = []
    for band, (is_read, state) in enumerate(BANDS):
        if (after is None or band >= after[0]) and wanted.allows(is_read, state) and len(rows) <= size:
            rows += database.rows(_band(band, wanted, after, matches).limit(size + 1 - len(rows)))
    cursor = None
    if len(rows) > size:
        last = rows[size - 1]
        cursor = BANDS.index((last.is_read, last.state)), last.rank_at, last.id
    return Page(_entries(database, rows[:size]), cursor, len(matches or ()) >= MAX_MATCHES)


def unread(database: Database, state: str) -> int:
    """Count the unread studies in a state, as far as MAX_COUNT."""
    some = sa.select(studies.c.id).where(studies.c.is_read == False, studies.c.state == state).limit(MAX_COUNT)  # noqa: E712
    return database.value(sa.select(sa.func.count()).select_from(some.subquery()))


def mark(database: Database, study_id: int, image_id: int, is_read: bool, opinion: Opinion | None = None) -> bool:
    """Mark a study as read or unread, with an opinion. Returns False if its deciding image is no longer this one."""
    with database.write() as transaction:
        seen = (studies.c.id == study_id) & (studies.c.image_id == image_id)
        changed = transaction.execute(studies.update().where(seen).values(is_read=is_read)).rowcount
        if changed and opinion:
            opinions.save(transaction, opinion)
    return bool(changed)


def _entries(database: Database, rows: list[Any]) -> list[Entry]:
    their_orders = orders.by_id(database, [row.order_id for row in rows])
    deciding = images.by_id(database, [row.image_id for row in rows])
    return [
        Entry(to_study(row), their_orders[row.order_id], deciding[row.image_id])
        for row in rows
        if row.order_id in their_orders and row.image_id in deciding  # It may have been erased just now.
    ]


def _band(band: int, wanted: Filter, after: Cursor | None, matches: list[int] | None) -> sa.Select[Any]:
    is_read, state = BANDS[band]
    query = sa.select(studies)
    if matches is None:
        query = query.where(studies.c.is_read == is_read)
    else:  # The matches' ids must drive the query, and an expression keeps the planner off the band's index.
        query = query.where(sa.func.coalesce(studies.c.is_read, True) == is_read, studies.c.id.in_(matches))
    if wanted.label:
        query = query.where(studies.c.label == wanted.label)
    else:
        query = query.where(studies.c.state == state)
    if wanted.since:
        query = query.where(studies.c.rank_at >= wanted.since - MAX_HEAD_START, studies.c.received_at >= wanted.since)
    position = sa.tuple_(studies.c.rank_at, studies.c.id)
    if band == 0:
        if after and after[0] == band:
            query = query.where(position > after[1:])
        return query.order_by(studies.c.rank_at, studies.c.id)
    if after and after[0] == band:
        query = query.where(position < after[1:])
    return query.order_by(studies.c.rank_at.desc(), studies.c.id.desc())


def _matches(database: Database, search: str) -> list[int]:
    """Studies in whose name, patient ID or accession number every word begins a word. The rarest word leads."""
    prefixes = [word[:64] for word in words(search)[:6]]
    if not prefixes:
        return []
    prefixes.sort(key=lambda prefix: _frequency(database, prefix) if len(prefixes) > 1 else 0)
    other = search_terms.alias()
    rest = (
        sa.exists().where(other.c.study_id == search_terms.c.study_id, _begins(other, prefix))
        for prefix in prefixes[1:]
    )
    query = sa.select(search_terms.c.study_id).where(_begins(search_terms, prefixes[0]), *rest)
    newest = query.order_by(search_terms.c.term.desc(), search_terms.c.study_id.desc())
    exact = newest.where(search_terms.c.term == prefixes[0])
    return list({row[0] for each in (exact, newest) for row in database.rows(each.limit(MAX_MATCHES))})


def _frequency(database: Database, prefix: str) -> int:
    some = sa.select(search_terms.c.study_id).where(_begins(search_terms, prefix)).limit(20_000)
    return database.value(sa.select(sa.func.count()).select_from(some.subquery()))


def _begins(table: Any, prefix: str) -> sa.ColumnElement[bool]:
    return (table.c.term >= prefix) & (table.c.term < prefix + "\U0010ffff")
