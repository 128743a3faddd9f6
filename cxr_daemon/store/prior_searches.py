"""Which flagged images still need a search for their prior."""

import time

import sqlalchemy as sa

from cxr_daemon.domain.orders import Image
from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.store import facts, images
from cxr_daemon.store.database import Database
from cxr_daemon.store.schema import images as table

SEARCH_FOR = 86400
"""For so many seconds after a flag, a search that fails is tried again."""

_KIND = "prior search"
_FIRST_RETRY = 30
_NEWEST = 500
_NEWEST_FLAGGED = (
    sa.select(table.c.id, table.c.study_id, table.c.received_at)
    .where(table.c.outcome == Outcome.FLAGGED, images.STANDING)
    .order_by(table.c.id.desc())
    .limit(_NEWEST)
)


def take_next(database: Database) -> Image | None:
    """Return the newest flagged image whose search is due, and put its next try off in case this one fails."""
    now = time.time()
    recent = [row for row in database.rows(_NEWEST_FLAGGED) if row.received_at > now - SEARCH_FOR]
    if not recent:
        return None
    due_at = facts.of_kind(database, _KIND)
    for row in recent:
        key = _key(row.id, row.study_id)
        if due_at.get(key, 0) <= now:
            facts.put(database, _KIND, key, now + max(now - row.received_at, _FIRST_RETRY))
            return images.get(database, row.id)
    return None


def finish(database: Database, image: Image) -> None:
    facts.put(database, _KIND, _key(image.id, image.study_id), image.received_at + 2 * SEARCH_FOR)
    facts.expire(database, _KIND, SEARCH_FOR)


def _key(image_id: int, study_id: int | None) -> str:
    """An image that a correction moves to another study is searched for again."""
    return f"{image_id} {study_id}"
