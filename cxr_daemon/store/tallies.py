"""Counts over time, for the Quality page and for following agreement."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, datetime, time

import sqlalchemy as sa

from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.store.database import Database, Transaction, dialect_insert, unindexed
from cxr_daemon.store.images import STANDING
from cxr_daemon.store.labels import IS_ABNORMAL, IS_DECIDING, WITH_LABELS
from cxr_daemon.store.schema import audit, candidate_results, images, opinions, removed_counts

_FLAGGED = images.c.outcome == Outcome.FLAGGED
_ABNORMAL_STUDY = IS_DECIDING & IS_ABNORMAL
_NORMAL_STUDY = IS_DECIDING & ~IS_ABNORMAL & images.c.score.is_not(None)
"""As in every figure, a normal study that got no score is left out."""


@dataclass(frozen=True)
class Tally:
    """The images of one device that had one outcome for one reason."""

    device: str
    outcome: Outcome
    reason_code: str | None
    images: int
    timed: int = 0
    seconds: float | None = None
    """From arrival to result, summed over the timed images."""
    slowest: float | None = None
    judged: int = 0
    agreed: int = 0
    abnormal: int = 0
    """How many of the images decide a study that is labelled abnormal."""
    normal: int = 0


@dataclass(frozen=True)
class CandidateCounts:
    """How the flags of a live and a candidate bundle fell on the same images."""

    live: str | None
    candidate: str
    images: int
    both: int
    only_live: int
    only_candidate: int
    judged: int
    live_right: int
    candidate_right: int


def of_days(database: Database, first: date, until: date) -> list[Tally]:
    """Count each image once, by its standing result, with those that retention has removed. Days are the server's."""
    start, end = (datetime.combine(day, time()).timestamp() for day in (first, until))
    seconds = images.c.analysed_at - images.c.received_at
    keys = (unindexed(images.c.device), unindexed(images.c.outcome), images.c.reason_code)
    sums = (sa.func.count(), sa.func.count(seconds), sa.func.sum(seconds), sa.func.max(seconds))
    judged = IS_DECIDING & opinions.c.agrees.is_not(None)  # A study that was judged again counts once.
    agreement = map(_count, (judged, judged & opinions.c.agrees, _ABNORMAL_STUDY, _NORMAL_STUDY))
    stored = sa.select(*keys, *sums, *agreement).select_from(WITH_LABELS)
    stored = stored.where(images.c.received_at >= start, images.c.received_at < end, STANDING).group_by(*keys)
    removed = sa.select(*(removed_counts.c[name] for name in ("device", "outcome", "reason_code", "images")))
    removed = removed.where(removed_counts.c.day >= first.isoformat(), removed_counts.c.day < until.isoformat())
    return [
        Tally(device, Outcome(outcome), reason_code or None, *counts)
        for device, outcome, reason_code, *counts in database.rows(stored) + database.rows(removed)
        if outcome
    ]


def keep_counts(transaction: Transaction, image_ids: Collection[int]) -> None:
    """Count images that retention is about to remove, so that past weeks do not shrink."""
    query = sa.select(images.c.received_at, images.c.device, images.c.outcome, images.c.reason_code)
    rows = transaction.execute(query.where(images.c.id.in_(image_ids), STANDING, images.c.outcome.is_not(None)))
    counts = Counter(
        (date.fromtimestamp(at).isoformat(), device, outcome, code or "") for at, device, outcome, code in rows
    )
    for key, count in counts.items():
        add = dialect_insert(transaction.dialect.name, removed_counts).values((*key, count))
        more = {"images": removed_counts.c.images + count}
        transaction.execute(add.on_conflict_do_update(index_elements=removed_counts.primary_key.columns, set_=more))


def candidate_counts(database: Database, since: float) -> list[CandidateCounts]:
    other = candidate_results.c.outcome == Outcome.FLAGGED
    query = sa.select(
        images.c.model,
        candidate_results.c.model,
        sa.func.count(),
        *map(_count, (_FLAGGED & other, _FLAGGED & ~other, ~_FLAGGED & other)),
        sa.func.count(IS_ABNORMAL),
        *map(_count, (_FLAGGED == IS_ABNORMAL, other == IS_ABNORMAL)),
    )
    query = query.select_from(WITH_LABELS.join(candidate_results, candidate_results.c.image_id == images.c.id))
    query = query.where(images.c.received_at >= since, STANDING).group_by(images.c.model, candidate_results.c.model)
    return [CandidateCounts(*row) for row in database.rows(query)]


def flags(database: Database, abnormal: bool, since: float, limit: int, after: int | None = None) -> dict[int, bool]:
    """Say whether labelled studies of one kind were flagged, by their deciding images' ids.

    They are the first since a time, or else the latest that came after a given image.
    """
    kind = _ABNORMAL_STUDY if abnormal else _NORMAL_STUDY
    query = (
        sa.select(images.c.id, _FLAGGED).select_from(WITH_LABELS).where(kind, STANDING, images.c.received_at >= since)
    )
    if after is None:
        query = query.order_by(images.c.received_at)
    else:
        query = query.where(images.c.id > after).order_by(images.c.received_at.desc())
    return dict(map(tuple, database.rows(query.limit(limit))))


def last_audited(database: Database, actions: Collection[str]) -> float | None:
    """Return when one of these actions was last taken."""
    return database.value(sa.select(sa.func.max(audit.c.at)).where(audit.c.action.in_(actions)))


def _count(condition: sa.ColumnElement[bool]) -> sa.ColumnElement[int]:
    return sa.func.count().filter(condition)
