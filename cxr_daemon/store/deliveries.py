"""The outbox as an administrator sees and steers it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from cxr_daemon.store.database import Database
from cxr_daemon.store.outbox import UNSENT, State, is_last_word, requeue
from cxr_daemon.store.schema import destinations, orders, outbox, studies

_SHOWN = sa.select(
    *(column for column in outbox.c if column.name not in ("payload", "header")),
    destinations.c.name.label("destination"),
    orders.c.accession,
).select_from(outbox.join(destinations).join(studies).join(orders))


@dataclass(frozen=True)
class Delivery:
    """One message and how it has fared."""

    study_id: int
    image_id: int | None
    accession: str
    destination: str
    format: str
    message_id: str
    is_withdrawal: bool
    state: State
    attempts: int
    last_error: str | None
    created_at: float
    changed_at: float
    """When it was delivered, or last tried."""


@dataclass(frozen=True)
class Queue:
    destination: str
    pending: int = 0
    refused: int = 0
    """Those of the pending messages that the destination has refused."""
    failed: int = 0
    held: int = 0
    oldest_pending_at: float | None = None
    last_delivered_at: float | None = None
    last_error: str | None = None
    """The latest error of a message that is still unsent."""
    last_error_at: float | None = None


def queues(database: Database, configured: Sequence[str]) -> list[Queue]:
    """Describe every configured destination, and any other that still has unsent messages."""
    found = {name: Queue(name) for name in configured}
    for destination in database.rows(sa.select(destinations).order_by(destinations.c.id)):
        queue = _queue(database, destination.id, destination.name)
        if queue.pending or queue.failed or queue.held or found.get(queue.destination) == Queue(queue.destination):
            found[queue.destination] = queue
    return list(found.values())


def troubled(database: Database, limit: int) -> list[Delivery]:
    """Return the newest messages that are held, have failed, or wait after an error."""
    query = _SHOWN.where(outbox.c.state.in_(UNSENT), outbox.c.last_error.is_not(None) | (outbox.c.state == State.HELD))
    return [_to_delivery(row) for row in database.rows(query.order_by(outbox.c.id.desc()).limit(limit))]


def of_studies(database: Database, study_ids: Collection[int]) -> list[Delivery]:
    query = _SHOWN.where(outbox.c.study_id.in_(study_ids)).order_by(outbox.c.id)
    return [_to_delivery(row) for row in database.rows(query)]


def retry(database: Database, destination: str | None = None, held: bool = False) -> int:
    """Queue failed messages again, and end the wait of deferred ones. With `held`, release the held ones too."""
    states = [State.PENDING, State.FAILED]
    if held:
        states.append(State.HELD)
    with database.write() as transaction:
        return requeue(transaction, outbox.c.state.in_(states) & _named(destination))


def drop_held(database: Database, destination: str | None = None) -> int:
    """Give up the messages that are held after a restore."""
    held = outbox.update().where(outbox.c.state == State.HELD, _named(destination))
    return database.change(held.values(state=State.SUPERSEDED))


def resend(database: Database, study_ids: Collection[int], destination: str | None = None) -> int:
    """Queue again, as the same bytes, those of the studies' messages that are still true and still stored."""
    chosen = sa.and_(
        outbox.c.study_id.in_(study_ids),
        outbox.c.state != State.SUPERSEDED,
        sa.func.length(outbox.c.payload) > 0,
        _named(destination),
        is_last_word(),
    )
    with database.write() as transaction:
        return requeue(transaction, chosen)


def _named(destination: str | None) -> sa.ColumnElement[bool]:
    if destination is None:
        return sa.true()
    return outbox.c.destination_id.in_(sa.select(destinations.c.id).where(destinations.c.name == destination))


def _queue(database: Database, destination_id: int, name: str) -> Queue:
    ours = outbox.c.destination_id == destination_id
    unsent, pending = ours & outbox.c.state.in_(UNSENT), outbox.c.state == State.PENDING
    totals = sa.select(
        sa.func.count().filter(pending).label("pending"),
        sa.func.count().filter(pending, outbox.c.refused_since.is_not(None)).label("refused"),
        sa.func.count().filter(outbox.c.state == State.FAILED).label("failed"),
        sa.func.count().filter(outbox.c.state == State.HELD).label("held"),
        sa.func.min(outbox.c.created_at).filter(pending).label("oldest_pending_at"),
    )
    values = dict(database.rows(totals.where(unsent))[0]._mapping)
    errors = sa.select(outbox.c.last_error, outbox.c.changed_at).where(unsent, outbox.c.last_error.is_not(None))
    for row in database.rows(errors.order_by(outbox.c.changed_at.desc()).limit(1)):
        values |= {"last_error": row.last_error, "last_error_at": row.changed_at}
    delivered = sa.select(sa.func.max(outbox.c.changed_at)).where(ours, outbox.c.state == State.DELIVERED)
    return Queue(name, last_delivered_at=database.value(delivered), **values)


def _to_delivery(row: Any) -> Delivery:
    return Delivery(
        study_id=row.study_id,
        image_id=row.image_id,
        accession=row.accession,
        destination=row.destination,
        format=row.format,
        message_id=row.message_id,
        is_withdrawal=row.withdraws is not None,
        state=State(row.state),
        attempts=row.attempts,
        last_error=row.last_error,
        created_at=row.created_at,
        changed_at=row.changed_at,
    )
