"""The images that got no score: the ignored ones and those that could not be analysed."""

from dataclasses import dataclass

import sqlalchemy as sa

from cxr_daemon.domain.orders import Image
from cxr_daemon.domain.search import is_match, readings, terms
from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.store import search
from cxr_daemon.store.database import Database, unindexed
from cxr_daemon.store.images import STANDING, by_id
from cxr_daemon.store.schema import images

MAX_READ = 5000
"""An ignored image has no search terms, so a search reads the headers of this many of the newest."""

_NO_LIMIT = 1 << 62


@dataclass(frozen=True)
class Found:
    image_ids: frozenset[int]
    truncated: bool
    """Whether older images may match by a name, or by a part of a number."""


def page(
    database: Database, outcome: Outcome, device: str, among: Found | None, before: int | None, limit: int
) -> list[Image]:
    """Return the newest images with an outcome, of one device if it is named, and among those that a search found."""
    query = sa.select(images.c.id).where(images.c.id < (before or _NO_LIMIT), STANDING)
    if among is None:
        query = query.where(images.c.outcome == outcome)
    else:
        query = query.where(unindexed(images.c.outcome) == outcome, images.c.id.in_(among.image_ids))
    if device:
        query = query.where(unindexed(images.c.device) == device)
    ids = [row.id for row in database.rows(query.order_by(images.c.id.desc()).limit(limit))]
    return list(reversed(by_id(database, ids).values()))


def devices(database: Database, outcome: Outcome) -> list[str]:
    """Return the devices of the newest images with an outcome."""
    newest = _newest(outcome).with_only_columns(images.c.device).subquery()
    return [row.device for row in database.rows(sa.select(newest.c.device).distinct().order_by(newest.c.device))]


def find(database: Database, outcome: Outcome, typed: str) -> Found:
    """Search the images with an outcome by name, patient ID and accession number."""
    ways, number = readings(typed), typed.strip()
    rows = database.rows(_newest(outcome))
    found = {row.id for row in rows if is_match(ways, terms(row.name or "", row.patient_id, row.accession))}
    indexed = [images.c.patient_id == number, images.c.accession == number]
    if outcome != Outcome.IGNORED:
        indexed.append(images.c.study_id.in_(search.present(database, typed).study_ids))
    for condition in indexed:
        query = sa.select(images.c.id).where(condition, unindexed(images.c.outcome) == outcome)
        found.update(row.id for row in database.rows(query.limit(MAX_READ)))
    return Found(frozenset(found), truncated=outcome == Outcome.IGNORED and len(rows) == MAX_READ)


def _newest(outcome: Outcome) -> sa.Select[tuple[int, str, str, str]]:
    name = images.c.header["patient_name"].as_string().label("name")
    query = sa.select(images.c.id, images.c.patient_id, images.c.accession, name).where(images.c.outcome == outcome)
    return query.order_by(images.c.id.desc()).limit(MAX_READ)
