"""The worklist's queries. Each walks an index for one page, so its time does not depend on the store's size."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from cxr_daemon.domain.records import words
from cxr_daemon.store.database import NOW, Database, upsert
from cxr_daemon.store.ledger import HEAD_START
from cxr_daemon.store.schema import feedback, images, search_terms, studies

BANDS = [(is_read, state) for is_read in (False, True) for state in ("flagged", "not_analysed", "not_flagged")]
"""The worklist's order. The first band runs from the most pressing study; the others from the newest."""
MAX_MATCHES = 500
MAX_COUNT = 1000

Cursor = tuple[int, float, int]
"""The band, rank and id of the last study on a page."""

_ROWS = sa.select(
    studies.c.id,
    studies.c.received_at,
    studies.c.is_read,
    studies.c.state,
    studies.c.label,
    studies.c.rank_at,
    studies.c.image_id,
    images.c.header,
    images.c.score,
    images.c.device,
    images.c.verdict,
).join(images, images.c.id == studies.c.image_id)


@dataclass(frozen=True)
class Filter:
    search: str = ""
    state: str | None = None
    label: str | None = None
    is_read: bool | None = None
    since: float | None = None


def page(database: Database, wanted: Filter, after: Cursor | None, size: int) -> tuple[list[Any], Cursor | None, bool]:
    """The studies, the cursor for the next page, and whether the search had more matches than it looked at."""
    matches = _matches(database, wanted.search) if wanted.search.strip() else None
    rows: list[Any] = []
    for band in range(after[0] if after else 0, len(BANDS)):
        is_read, state = BANDS[band]
        if (
            wanted.state in (None, state)
            and wanted.is_read in (None, is_read)
            and (not wanted.label or state == "flagged")
        ):
            query = _band(band, wanted, after if after and after[0] == band else None, matches)
            rows += database.rows(query.limit(size + 1 - len(rows)))
        if len(rows) > size:
            break
    last = rows[size - 1] if len(rows) > size else None
    cursor = (BANDS.index((last.is_read, last.state)), last.rank_at, last.id) if last else None
    return rows[:size], cursor, len(matches or ()) >= MAX_MATCHES


def unread(database: Database, state: str) -> int:
    """Counted as far as MAX_COUNT."""
    some = sa.select(studies.c.id).where(studies.c.is_read == False, studies.c.state == state).limit(MAX_COUNT)  # noqa: E712
    return database.value(sa.select(sa.func.count()).select_from(some.subquery()))


def study(database: Database, study_id: int) -> Any | None:
    return next(iter(database.rows(sa.select(studies).where(studies.c.id == study_id))), None)


def feedback_on(database: Database, image_ids: list[int]) -> dict[int, Any]:
    return {row.image_id: row for row in database.rows(sa.select(feedback).where(feedback.c.image_id.in_(image_ids)))}


def mark(
    database: Database, study_id: int, image_id: int, is_read: bool, opinion: dict[str, Any] | None = None
) -> bool:
    """Mark a study, with feedback on its deciding image. False if that is no longer the image that the reader saw."""
    with database.write() as connection:
        seen = (studies.c.id == study_id) & (studies.c.image_id == image_id)
        changed = connection.execute(studies.update().where(seen).values(is_read=is_read)).rowcount
        if changed and opinion:
            upsert(connection, feedback, {"image_id": image_id, "given_at": NOW, **opinion})
    return bool(changed)


def _band(band: int, wanted: Filter, after: Cursor | None, matches: list[int] | None) -> sa.Select[Any]:
    is_read, state = BANDS[band]
    # With a search, the matches' ids must drive the query; an expression keeps the planner off the band's index.
    read = studies.c.is_read if matches is None else sa.func.coalesce(studies.c.is_read, True)
    query = _ROWS.where(read == is_read, studies.c.label == wanted.label if wanted.label else studies.c.state == state)
    if matches is not None:
        query = query.where(studies.c.id.in_(matches))
    if wanted.since:
        query = query.where(studies.c.rank_at >= wanted.since - HEAD_START, studies.c.received_at >= wanted.since)
    position = sa.tuple_(studies.c.rank_at, studies.c.id)
    if after:
        query = query.where(position > after[1:] if band == 0 else position < after[1:])
    return query.order_by(
        *((studies.c.rank_at, studies.c.id) if band == 0 else (studies.c.rank_at.desc(), studies.c.id.desc()))
    )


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
